"""Which limits the accountant puts on the schedds."""

import time
from collections import Counter

import pytest

from condor_cloud_hooks.ledger import enforcement
from condor_cloud_hooks.ledger.budget import Budget, Scope
from condor_cloud_hooks.ledger.ledger import Ledger
from condor_cloud_hooks.ledger.rows import Lease, Location
from condor_cloud_hooks.pool import access_points
from condor_cloud_hooks.pool.site import Site


@pytest.fixture
def limits(monkeypatch):
    def limits(budgets, *idle):
        """On 8 CPUs at $1 each. Bob already runs 3 jobs elsewhere."""
        site, now, found = Site({"CLOUD_ANNEX_STATE_DIR": "/nonexistent", "CLOUD_ANNEX_USER": "site"}), time.time(), []
        ledger = Ledger.open(site, scratch=True)
        ledger.set_budgets("a", budgets)
        with ledger.charging() as charges:
            charges.keep(Lease("i-1", "a", *Location("AWS", "", "", "", ""), "t", now, now + 60, now, price=8, cpus=8))
        usual = {"User": "bob@pool", "JobCount": 1000, "MaxRuntime": 3510}
        queues = enforcement._Queues([("ap", usual | ad) for ad in idle], Counter({("ap", "bob@pool"): 3}))
        monkeypatch.setattr(access_points, "find", lambda site: ([], []))
        monkeypatch.setattr(enforcement, "_read_queues", lambda points: queues)
        enforcement.enforce(ledger, site, found.extend, print)
        ledger.close()
        return {limit.owner or limit.acct_group: limit.most_running.get("ap") for limit in found}

    return limits


@pytest.mark.parametrize(
    ("dollars", "expected"), [(9, {}), (2.5, {"bob@pool": {"bob@pool": 5}}), (0.5, {"bob@pool": None})]
)
def test_owner_is_limited_only_when_the_annex_could_start_more_than_the_money_finishes(limits, dollars, expected):
    assert limits([Budget(dollars, scope=Scope.OWNER)], {}) == expected


def test_jobs_for_another_annex_take_nothing(limits):
    assert limits([Budget(2.5, scope=Scope.OWNER)], {"TargetAnnexName": "b"}) == {}


def test_group_at_its_limit_does_not_stop_one_below_it_that_has_its_own_money(limits):
    idle = (
        {"AcctGroup": "physics", "MaxRuntime": 99999},
        {"AcctGroup": "physics.cms", "User": "eve@pool", "JobCount": 2},
    )
    assert limits([Budget(9, scope=Scope.GROUP)], *idle) == {"physics": {"eve@pool": 2}}
