import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import queues
from condor_cloud_hooks.clouds.market import InstanceType
from condor_cloud_hooks.planner.absorption import absorb
from condor_cloud_hooks.planner.model import Candidate, Demand, Limits, Room, Size
from condor_cloud_hooks.planner.planner import plan

OFFERS = [
    Candidate.of(InstanceType("small", 2, 4096, 0, "x86_64"), price=0.08),
    Candidate.of(InstanceType("general", 4, 16384, 0, "x86_64"), price=0.19),
    Candidate.of(InstanceType("memory", 4, 32768, 0, "x86_64"), price=0.25),
    Candidate.of(InstanceType("large", 32, 65536, 0, "x86_64"), price=1.2),
    Candidate.of(InstanceType("gpu", 8, 32768, 1, "x86_64"), price=0.75),
]
SIZES = st.builds(
    Size.requested, st.integers(1, 40), st.integers(1, 40000), st.integers(0, 1), st.sampled_from([0, 10**6, 6 * 10**9])
)
TYPES = st.none() | st.frozensets(st.sampled_from([offer.type for offer in OFFERS]))
DEMANDS = st.lists(st.builds(Demand, SIZES, st.integers(1, 5) | st.integers(1, 500), TYPES), max_size=6)
ANY = st.just(math.inf)
LIMITS = st.builds(Limits, ANY | st.integers(-1, 9), ANY | st.integers(0, 99), ANY | st.floats(0, 9))


def job(cpus=1, memory_mib=1000, gpus=0, count=1):
    return Demand(Size.requested(cpus, memory_mib, gpus, 0), count)


def bought(result):
    return sorted(launch.candidate.type for launch in result.launches for _ in range(launch.count))


@given(DEMANDS, LIMITS)
def test_every_job_is_placed_once_where_it_fits_and_within_the_limits(demands, limits):
    result = plan(demands, OFFERS, limits)
    for launch in result.launches:
        room = launch.candidate.size
        for index, count in launch.jobs.items():
            room = room.less(demands[index].size, count)
            assert demands[index].types is None or launch.candidate.type in demands[index].types
        assert min(room) >= 0
    for index, demand in enumerate(demands):
        placed = sum(launch.count * launch.jobs.get(index, 0) for launch in result.launches)
        assert placed + result.unplaced.get(index, (0,))[0] == demand.count
    assert len(bought(result)) <= max(0, limits.instances)
    assert sum(launch.count * launch.candidate.size.cpus for launch in result.launches) <= limits.cpus
    assert result.hourly_cost <= limits.hourly_cost + 1e-6


@given(DEMANDS)
def test_without_limits_only_what_fits_nowhere_is_left_out(demands):
    for index in plan(demands, OFFERS).unplaced:
        demand = demands[index]
        assert not any(
            demand.size.copies_in(each.size) and each.type in (demand.types or [each.type] * (demand.types is None))
            for each in OFFERS
        )


@settings(max_examples=40)
@given(
    st.lists(
        st.builds(job, st.integers(1, 4), st.integers(1, 14000), count=st.integers(1, 90)),
        min_size=1,
        max_size=4,
        unique_by=lambda d: d.size,
    )
)
def test_never_dearer_than_the_best_single_type(demands):
    assert plan(demands, OFFERS).hourly_cost <= queues.peer_cost(demands, OFFERS) + 1e-9


@pytest.mark.parametrize(("family", "seed"), list(itertools.product(queues.FAMILIES, [7])))
def test_within_three_percent_of_the_bound(family, seed):
    demands, on_offer = queues.queue(family, seed, 2000, 12), queues.ec2_offers(seed, 100)
    assert 1 <= plan(demands, on_offer).hourly_cost / queues.lower_bound(demands, on_offer) <= 1.03


def test_small_jobs_ride_along_with_large_ones():
    assert bought(plan([job(gpus=1), job(count=7)], OFFERS)) == ["gpu"]


def test_job_of_the_nominal_memory_gets_a_larger_machine():
    assert bought(plan([job(memory_mib=4096)], OFFERS)) == ["general"]


def test_instance_limit_buys_larger_machines_rather_than_leave_jobs_out():
    result = plan([job(count=20)], OFFERS, Limits(instances=1))
    assert (bought(result), result.unplaced) == (["large"], {})


def test_reasons_name_what_is_short():
    result = plan([job(cpus=99), job(cpus=16, gpus=1), job(count=9)], OFFERS, Limits(cpus=4))
    assert result.unplaced == {
        0: (1, "no matching instance type has enough CPUs"),
        1: (1, "no matching instance type has enough CPUs, memory and GPUs at once"),
        2: (5, "the limit on CPUs is reached"),
    }


def test_rooms_take_what_they_were_bought_for_first():
    large, small = job(cpus=3, memory_mib=2000), job(cpus=2, count=2)
    rooms = [
        Room("four", Size(4, 9999, 0, 0), lambda index: True, ((small.size, 2),)),
        Room("three", Size(3, 99999, 0, 0), lambda index: True),
        Room("closed", Size(99, 99999, 0, 0), lambda index: False),
    ]
    assert absorb([large, small], rooms) == ([0, 0], {"four": {1: 2}, "three": {0: 1}})


def test_room_can_be_kept_for_jobs_that_are_not_among_the_demands():
    reserved = ((Size(3, 128, 1, 0), 1),)
    rooms = [
        Room("a", Size(4, 9999, 1, 0), lambda index: True, reserved, keeps_reserved=each) for each in (True, False)
    ]
    assert [absorb([job(count=4)], [room]).left for room in rooms] == [[3], [0]]


def test_static_slot_takes_one_job_and_a_job_that_fills_its_slot_takes_it_all():
    static, whole = (Room("a", Size(4, 9999, 0, 0), lambda index: True, is_static=each) for each in (True, False))
    greedy = Demand(Size(1, 4096, 0, 0), 2, fills_slot=True)
    assert (absorb([job(count=3)], [static]).left, absorb([greedy, job()], [whole]).left) == ([2], [1, 1])


def test_thousands_of_distinct_sizes_are_all_placed():
    demands = [Demand(Size.requested(1 + n % 4, 100 + 7 * n, 0, 1000 * n), 1) for n in range(3000)]
    result = plan(demands, OFFERS)
    assert (sum(launch.count * sum(launch.jobs.values()) for launch in result.launches), result.unplaced) == (3000, {})
