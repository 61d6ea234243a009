"""What a queue would cost: the planner, without an annex."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..annex import SYSTEM_DISK_GIB
from ..pool.jobs import JobGroup, Likeness
from . import demand, planner
from .fit import ArchitectureMatcher
from .model import Candidate, Demand, Launch, Limits, Plan

BOOT_S = 90


class Outlook(NamedTuple):
    """For the whole queue, on the planned nodes."""

    dollars: float
    seconds: float
    # Whether some jobs are known only by their MaxRuntime.
    is_ceiling: bool
    # Whether some jobs follow the others, because of a limit.
    has_later_rounds: bool


@dataclass(frozen=True)
class Estimate:
    plan: Plan
    unplaced: Counter[str]
    # None unless every job's run time is known. `untimed` counts those whose is not.
    outlook: Outlook | None = None
    untimed: int = 0

    @property
    def disk_gib(self) -> int:
        return sum(each.count * _disk_gib(each) for each in self.plan.launches)


def estimate(
    groups: Sequence[JobGroup],
    candidates: Sequence[Candidate],
    limits: Limits,
    past_runs_s: Callable[[Likeness], Sequence[float]] = lambda likeness: (),
    disk_per_gib: float = 0,
) -> Estimate:
    """Plan for a queue. Of a job's requirements only the architecture counts, as an offer says nothing else."""
    matcher, now, demands, unplaced = ArchitectureMatcher(candidates), time.time(), [], Counter[str]()
    lengths_s, is_ceiling = [], False
    for group in filter(demand.waits_for_a_slot, groups):
        matched = demand.obstacle(group, now) or matcher.match(group)
        if isinstance(matched, str):
            unplaced[matched] += group.count
            continue
        demands.append(Demand(matched.size, group.count, matched.types))
        past, ceiling_s = past_runs_s(Likeness.of(group.ad)), max(0, group.number("MaxRuntime"))
        lengths_s.append(sorted(min(each, ceiling_s or math.inf) for each in past) or [ceiling_s] * bool(ceiling_s))
        is_ceiling |= not past
    plan = planner.plan(demands, candidates, limits)
    for count, reason in plan.unplaced.values():
        unplaced[reason] += count
    later = {index: count for index, (count, reason) in plan.unplaced.items() if reason.startswith(planner.LIMIT_NAMES)}
    counted = {*later, *(index for launch in plan.launches for index in launch.jobs)}
    if (untimed := sum(demands[index].count for index in counted if not lengths_s[index])) or not plan.launches:
        return Estimate(plan, unplaced, None, untimed)
    hourly = [each.count * (each.candidate.price + _disk_gib(each) * disk_per_gib) for each in plan.launches]
    lives_s = [
        BOOT_S + max(_longest_of(n, lengths_s[index]) for index, n in each.jobs.items()) for each in plan.launches
    ]
    dollars = sum(price * life_s for price, life_s in zip(hourly, lives_s, strict=True)) / 3600
    # The jobs that a limit keeps back run in the same slots afterwards.
    cpus = sum(each.count * n * demands[index].size.cpus for each in plan.launches for index, n in each.jobs.items())
    later_s = (
        sum(n * demands[index].size.cpus * statistics.fmean(lengths_s[index]) for index, n in later.items()) / cpus
    )
    longest_s = max(_longest_of(demands[index].count, lengths_s[index]) for index in counted)
    outlook = Outlook(dollars + sum(hourly) * later_s / 3600, BOOT_S + later_s + longest_s, is_ceiling, bool(later))
    return Estimate(plan, unplaced, outlook)


def _longest_of(count: int, lengths_s: Sequence[float]) -> float:
    """The expected longest of so many runs, if each is drawn from these, which are sorted."""
    within = [(rank / len(lengths_s)) ** count for rank in range(len(lengths_s) + 1)]
    return sum(each * (within[rank + 1] - within[rank]) for rank, each in enumerate(lengths_s))


def _disk_gib(launch: Launch) -> int:
    return SYSTEM_DISK_GIB + math.ceil(launch.disk_mib / 1024)
