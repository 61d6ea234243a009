"""What `status` makes of a large annex whose nodes have lost the pool, from a few consoles."""

import time
from collections import Counter
from types import SimpleNamespace

import pytest

from condor_cloud_hooks import clouds
from condor_cloud_hooks.annex import Tag
from condor_cloud_hooks.clouds.instance import Instance, InstanceState
from condor_cloud_hooks.console import TOKEN_REFUSED
from condor_cloud_hooks.launcher import status
from condor_cloud_hooks.launcher.consoles import Consoles
from condor_cloud_hooks.ledger.ledger import Ledger
from condor_cloud_hooks.pool import slots
from condor_cloud_hooks.pool.site import Site

JOINED, NOT_IN_POOL = "joined the pool", "not in the pool: "


@pytest.fixture
def states(monkeypatch, tmp_path):
    def states(consoles, looks=1):
        """Oldest first, and none is in the pool."""
        alike = {"type": "t", "state": InstanceState.RUNNING, "cpus": 2, "tags": {Tag.NAME: "a"}}
        listed = [Instance(id=str(n), launched_at=time.time() - 99 + n, **alike) for n in range(len(consoles))]
        provider = SimpleNamespace(
            cloud=clouds.DEFAULT,
            region="r",
            account=lambda: "1",
            instances=lambda tags: listed,
            console=lambda id: "".join(f"condor-cloud: {said}\n" for said in consoles[int(id)]),
        )
        monkeypatch.setattr(slots, "nodes", lambda _: {})
        kept, ledger = Consoles(provider), Ledger.open(Site({"CLOUD_ANNEX_STATE_DIR": str(tmp_path)}))
        reports = [status.report(provider, ledger, "pool", "alice", None, kept) for _ in range(looks)]
        return Counter(row.state for row in reports[-1].rows)

    return states


def test_replaced_key_shows_on_all_older_nodes_and_not_on_newer_ones(states):
    assert states([[JOINED, NOT_IN_POOL + TOKEN_REFUSED]] * 20 + [[]] * 2) == {"cut off": 20, "booting": 2}


def test_watching_reads_every_console_in_turn(states):
    assert states([[JOINED, f"{NOT_IN_POOL}no collector answers"]] * 12, looks=3) == {"cut off": 12}


def test_node_that_had_joined_is_never_called_booting(states):
    assert states([[JOINED], ["registered in annex a"]]) == {"missing": 1, "booting": 1}
