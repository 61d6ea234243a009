"""What to launch for the jobs that lack a slot, and whose turn it is under a limit. Pure."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ledger.autoscaler_rows import Purpose
from ..planner.model import Launch, Limits
from . import giving_way
from .basket import LIMITS_REACHED, Basket
from .nodes import Node
from .snapshot import WaitingJobs
from .trials import SingleLaunch, Trials


class Outlay(NamedTuple):
    basket: Basket
    # The launch whose turn it is and that the limits have no room for, and what they had left for it.
    starved: tuple[Launch, Limits] | None


class Buyer:
    """Jobs go by their index. `left` counts those that lack a slot, and `most` is the limits in all."""

    def __init__(
        self, jobs: Sequence[WaitingJobs], left: Sequence[int], trials: Trials, empty: Basket, most: Limits
    ) -> None:
        self._jobs, self._left, self._trials, self._empty, self._most = jobs, left, trials, empty, most
        self._slowed = {index: trials.why_not_at_full_speed(index) for index, count in enumerate(left) if count}

    def buy(self, nodes: Sequence[tuple[Node, bool]]) -> Outlay:
        """`nodes` has each of the annex's own, and whether it is booting."""
        trials = self._trials.choose(self._left)
        cheapest = self._fill(trials)
        unserved = self._unserved(cheapest.basket, nodes)
        return self._fill([*trials, *unserved]) if unserved else cheapest

    def could_ever_fit(self, index: int) -> Launch | None:
        """One node for such a job, if the limits could hold it once others have gone."""
        launch = self._empty.launch_for(index, self._trials.full_speed_types(index))
        return launch if launch and not self._empty.obstacle([launch], self._most) else None

    def _fill(self, singles: Sequence[SingleLaunch]) -> Outlay:
        basket, starved = self._empty.copy(), None
        left = {index: self._left[index] for index in self._slowed}
        for index, launch, purpose, may_push in sorted(
            singles, key=lambda each: (not each.may_push, self._trials.turn(each.jobs))
        ):
            if launch.count > 1 and basket.obstacle([launch]):
                launch = replace(launch, count=1)
            if (jobs := launch.count * launch.jobs[index]) > left[index]:
                continue
            left[index] -= jobs
            obstacle = basket.obstacle([launch])
            if not obstacle or basket.is_worth_a_try(launch):
                basket.add(launch, purpose)
                continue
            basket.unplaced[index][obstacle] += jobs
            if may_push and obstacle in LIMITS_REACHED and not basket.obstacle([launch], self._most):
                starved = starved or (launch, basket.limits)
                basket.hold_room_for(launch)
        for index, reason in self._slowed.items():
            basket.unplaced[index] += Counter({reason: left[index] if reason else 0})
        at_full_speed = (index for index, reason in self._slowed.items() if left[index] and not reason)
        basket.fill({index: (left[index], self._trials.full_speed_types(index)) for index in at_full_speed})
        return Outlay(basket, starved)

    def _unserved(self, filled: Basket, nodes: Sequence[tuple[Node, bool]]) -> list[SingleLaunch]:
        """One launch for each owner with jobs that a limit keeps out, and that others' jobs would keep out for ever."""
        if len({self._jobs[index].owner for index in self._slowed}) < 2:
            return []
        placed = {index for each in filled.launches for index in each.launch.jobs}
        found: dict[str, SingleLaunch] = {}
        for index in sorted(self._slowed.keys() - placed, key=self._trials.turn):
            owner, match = self._jobs[index].owner, filled.match(index)
            if owner in found or not any(filled.unplaced[index][reason] for reason in LIMITS_REACHED):
                continue
            has_a_turn = any(giving_way.could_take(node, match, is_booting) for node, is_booting in nodes)
            if not has_a_turn and (launch := self.could_ever_fit(index)):
                found[owner] = SingleLaunch(index, self._worth_its_place(index) or launch, Purpose.WORK)
        return list(found.values())

    def _worth_its_place(self, index: int) -> Launch | None:
        """Under a limit on instances a small node would only give way again. It gets an even share of the others."""
        most = self._most
        if most.instances == math.inf:
            return None
        share = Limits(1, most.cpus / max(1, most.instances), most.hourly_cost / max(1, most.instances))
        launch = self._empty.largest_for(index, self._trials.full_speed_types(index), self._left[index], share)
        return launch if launch and not self._empty.obstacle([launch], most) else None
