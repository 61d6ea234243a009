"""Chooses nodes by what they will cost until their last job ends, and not by their cheapest hour. Pure."""

import math
from collections.abc import Sequence

import numpy as np

from ..ledger.funds import ROUNDING
from ..planner import planner
from ..planner.model import Candidate, Demand, Launch, Limits, Plan, Size
from .catalog import Catalog

# A job rides on a node only if one of its own would cost this share of that node at least. If it outlasts the others,
# the whole node is paid for.
LEAST_SHARE = 0.45
# What the jobs' spread adds to a node's life, for each doubling of their number.
STRAGGLING_PER_SPREAD = 0.14


def plan(demands: Sequence[Demand], catalog: Catalog, limits: Limits) -> Plan:
    left, launches, unplaced = [demand.count for demand in demands], [], {}
    in_order = sorted(range(len(demands)), key=lambda index: planner.hardest_first(demands[index].size))
    for position, index in enumerate(in_order):
        while left[index]:
            others = [other for other in in_order[position:] if left[other]]
            similar = [other for other in others if _is_similar(demands[other], demands[index])]
            if not (candidate := _best(demands[index], sum(left[other] for other in similar), catalog, limits)):
                unplaced[index] = left[index], f"{_tightest(demands[index], catalog, limits)} is reached"
                break
            riders = [
                other for other in others if other not in similar and _may_ride(demands[other], candidate, catalog)
            ]
            jobs = _fill(candidate, [*similar, *riders], demands, left)
            most = min(
                limits.instances, limits.cpus / candidate.cpus, (limits.hourly_cost + ROUNDING) / candidate.price
            )
            count = int(min(most, *(left[other] // each for other, each in jobs.items())))
            for other, each in jobs.items():
                left[other] -= count * each
            launches.append(Launch(candidate, count, jobs, 0))
            limits = limits.less(count, count * candidate.cpus, count * candidate.price)
    return Plan(launches, unplaced)


def too_small(candidate: Candidate, bought_for: Sequence[Size], catalog: Catalog) -> list[tuple[int, int]]:
    """The CPUs and memory of the largest types that are much cheaper. A job that fits one should have that instead."""
    sizes = [
        size
        for size in catalog.sizes_under(LEAST_SHARE * candidate.price, candidate.arch)
        if not any(job.is_among([size]) for job in bought_for)
    ]
    return [size for size in sizes if not any(Size(*size, 0, 0).is_among([other]) for other in sizes if other != size)]


def _is_similar(other: Demand, first: Demand) -> bool:
    has_like_memory = first.size.memory_mib / 2 <= other.size.memory_mib <= first.size.memory_mib
    return other.size[::2] == first.size[::2] and has_like_memory and other.types == first.types


def _best(demand: Demand, count: int, catalog: Catalog, limits: Limits) -> Candidate | None:
    within = (catalog.prices <= limits.hourly_cost + ROUNDING) & (catalog.real_cpus <= limits.cpus)
    jobs = catalog.copies(demand.size, frozenset(demand.types or ())).clip(max=count) * within
    if limits.instances < 1 or not jobs.any():
        return None
    some = jobs.clip(min=1)
    costs = np.where(jobs > 0, catalog.prices / some * (1 + demand.straggling * np.log2(some)), math.inf)
    return catalog.candidates[int(costs.argmin())]


def _tightest(demand: Demand, catalog: Catalog, limits: Limits) -> str:
    instances, cpus, hourly_cost = planner.LIMIT_NAMES
    if limits.instances < 1:
        return instances
    return hourly_cost if _best(demand, 1, catalog, Limits(cpus=limits.cpus)) else cpus


def _may_ride(demand: Demand, candidate: Candidate, catalog: Catalog) -> bool:
    types = frozenset(demand.types or ())
    alone = catalog.cheapest(demand.size, types) if candidate.type in types else None
    return bool(alone and alone[1] >= LEAST_SHARE * candidate.price)


def _fill(
    candidate: Candidate, indexes: Sequence[int], demands: Sequence[Demand], left: Sequence[int]
) -> dict[int, int]:
    room, jobs = candidate.size, {}
    for index in indexes:
        if count := min(left[index], demands[index].size.copies_in(room)):
            jobs[index], room = count, room.less(demands[index].size, count)
    return jobs
