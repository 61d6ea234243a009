"""What `status` makes of a large annex whose nodes have lost the pool, from a few consoles."""

import time
from collections import Counter

import pytest

from condor_cloud_hooks.annex import JOINED, NOT_IN_POOL, TOKEN_REFUSED, Tag
from condor_cloud_hooks.aws import instances
from condor_cloud_hooks.manage import status
from condor_cloud_hooks.manage.consoles import Consoles
from condor_cloud_hooks.pool import slots


@pytest.fixture
def states(monkeypatch):
    def states(consoles, looks=1):
        """Oldest first, and none is in the pool."""
        listed = [
            instances.Instance(
                f"{n}", "m5.large", "z", "running", False, 2, time.time() - 99 + n, None, "", "", {Tag.NAME: "a"}
            )
            for n in range(len(consoles))
        ]
        monkeypatch.setattr(instances, "of_annex", lambda *_: listed)
        monkeypatch.setattr(instances, "console_messages", lambda _, id: consoles[int(id)])
        monkeypatch.setattr(slots, "nodes", lambda _: {})
        kept = Consoles(None)
        reports = [status.report(None, "pool", "alice", None, kept) for _ in range(looks)]
        return Counter(row.state for row in reports[-1].rows)

    return states


def test_replaced_key_shows_on_all_older_nodes_and_not_on_newer_ones(states):
    assert states([[JOINED, NOT_IN_POOL + TOKEN_REFUSED]] * 20 + [[]] * 2) == {"cut off": 20, "booting": 2}


def test_watching_reads_every_console_in_turn(states):
    assert states([[JOINED, f"{NOT_IN_POOL}no collector answers"]] * 12, looks=3) == {"cut off": 12}


def test_node_that_had_joined_is_never_called_booting(states):
    assert states([[JOINED], ["registered in annex a"]]) == {"missing": 1, "booting": 1}
