"""The planner, a pure function: waiting jobs, offers and limits in; instances to launch out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from . import packing
from .model import Candidate, Demand, Launch, Limits, Plan, Size

LIMIT_NAMES = ("the limit on instances", "the limit on CPUs", "the limit on hourly cost")
_RESOURCE_NAMES = ("CPUs", "memory", "GPUs", "disk")
# Past this many kinds of job, similar sizes are rounded up to one, which keeps the solver's time bounded.
MAX_KINDS = 300
NO_LIMITS = Limits()


def plan(demands: Sequence[Demand], candidates: Sequence[Candidate], limits: Limits = NO_LIMITS) -> Plan:
    left = [demand.count for demand in demands]
    capacity = np.array([candidate.size for candidate in candidates], dtype=float).reshape(-1, len(Size._fields))
    matching = {
        types: np.array([types is None or candidate.type in types for candidate in candidates], dtype=bool)
        for types in {_key(d) for d in demands}
    }
    unplaced, wanted = {}, []
    for index, demand in enumerate(demands):
        if left[index]:
            enough = capacity[matching[_key(demand)]] >= demand.size
            if enough.all(axis=1).any():
                wanted.append(index)
            else:
                unplaced[index] = (left[index], why_nothing_fits(enough))
    if not wanted:
        return Plan([], unplaced)

    kinds = _kinds(demands, wanted, capacity, matching)
    need = np.array([size for size, _ in kinds], dtype=float)
    count = np.array([sum(left[index] for index in members) for members in kinds.values()], dtype=float)
    allowed = np.array([matching[types] for _, types in kinds]).T & (capacity[:, None] >= need[None]).all(axis=2)
    bounds = np.array(astuple(limits), dtype=float)
    usage = np.array([(1, each.cpus, each.price) for each in candidates])
    usage = usage[:, np.isfinite(bounds)]
    price = np.array([candidate.price for candidate in candidates])
    kept = _undominated(capacity, price, allowed, usage)
    # A resource that all the jobs together cannot use up is no constraint.
    binding = (count @ need > capacity[kept].min(axis=0)) | (np.arange(need.shape[1]) < 2)
    problem = packing.Problem(
        need[:, binding],
        count,
        capacity[kept][:, binding],
        price[kept],
        allowed[kept],
        usage[kept],
        np.maximum(0, bounds[np.isfinite(bounds)]),
    )

    launches = []
    for chosen, jobs, copies in packing.solve(problem):
        launches += _launches(demands, left, list(kinds.values()), candidates[kept[chosen]], jobs, copies)
    reason = _tightest_limit(launches, limits)
    unplaced |= {index: (left[index], f"{reason} is reached") for index in wanted if left[index]}
    return Plan(launches, unplaced)


def hardest_first(size: Size) -> tuple[int, int, int]:
    """A sort key that puts the job that is hardest to place first."""
    return -size.gpus, -size.memory_mib, -size.cpus


def _key(demand: Demand) -> frozenset[str] | None:
    return None if demand.types is None else frozenset(demand.types)


def _kinds(
    demands: Sequence[Demand],
    wanted: list[int],
    capacity: packing.Array,
    matching: dict[frozenset[str] | None, packing.Array],
) -> dict[tuple[Size, frozenset[str] | None], list[int]]:
    """Group the demands that pack alike. A disk is as large as its jobs need, so small requests are all the same."""
    small_disk = int(capacity[:, 3].min() // capacity[:, 0].max())
    for steps_per_doubling in (math.inf, 32, 16, 8, 4, 2, 1):
        kinds = defaultdict(list)
        for index in wanted:
            size, types = demands[index].size, _key(demands[index])
            disk = small_disk if size.disk_mib <= small_disk else _round_up(size.disk_mib, steps_per_doubling)
            coarse = size._replace(memory_mib=_round_up(size.memory_mib, steps_per_doubling), disk_mib=disk)
            still_fits = coarse == size or (capacity[matching[types]] >= coarse).all(axis=1).any()
            kinds[coarse if still_fits else size, types].append(index)
        if len(kinds) <= MAX_KINDS:
            break
    return kinds


def _round_up(amount: int, steps_per_doubling: float) -> int:
    step = max(1, int(2 ** (amount.bit_length() - 1) / steps_per_doubling))
    return -(-amount // step) * step


def _undominated(
    capacity: packing.Array, price: packing.Array, allowed: packing.Array, usage: packing.Array
) -> list[int]:
    """Leaves out each candidate for which another is as large, as cheap, and open to the same jobs."""
    kept: list[int] = []
    for candidate in np.lexsort((-capacity[:, 1], -capacity[:, 0], price)):
        rivals = np.array(kept, dtype=int)
        rivals = rivals[
            (capacity[rivals] >= capacity[candidate]).all(axis=1) & (usage[rivals] <= usage[candidate]).all(axis=1)
        ]
        if allowed[candidate].any() and not (allowed[rivals] >= allowed[candidate]).all(axis=1).any():
            kept.append(int(candidate))
    return kept


def _launches(
    demands: Sequence[Demand],
    left: list[int],
    members: list[list[int]],
    candidate: Candidate,
    jobs: packing.Array,
    copies: int,
) -> list[Launch]:
    """Deals the jobs of each kind out to nodes, and takes them off `left`."""
    launches = []
    while copies:
        dealt = {}
        for kind in np.flatnonzero(jobs):
            places = int(jobs[kind])
            for index in members[kind]:
                if count := min(places, left[index]):
                    dealt[index], places = count, places - count
                if not places:
                    break
        alike = min(copies, *(left[index] // count for index, count in dealt.items()))
        for index, count in dealt.items():
            left[index] -= alike * count
        launches.append(
            Launch(candidate, alike, dealt, sum(demands[i].size.disk_mib * count for i, count in dealt.items()))
        )
        copies -= alike
    return launches


def why_nothing_fits(enough: packing.Array) -> str:
    """`enough` tells, for each matching type and each resource, whether it has what one job needs."""
    if not len(enough):
        return "no instance type on offer matches their architecture and requirements"
    short = [name for name, somewhere in zip(_RESOURCE_NAMES, enough.any(axis=0), strict=True) if not somewhere]
    return f"no matching instance type has enough {' or '.join(short) or 'CPUs, memory and GPUs at once'}"


def _tightest_limit(launches: list[Launch], limits: Limits) -> str:
    used = sum(np.array((1, x.candidate.cpus, x.candidate.price)) * x.count for x in launches)
    bounds = np.array(astuple(limits), dtype=float)
    # With nothing launched, the smallest limit for its unit is the likeliest cause.
    slack = (bounds - used) / (used if launches else np.array((1, 2, 0.1)))
    return LIMIT_NAMES[int(slack.argmin())]
