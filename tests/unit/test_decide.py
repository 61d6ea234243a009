"""The autoscaler's `decide`, against a model in which its guesses can be wrong."""

import copy
import math
import random

import pytest

from condor_cloud_hooks.annex import Tag
from condor_cloud_hooks.autoscaler.decide import decide
from condor_cloud_hooks.autoscaler.snapshot import Peer
from condor_cloud_hooks.ledger.autoscaler_rows import Bid, Prospect
from condor_cloud_hooks.planner.model import Limits, Size
from tests.unit.model_pool import ALL, HOUR, START, Jobs, ModelPool

NOWHERE = frozenset()
SIZES = [Size(1, 1024, 0, 0), Size(2, 2048, 0, 0), Size(1, 20_000, 0, 0), Size(8, 8192, 0, 0), Size(1, 2048, 1, 0)]
FAULTS = [
    {"matches": NOWHERE},
    {"starts_on": NOWHERE},
    {"starts_on": NOWHERE, "kills_nodes": True},
    {"matches": NOWHERE, "doubt": "Dongle"},
]
LIMITS = [Limits(hourly_cost=5), Limits(hourly_cost=1), Limits(instances=3), Limits(cpus=12), Limits(6, 40, 2)]


def untidy_pool(seed, hours, with_flood):
    """Return the pool, and the jobs that can run. Bad jobs of new kinds keep coming."""
    dice = random.Random(seed)

    def jobs(owner, until_h, **fault):
        at = START + dice.choice([0, dice.uniform(0, until_h * HOUR)])
        return Jobs(owner, dice.choice([1, 3, 20]), dice.choice(SIZES), dice.choice([60, 1200]), at, **fault)

    good = [jobs(owner, 6, doubt=dice.choice(["", "", "Machine"])) for owner in ("bob", "carol", "frank")]
    bad = [jobs(dice.choice(["alice", "eve"]), hours, **dice.choice(FAULTS)) for _ in range(dice.choice([1, 6, 30]))]
    flood = [Jobs("dan", 10**6, dice.choice(SIZES[:2]), dice.choice([300, HOUR]))] * with_flood
    pool = ModelPool(dice.choice(LIMITS), [*bad, *flood, *good], seed, dice.choice([0, 0.05]), saves=seed % 2 == 1)
    pool.broken = {name: dice.choice(["is killed", "never joins"]) for name in ("c2", "m2") if dice.random() < 0.4}
    return pool, good


def assert_within_limits(pool):
    most = pool.rules.limits
    assert len(pool.alive) <= most.instances
    assert sum(each.instance.cpus for each in pool.alive) <= most.cpus
    assert sum(each.price for each in pool.alive) <= most.hourly_cost + 1e-6


@pytest.mark.parametrize("seed", range(16))
def test_limits_hold_and_no_job_is_starved_by_a_flood_or_by_bad_jobs(seed):
    pool, good = untidy_pool(seed, 10, with_flood=True)
    pool.run(10 * HOUR, lambda: assert_within_limits(pool))
    assert [jobs for jobs in good if (jobs.first_started_at or math.inf) > jobs.submitted_at + 3 * HOUR] == []


@pytest.mark.parametrize("seed", range(6))
def test_useless_nodes_grow_with_the_logarithm_of_time_but_for_one_an_hour(seed):
    pool, good = untidy_pool(seed, 1, with_flood=False)
    for hour in range(0, 96, 2):
        size, owner, fault = (pool.dice.choice(each) for each in (SIZES, ["alice", "eve"], FAULTS))
        pool.jobs.append(Jobs(owner, 20, size, 60, START + hour * HOUR, removed_after_s=12 * HOUR, **fault))
    pool.run(96 * HOUR, lambda: assert_within_limits(pool), step_s=240)
    assert [jobs.idle for jobs in good] == [0, 0, 0]
    assert sum(each.is_hourly_retry for each in pool.machines) <= 96
    # The last doubling of the time brings 24 new bad kinds, and costs only a few nodes for each owner.
    late = [each for each in pool.machines if each.instance.launched_at > START + 48 * HOUR]
    assert sum(not (each.starts or each.is_hourly_retry) for each in late) <= 8


@pytest.mark.parametrize("fault", FAULTS)
def test_failed_round_is_followed_by_single_nodes_further_and_further_apart(fault):
    pool = ModelPool(Limits(hourly_cost=5), [Jobs("alice", 20, **fault)]).run(24 * HOUR)
    rounds = [each.instance.launched_at for each in pool.machines]
    later = [at for at in rounds if at > rounds[0]]
    assert len(later) == len(set(later))
    assert 20 <= len(later) <= 24 + 12
    assert any(", since " in reason or ", but " in reason for reason in pool.why)


def test_back_off_ends_by_itself_and_full_speed_comes_back():
    pool = ModelPool(Limits(hourly_cost=5), [jobs := Jobs("alice", 60, runtime_s=9 * HOUR)])
    pool.broken = dict.fromkeys(ALL, "is killed")
    pool.run(30 * HOUR).broken.clear()
    assert pool.run(1.5 * HOUR) and jobs.idle == 0


def test_large_type_is_used_again_after_one_outage():
    pool = ModelPool(Limits(instances=2), [Jobs("alice", 64, runtime_s=60)])
    pool.broken = {"m32": "is killed"}
    assert pool.run(60).launched() == {"m32": 2}
    pool.broken.clear()
    pool.jobs.append(bobs := Jobs("bob", 64, runtime_s=9 * HOUR, submitted_at=START + 2 * HOUR))
    assert pool.run(2.2 * HOUR) and bobs.idle == 0


def test_owners_bad_job_does_not_slow_her_other_jobs_or_anothers():
    later = [Jobs(owner, 8, SIZES[1], submitted_at=START + 5 * HOUR) for owner in ("alice", "bob")]
    pool = ModelPool(Limits(hourly_cost=5), [Jobs("alice", kills_nodes=True), *later]).run(5.1 * HOUR)
    assert ([jobs.idle for jobs in later], pool.why.total()) == ([0, 0], 1)


def test_job_behind_a_bad_one_in_a_reservation_starts_on_that_node():
    bobs = Jobs("bob")
    pool = ModelPool(Limits(), [Jobs("alice", 1, Size(1, 2048, 0, 0), starts_on=NOWHERE), bobs]).run(420)
    assert (bobs.idle, len(pool.machines)) == (0, 1)


def test_unknown_is_tried_with_one_node_and_then_bought_in_full():
    pool = ModelPool(Limits(), [jobs := Jobs("alice", 40, doubt='Machine != "bad"', runtime_s=HOUR)])
    assert pool.run(120).launched() == {"c2": 1}
    assert pool.run(300) and jobs.idle == 0


def test_gpu_nodes_are_bought_only_for_gpu_jobs():
    few = frozenset(["c2", "g4", "g16"])
    pool = ModelPool(Limits(instances=4), [Jobs("alice", 40, guessed=few), Jobs("bob", 1, SIZES[4])]).run(60)
    assert pool.launched() == {"g4": 1, "c2": 3}


def test_small_nodes_give_way_to_large_ones_under_a_limit_on_instances():
    one_by_one = [Jobs("alice", 1, SIZES[1], 900, START + 60 * n) for n in range(10)]
    hundred = Jobs("alice", 100, SIZES[1], 9 * HOUR, START + 660)
    pool = ModelPool(Limits(instances=10), [*one_by_one, hundred])
    assert pool.run(660).launched() == {"c2": 10}
    assert pool.run(1500) and hundred.idle == 0


def test_frozen_node_is_neither_renewed_nor_waited_for():
    pool = ModelPool(Limits(), [Jobs("alice", runtime_s=9 * HOUR), later := Jobs("bob", submitted_at=START + 900)]).run(
        600
    )
    (frozen,) = pool.alive
    frozen.frozen_as, frozen.running, frozen.idle_since = pool._ad(frozen) | {"is_doubted": True}, [], math.inf
    lease = frozen.instance.tags[Tag.LEASE_EXPIRES]
    assert pool.run(600) and later.idle == 0
    assert pool.run(HOUR) and frozen.instance.tags[Tag.LEASE_EXPIRES] == lease


@pytest.mark.parametrize(
    ("peer", "buys"),
    [
        (Peer("b", {"0": Bid("0", Prospect.SERVES, 0.01)}, False), False),
        (Peer("b", {"0": Bid("0", Prospect.SERVES, 9)}, True), True),
        (Peer("b", {"0": Bid("0", Prospect.HELD_BACK)}, True), True),
        (Peer("b", {}, True), False),
        (Peer("b", {}, False), True),
    ],
)
def test_jobs_are_left_to_a_cheaper_annex_only_while_it_can_serve_them(peer, buys):
    pool = ModelPool(Limits(), [Jobs("alice")])
    pool.peers = [peer]
    assert bool(pool.run(60).machines) == buys


def test_long_queue_does_not_take_all_of_a_cap_that_it_cannot_use():
    pool = ModelPool(
        Limits(hourly_cost=2), [Jobs("alice", 10**5, caps={"X": 1}), bobs := Jobs("bob", 1, SIZES[4], caps={"X": 1})]
    )
    pool.headroom = {"X": 10**4}
    assert (pool.run(60).why["they are over X"], pool.run(180) and bobs.idle) == (10**5 + 1 - 10**4, 0)


def test_hold_stops_launches_and_not_renewals():
    pool = ModelPool(Limits(), [Jobs("alice", 2, runtime_s=9 * HOUR), Jobs("bob", submitted_at=START + 600)]).run(300)
    pool.hold = "paused"
    assert (len(pool.run(3 * HOUR).machines), len(pool.alive), pool.why) == (1, 1, {"paused": 1})


def test_decide_changes_nothing_that_it_is_given():
    pool, _ = untidy_pool(3, 1, with_flood=True)
    snapshot, _ = pool.run(HOUR)._snapshot()
    memory = copy.deepcopy(snapshot.memory)
    assert decide(snapshot, pool.now + 999) == decide(snapshot, pool.now + 999)
    assert snapshot.memory == memory
