"""Jobs against the ads that nodes are expected to have, before and after a real one has been seen."""

from pathlib import Path
from types import SimpleNamespace

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.autoscaler import expected_ads, rooms
from condor_cloud_hooks.autoscaler.expected_ads import ExpectedAds
from condor_cloud_hooks.autoscaler.matching import Matcher
from condor_cloud_hooks.autoscaler.node_observer import PoolView
from condor_cloud_hooks.autoscaler.nodes import Node
from condor_cloud_hooks.autoscaler.snapshot import Mismatch
from condor_cloud_hooks.clouds.request import Request
from condor_cloud_hooks.ledger.autoscaler_rows import LearnedAd
from condor_cloud_hooks.planner.absorption import absorb
from condor_cloud_hooks.planner.model import Demand, Launch, Size
from condor_cloud_hooks.pool import clauses
from condor_cloud_hooks.pool.jobs import JobGroup
from tests.unit.model_pool import ALL, CATALOG

NOW = 1_800_000_000
GATE = expected_ads.gate_of((Path(__file__).parents[2] / "config.d/50-cloud-annex-node.conf").read_text())
REAL = """[Machine = "ip-10-0-0-9"; Name = "slot1@i-1@ip-10-0-0-9"; CloudInstanceID = "i-1"; CloudZone = "z-a";
    MyAddress = "<10.0.0.9:9618>"; SiteLabel = "rack of ip-10-0-0-9"; SiteUrl = "http://10.0.0.9/"; LoadAvg = 3.0;
    AnnexVacateAt = 5; AnnexIdleSince = 4; JobStarts = 9; OpSys = "LINUX"; OpSysName = "AlmaLinux"; HasDongle = true;
    IsAnnex = true; Microarch = "x86_64-v3"; PartitionableSlot = true; Cpus = 0; TotalCpus = 2; TotalSlotCpus = 2;
    TotalMemory = 5400; TotalSlotMemory = 5400; TotalDisk = 1048576; TotalSlotDisk = 1048576]"""


@pytest.fixture(autouse=True)
def gate(monkeypatch):
    monkeypatch.setattr(expected_ads, "_gate", lambda: GATE)


def matcher(image="own", seen_at=None, start="true", planned_disk_mib=1024, **changes):
    real = classad2.ClassAd(REAL)
    real.update({"Start": classad2.ExprTree(f"{GATE!r} && ({start})"), **changes})
    learned = {"m2": LearnedAd(expected_ads.to_remember(real, planned_disk_mib), seen_at)} if seen_at else {}
    return Matcher(ExpectedAds(CATALOG, Request("a", image=image), {}, learned, NOW))


def match(matcher, requirements="true", **attributes):
    job = classad2.ClassAd({"MayUseAWS": True, "RequestCpus": 1, "RequestMemory": 100, "RequestDisk": 100})
    job.update({name: classad2.ExprTree(str(value)) for name, value in attributes.items()})
    job["Requirements"] = classad2.ExprTree(f"({requirements}) && (TARGET.Memory >= RequestMemory)")
    return matcher.match(JobGroup(job, 1, signature=str(job)))


def verdict(found):
    return "no" if isinstance(found, Mismatch) else "yes" if found.types else "try"


@pytest.mark.parametrize(
    ("requirements", "stock", "unseen", "seen", "seen_long_ago"),
    [
        ('OpSys == "WINDOWS" && HasDongle', "no", "no", "no", "no"),
        ("MY.Missing =?= 1", "no", "no", "no", "no"),
        ('OpSysName == "AlmaLinux"', "no", "try", "yes", "yes"),
        ("TARGET.HasContainer", "no", "try", "no", "try"),
        ("HasDongle =?= true", "try", "try", "yes", "yes"),
        ("HasLaser", "try", "try", "no", "try"),
        ('Microarch >= "x86_64-v2"', "try", "try", "yes", "yes"),
        ('Microarch >= "x86_64-v4"', "try", "try", "try", "try"),
        ('Machine != "ip-10-0-0-9"', "try", "try", "try", "try"),
        ('Machine == "ip-10-0-0-9" || CloudZone == "z-a"', "try", "try", "try", "try"),
        ("LoadAvg < 1 && JobStarts == 0", "try", "try", "try", "try"),
        ('versionGE(split(CondorVersion)[1], "25.0.0")', "no", "try", "no", "try"),
        ("TARGET.Cpus >= 32", "yes", "yes", "yes", "yes"),
    ],
)
def test_what_is_unknown_is_tried(requirements, stock, unseen, seen, seen_long_ago):
    matchers = (matcher(None), matcher(), matcher(seen_at=NOW), matcher(seen_at=1))
    assert [verdict(match(each, requirements)) for each in matchers] == [stock, unseen, seen, seen_long_ago]


def test_learned_ad_keeps_nothing_of_its_one_node():
    kept = expected_ads.to_remember(classad2.ClassAd(REAL))
    assert [
        word for word in ("10-0-0-9", "10.0.0.9", "i-1", "z-a", "Load", "VacateAt", "JobStarts") if word in kept
    ] == []


def test_memory_and_disk_that_the_image_keeps_hold_for_every_type():
    learned = matcher(seen_at=NOW, planned_disk_mib=21 * 1024)
    assert match(matcher(), RequestMemory=6000).types - match(learned, RequestMemory=6000).types == {"m2"}
    launch = Launch(CATALOG.by_type["m8"], 1, {}, 0)
    assert learned.expected.catalog.offer_for(launch).disk_gib == 10 + 20


def test_gpus_of_a_family_are_learned_and_other_families_are_tried():
    real = classad2.ClassAd(REAL)
    device = {"Id": "GPU-1a", "DeviceUuid": "1a", "Capability": 7.5}
    real.update({"Start": GATE, "TotalGPUs": 1, "TotalSlotGPUs": 1, "GPUs_GPU_1a": device})
    learned = {"g4": LearnedAd(expected_ads.to_remember(real), NOW)}
    seen = Matcher(ExpectedAds(CATALOG, Request("a", image="own"), {}, learned, NOW))
    clause = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGpus"
    found = [match(seen, clause, RequestGpus=1, RequireGPUs=f"Capability > {least}") for least in (7, 8)]
    assert [(each.types, each.untried_types) for each in found] == [({"g4"}, {"g16"}), (set(), {"g16"})]
    assert "1a" not in learned["g4"].text


def test_claim_without_a_job_is_room_for_one_job_of_its_user():
    claim = {"RemoteUser": "alice@pool", "Cpus": 2, "Memory": 256, "Disk": 4096}
    view = PoolView([Node(SimpleNamespace(id="i-1"), has_ad=True)], {}, [], {"i-1": [claim]}, [], None, None)
    groups = [JobGroup({"User": user}, 2) for user in ("bob@pool", "alice@pool")]
    found = list(rooms.of_pool(view, None, None, groups))
    assert absorb([Demand(Size(1, 128, 0, 1), 2)] * 2, found).left == [2, 1]


def test_requirement_on_disk_sizes_the_disk():
    assert 100_000_000 / 1024 < match(matcher(), "TARGET.Disk > 100000000").least_disk_mib < 100_000_000 / 1024 + 1024
    assert match(matcher(), "false || TARGET.Disk >= RequestDisk").least_disk_mib == 0


def test_sites_start_is_learned_with_the_job_attributes_that_it_needs():
    site = matcher(seen_at=NOW, start='TARGET.Project =?= "x" && KeyboardIdle > 0')
    assert "project" in site.job_attributes
    assert [verdict(match(site, Project=name)) for name in ('"x"', '"y"')] == ["try", "no"]


@pytest.mark.parametrize(
    "value", ["1e300", 'real("INF")', 'real("NaN")', "-1", '"2"', "{1}", "error", "TARGET.Cpus", "RequestCpus"]
)
@pytest.mark.parametrize("name", ["RequestCpus", "RequestMemory", "RequestGpus", "RequestDisk"])
def test_odd_request_gets_types_or_a_reason(name, value):
    found = match(matcher(seen_at=NOW), **{name: value})
    assert found.reason if isinstance(found, Mismatch) else frozenset() < found.types | found.untried_types <= ALL


_ATOMS = st.sampled_from(
    ["true", "false", "X", '(S == "a && (b")', '(S is "\\" || ")', "member(1, {1, 2})", "(X ?: true)"]
)
_FORMS = (
    "{} && {}",
    "({}) && ({})",
    "{} || {}",
    "({} || {})",
    "!({} && {})",
    "{} ? {} : true",
    "ifThenElse({}, {}, false)",
)


@given(st.recursive(_ATOMS, lambda inner: st.builds(str.format, st.sampled_from(_FORMS), inner, inner), max_leaves=8))
def test_expression_is_true_just_if_all_its_clauses_are(text):
    ad, whole = classad2.ClassAd({"S": "a && (b"}), classad2.ExprTree(text)
    parts = clauses.split(repr(whole))
    assert (whole.eval(ad) is True) == all(classad2.ExprTree(part).eval(ad) is True for part in parts)
