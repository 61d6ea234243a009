import contextlib
import sqlite3
import time
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from condor_cloud_hooks.annex import AnnexError
from condor_cloud_hooks.clouds.instance import Instance, InstanceState
from condor_cloud_hooks.ledger.ledger import Lease, Ledger, OverBudget
from condor_cloud_hooks.pool.site import Site

NOW = int(time.time())


def site(folder):
    return Site({"COLLECTOR_HOST": "cm", "CLOUD_ANNEX_STATE_DIR": str(folder)})


def scratch(budget):
    ledger = Ledger.open(site("/nonexistent"), "r", "alice", "a", scratch=True)
    ledger.enrol(budget)
    return ledger


def instance(id, state, ended_at=None, lease_end=NOW + 3000):
    tags = {"htcondor:LeaseExpires": str(lease_end)}
    return Instance(
        id=id, type="t", state=InstanceState(state), cpus=2, launched_at=NOW - 600, ended_at=ended_at, tags=tags
    )


def worst_cost(leases):
    """Of prices and lengths, with the sweeper's four minutes."""
    return sum(price * (seconds + 240) / 3600 for price, seconds in leases.values())


@given(st.lists(st.tuples(st.booleans(), st.floats(0.01, 5), st.integers(0, 9000)), max_size=12))
def test_launch_or_extension_is_granted_exactly_if_the_budget_covers_it(steps):
    ledger, granted = scratch(4), {}
    for number, (launch, price, seconds) in enumerate(steps):
        if launch:
            wanted = granted | {str(number): (price, seconds)}
        else:
            wanted = {id: (paid, max(length, seconds)) for id, (paid, length) in granted.items()}
        assume(abs(worst_cost(wanted) - 4) > 1e-9)
        covered = worst_cost(wanted) < 4
        with contextlib.nullcontext() if covered else pytest.raises(OverBudget):
            if launch:
                ledger.reserve(Lease(str(number), "t", price, NOW, NOW + seconds))
            else:
                ledger.reserve_until(dict.fromkeys(granted, NOW + seconds))
        granted = wanted if covered else granted
        assert ledger.committed() == pytest.approx(worst_cost(granted))


def test_budget_is_kept_until_given_again_and_a_lowered_one_grants_nothing():
    ledger = scratch(10)
    ledger.reserve(Lease("i-1", "t", 3.6, NOW, NOW + 3000))
    ledger.enrol(None)
    assert ledger.budget == 10
    ledger.enrol(1)
    ledger.reserve_until({"i-1": NOW + 3000})
    with pytest.raises(OverBudget, match=r"\$0.00 is left"):
        ledger.reserve_until({"i-1": NOW + 3001})


def test_lease_that_was_extended_by_its_tag_is_reserved():
    ledger = scratch(10)
    ledger.reserve(Lease("i-1", "t", 3.6, NOW - 600, NOW + 600))
    for lease_end in (NOW + 3000, NOW + 60):
        ledger.reconcile([instance("i-1", "running", lease_end=lease_end)], {"i-1": 3.6})
        assert ledger.committed() == pytest.approx(3.84)


def test_short_life_costs_the_billed_minute():
    ledger = scratch(10)
    ledger.reconcile([instance("i-1", "terminated", NOW - 599)], {"i-1": 3.6})
    assert ledger.spent(NOW) == pytest.approx(0.06)


@pytest.mark.parametrize(("age_s", "is_released"), [(0, False), (120, True), (3300, False)])
def test_interrupted_launch_is_released_only_while_a_listing_would_show_it(age_s, is_released):
    ledger, now = scratch(100), time.time()
    ledger.reserve(Lease("launch", "", 3.6, now - age_s, now + 3000))
    ledger.reconcile([], {})
    assert (ledger.committed() == 0) == is_released


def test_unknown_price_is_never_free():
    with pytest.raises(OverBudget, match="price is unknown"):
        scratch(100).reserve(Lease("1", "t", None, NOW, NOW + 60))


def test_only_a_confirmed_end_is_refunded():
    ledger = scratch(10)
    ledger.reserve(Lease("i-1", "t", 3.6, NOW - 600, NOW + 3000))
    assert (ledger.reconcile([], {}), ledger.committed()) == ([], pytest.approx(3.84))
    ended = instance("i-1", "terminated", NOW - 500)
    assert (ledger.reconcile([ended], {"i-1": 3.6}), ledger.committed()) == ([ended], pytest.approx(0.1))
    assert ledger.reconcile([ended], {"i-1": 3.6}) == []


def test_format_1_opens_whole_and_a_newer_one_is_refused(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as db:
        db.executescript(Path(__file__).with_name("ledger-format-1.sql").read_text())
        ledger = Ledger.all_of(site(tmp_path), "r", "alice")["a"]
        assert (ledger.budget, ledger.spent(NOW), ledger.usage()) == (50, 2, {"bob@pool": 1.5})
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(AnnexError, match="newer release"):
        Ledger.all_of(site(tmp_path), "r", "alice")
