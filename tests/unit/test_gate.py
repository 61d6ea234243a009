"""Each condition of the drop-in's gate, by itself. On real daemons the schedd's own clauses can hide a missing one."""

import time
from pathlib import Path

import classad2
import pytest

from condor_cloud_hooks.autoscaler.expected_ads import gate_of

GATE = gate_of((Path(__file__).parents[2] / "config.d/50-cloud-annex-node.conf").read_text())
SLOT = {"AnnexState": "Open", "AnnexName": "a", "AnnexOwners": "alice,bob@far", "AnnexVacateAt": time.time() + 9000}
JOB = {"Owner": "alice", "User": "alice@pool", "MayUseAWS": True}


def admits(slot, job):
    slot, job = ({name: value for name, value in ad.items() if value is not None} for ad in (SLOT | slot, JOB | job))
    return classad2.ClassAd({**slot, "Requirements": GATE}).symmetricMatch(
        classad2.ClassAd({**job, "Requirements": True})
    )


@pytest.mark.parametrize(
    ("slot", "job"),
    [
        ({}, {}),
        ({}, {"MayUseAWS": None, "TargetAnnexName": "a"}),
        ({}, {"Owner": "bob", "User": "bob@far"}),
        ({"AnnexOwners": None}, {"Owner": "carol"}),
        ({}, {"MaxRuntime": 600}),
        ({"AnnexFinishBy": time.time() + 10**6}, {"MaxRuntime": 9001}),
        ({"AnnexVacateAt": None}, {"MaxRuntime": 10**8}),
    ],
)
def test_gate_admits(slot, job):
    assert admits(slot, job)


@pytest.mark.parametrize(
    ("slot", "job"),
    [
        *(({"AnnexState": state}, {}) for state in (None, "Draining", "Evicting")),
        *(({}, {"MayUseAWS": flag}) for flag in (None, False, "True", 1)),
        *(({}, {"TargetAnnexName": name}) for name in ("b", "A")),
        ({}, {"TargetAnnexName": "a", "MayUseAWS": False}),
        ({}, {"Owner": "bob", "User": "bob@pool"}),
        ({}, {"MaxRuntime": 9001}),
        ({"AnnexVacateAt": 1}, {}),
        ({"AnnexReservation": False}, {}),
    ],
)
def test_gate_refuses(slot, job):
    assert not admits(slot, job)
