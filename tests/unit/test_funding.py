"""How an autoscaler shares its budget between running jobs, new jobs and owners."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.annex import NEVER
from condor_cloud_hooks.autoscaler import funding
from condor_cloud_hooks.autoscaler.funding import NodeNeed, Purchase, Purse
from condor_cloud_hooks.ledger.budget import ALL_TIME, Span
from condor_cloud_hooks.ledger.funds import Funds

NOW, HOUR = 1_800_000_000, 3600


def purse(dollars, nodes=(), is_shared=True):
    return Purse(Funds({ALL_TIME: dollars}), nodes, 3000, is_shared, NOW)


@given(
    st.floats(-1, 9), st.lists(st.tuples(st.floats(0.01, 5), st.integers(0, 2000), st.integers(0, 9000)), max_size=6)
)
def test_renewals_cost_no_more_than_is_left_and_leave_none_of_it_while_one_is_short(dollars, nodes):
    needs = [
        NodeNeed(str(n), price, NOW + left_s, surely_until=NOW + need_s, busy_since=n)
        for n, (price, left_s, need_s) in enumerate(nodes)
    ]
    granted = funding.grant_renewals(Funds({ALL_TIME: dollars}), needs, {each.id: NOW + 3000 for each in needs})
    cost = sum(each.highest_price * (granted[each.id] - each.lease_end) / HOUR for each in needs)
    held = sum(each.highest_price * max(0, each.surely_until - granted[each.id]) / HOUR for each in needs)
    assert 0 <= cost <= max(0, dollars) + 1e-6
    assert set(granted.values()) <= {NOW + 3000} or cost + held > dollars - 0.01


def test_older_job_keeps_the_money_for_its_end_and_a_guess_takes_none():
    def renewed(surely_until):
        old = NodeNeed("old", 1, NOW + HOUR, NOW + 3 * HOUR, surely_until, busy_since=0)
        new = NodeNeed("new", 1, NOW, busy_since=1)
        return funding.grant_renewals(Funds({ALL_TIME: 2}), [new, old], {"new": NOW + 3000})["new"] - NOW

    assert [renewed(until) for until in (NOW + 3 * HOUR, 0, NOW + 99 * HOUR)] == [0, 3000, 3000]


def test_launch_waits_for_what_running_jobs_need():
    running = [NodeNeed("a", 1, NOW, needed_until=NOW + 2 * HOUR)]
    found = [purse(dollars, running).obstacle([Purchase(1, 1, 3000, "bob")]) for dollars in (0.5, 2.5, 3)]
    assert found == [funding.BUDGET_REACHED, funding.HELD_BACK, ""]


def test_job_that_spans_a_periods_end_needs_money_in_both():
    funds = Funds({Span(0, NOW + 60): 9, Span(NOW + 60, NEVER): 1})
    assert Purse(funds, [], 3000, False, NOW).obstacle([Purchase(1, 1, 2 * HOUR, "")]) == funding.BUDGET_REACHED


@pytest.mark.parametrize(("is_shared", "count"), [(True, 5), (False, 8)])
def test_one_owners_long_jobs_leave_money_for_the_others(is_shared, count):
    nodes, day = [], Purchase(0.1, 0.1, 24 * HOUR, "bob")
    while not (left := purse(20 - 2.407 * len(nodes), nodes, is_shared)).obstacle([day]):
        nodes = [*nodes, NodeNeed(str(len(nodes)), 0.1, NOW + 24 * HOUR, owner="bob")]
    assert (len(nodes), not left.obstacle([day._replace(owner="eve")])) == (count, is_shared)


@given(st.lists(st.integers(1, 50), max_size=5), st.integers(0, 200))
def test_as_many_jobs_are_taken_as_can_be_afforded_first_ones_first(counts, most):
    taken = funding.most_affordable(dict(enumerate(counts)), lambda some: sum(some.values()) <= most)
    assert sum(taken.values()) == min(most, sum(counts))
    assert all(taken[n] == counts[n] for n in range(len(counts) - 1) if taken[n + 1])
