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
from .model import Candidate, Limits, Plan


@dataclass(frozen=True)
class Estimate:
    plan: Plan
    unplaced: Counter[str]

    @property
    def disk_gib(self) -> int:
        return sum(each.count * (SYSTEM_DISK_GIB + math.ceil(each.disk_mib / 1024)) for each in self.plan.launches)


def estimate(groups: Sequence[JobGroup], candidates: Sequence[Candidate], limits: Limits) -> Estimate:
    """Plan for a queue. Of a job's requirements only the architecture counts, as an offer says nothing else."""
    waiting = demand.sort_out(groups, ArchitectureMatcher(candidates).match, time.time())
    plan = planner.plan(waiting.demands, candidates, limits)
    for count, reason in plan.unplaced.values():
        waiting.excluded[reason] += count
    return Estimate(plan, waiting.excluded)
