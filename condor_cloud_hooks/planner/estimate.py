"""What a queue would cost: the planner, without an annex."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..annex import SYSTEM_DISK_GIB
from ..pool.jobs import JobGroup
from . import demand, planner
from .fit import ArchitectureMatcher
from .model import Candidate, Demand, Limits, Plan


@dataclass(frozen=True)
class Estimate:
    plan: Plan
    unplaced: Counter[str]

    @property
    def disk_gib(self) -> int:
        return sum(each.count * (SYSTEM_DISK_GIB + math.ceil(each.disk_mib / 1024)) for each in self.plan.launches)


def estimate(groups: Sequence[JobGroup], candidates: Sequence[Candidate], limits: Limits) -> Estimate:
    """Plan for a queue. Of a job's requirements only the architecture counts, as an offer says nothing else."""
    matcher, now, demands, unplaced = ArchitectureMatcher(candidates), time.time(), [], Counter[str]()
    for group in filter(demand.waits_for_a_slot, groups):
        matched = demand.obstacle(group, now) or matcher.match(group)
        if isinstance(matched, str):
            unplaced[matched] += group.count
        else:
            demands.append(Demand(matched.size, group.count, matched.types))
    plan = planner.plan(demands, candidates, limits)
    for count, reason in plan.unplaced.values():
        unplaced[reason] += count
    return Estimate(plan, unplaced)
