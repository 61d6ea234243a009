from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.annex import NEVER, State, Stop
from condor_cloud_hooks.node.policy import Facts, Notices, PowerOff, decide
from condor_cloud_hooks.node.settings import Settings

T0 = 1_800_000_000
TIMES = st.integers(T0, T0 + 5000)
FACTS = st.builds(
    Facts,
    settings=st.builds(
        Settings,
        idle_timeout_s=st.integers(0, 2000) | st.just(NEVER),
        lease_end=TIMES | st.just(NEVER),
        vacate_time_s=st.integers(0, 600),
        stop=st.none() | st.sampled_from(Stop),
        drain_on_rebalance=st.booleans(),
        closed=st.sampled_from(["", "bad name"]),
    ),
    notices=st.builds(Notices, st.none() | TIMES, st.none() | TIMES, st.booleans(), st.booleans()),
    launched_at=st.just(T0),
    idle_for_s=st.none() | st.integers(0, 3000),
    ordered_at=TIMES,
    evicting_since=st.none() | TIMES,
)


def facts(idle_for_s=None, notices=Notices(), **settings):  # noqa: B008
    return Facts(Settings(**{"lease_end": T0 + 3000} | settings), notices, T0, idle_for_s, ordered_at=T0 + 100)


@pytest.mark.parametrize(
    ("given_facts", "at", "state", "power_off"),
    [
        (facts(899), 1000, State.OPEN, PowerOff.NO),
        (facts(900), 1000, State.DRAINING, PowerOff.ONCE_EMPTY),
        (facts(), 2879, State.OPEN, PowerOff.NO),
        (facts(), 2880, State.EVICTING, PowerOff.NO),
        (facts(), 3000, State.EVICTING, PowerOff.NOW),
        (facts(lease_end=T0 + 100), 49, State.OPEN, PowerOff.NO),
        (facts(lease_end=T0 + 100), 50, State.EVICTING, PowerOff.NO),
        (facts(stop=Stop.DRAIN), 1000, State.DRAINING, PowerOff.ONCE_EMPTY),
        (facts(stop=Stop.EVICT), 101, State.EVICTING, PowerOff.ONCE_EMPTY),
        (facts(stop=Stop.EVICT), 220, State.EVICTING, PowerOff.NOW),
        (facts(notices=Notices(spot_interruption_at=T0 + 900)), 10, State.EVICTING, PowerOff.NO),
        (facts(notices=Notices(maintenance_at=T0 + 900)), 779, State.OPEN, PowerOff.NO),
        (facts(notices=Notices(maintenance_at=T0 + 900)), 780, State.EVICTING, PowerOff.NO),
        (facts(notices=Notices(rebalance=True)), 10, State.OPEN, PowerOff.NO),
        (facts(5, closed="bad name"), 10, State.DRAINING, PowerOff.NO),
    ],
)
def test_table(given_facts, at, state, power_off):
    decision = decide(given_facts, T0 + at)
    assert (decision.state, decision.power_off) == (state, power_off)


@pytest.mark.parametrize(("notice_s", "margin_s"), [(120, 15), (60, 15), (40, 10), (20, 5), (3, 5)])
def test_kill_leaves_most_of_a_notice_to_the_job(notice_s, margin_s):
    noticed = replace(facts(notices=Notices(spot_interruption_at=T0 + 900)), evicting_since=T0 + 900 - notice_s)
    assert decide(noticed, T0 + 898).kill_at == T0 + 900 - margin_s


@given(FACTS, TIMES)
def test_no_node_outlives_its_lease(facts, now):
    assert now < facts.settings.lease_end or decide(facts, now).power_off is PowerOff.NOW


@given(FACTS, TIMES)
def test_only_a_deadline_a_notice_or_a_person_evicts(facts, now):
    calm = replace(facts, notices=Notices(rebalance=facts.notices.rebalance))
    if calm.settings.stop is not Stop.EVICT and now < calm.settings.lease_end - max(5, calm.settings.vacate_time_s):
        decision = decide(calm, now)
        assert decision.state is not State.EVICTING
        assert decision.power_off is not PowerOff.NOW


@given(FACTS, TIMES)
def test_gate_shuts_with_a_reason_before_any_power_off(facts, now):
    decision = decide(facts, now)
    assert decision.vacate_at <= decision.kill_at <= decision.end
    assert (decision.state is State.OPEN) == (decision.reason == "")
    assert decision.state is not State.OPEN or (decision.power_off is PowerOff.NO and not facts.settings.closed)


@pytest.mark.parametrize(
    ("lease_end", "notices", "finish_by"),
    [(3000, Notices(), 89_880), (1400, Notices(), 1280), (3000, Notices(maintenance_at=9000), 2880)],
)
def test_job_may_count_on_renewals_only_while_they_come(lease_end, notices, finish_by):
    settings = Settings(lease_end=lease_end, renewed_until=90_000)
    assert decide(Facts(settings, notices, 0, None), 0).finish_by == finish_by
