"""What a queue would cost: the planner, without an annex."""

import functools
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..annex import SYSTEM_DISK_GIB
from ..pool import requirements
from ..pool.queue import Group
from . import demand, offers, planner
from .model import Limits, Offer, Plan, Size


@dataclass(frozen=True)
class Estimate:
    plan: Plan
    unplaced: Counter[str]

    @property
    def disk_gib(self) -> int:
        return sum(each.count * (SYSTEM_DISK_GIB + math.ceil(each.disk_mib / 1024)) for each in self.plan.launches)


def estimate(groups: Sequence[Group], on_offer: Sequence[Offer], limits: Limits) -> Estimate:
    """Of a job's requirements only the architecture counts, as an offer says nothing about the rest."""
    types_of = functools.cache(lambda archs: offers.types_of(on_offer, archs))

    def match(group: Group) -> tuple[Size, frozenset[str] | None] | str:
        size = demand.size_of(group)
        archs = requirements.architectures(group.ad)
        return (size, types_of(archs)) if size else "their requests are negative, or not numbers by themselves"

    waiting = demand.sort_out(groups, match, time.time())
    plan = planner.plan(waiting.demands, on_offer, limits)
    for count, reason in plan.unplaced.values():
        waiting.excluded[reason] += count
    return Estimate(plan, waiting.excluded)
