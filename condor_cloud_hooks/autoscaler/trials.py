"""Which jobs may be bought for at full speed, and which get a trial of a node or a few. Pure."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ..annex import format_time
from ..ledger.autoscaler_rows import AutoscalerMemory, Brake, FallsOn, Prediction, Purpose
from ..planner.model import Launch, Limits
from . import brakes, predictions
from .basket import Basket
from .snapshot import Prospects

# An untried type is tried although a known one fits, if it costs less than this share of that.
_MUCH_CHEAPER = 0.5
_PUSHING_STRIKES = 2
PROBING = "one node is tried first, to learn whether it meets"
ALL_REFUSED = "the cloud refused every type that fits them"


class SingleLaunch(NamedTuple):
    """A launch that is planned by itself, ahead of the packing."""

    jobs: int
    launch: Launch
    purpose: Purpose
    # Whether others' nodes give way to it under a limit. Jobs that keep failing get that once an hour.
    may_push: bool = True


class Trials:
    """Jobs go by their index."""

    def __init__(
        self, prospects: Prospects, memory: AutoscalerMemory, basket: Basket, most: Limits, now: float
    ) -> None:
        """`most` is the limits in all."""
        self._jobs, self._memory, self._basket, self._now = prospects.jobs, memory, basket, now
        self._cooling = {each.name: each for each in memory.brakes.values() if each.falls_on == FallsOn.CAPACITY}
        self._suspect = brakes.on_types(memory, now)
        self._too_large = prospects.catalog.over(most)
        self._offered: dict[object, frozenset[str]] = {}
        self._usable: dict[object, frozenset[str]] = {}

    @cached_property
    def _under_way(self) -> list[Prediction]:
        return predictions.pending(self._memory)

    @cached_property
    def _settled_doubts(self) -> set[str]:
        return {each.doubt for each in self._memory.predictions.values() if each.has_held}

    @cached_property
    def _turns(self) -> dict[str, float]:
        return predictions.last_turns(self._memory)

    def brake(self, index: int) -> Brake | None:
        return brakes.on_jobs(self._memory, self._jobs[index].kind, self._jobs[index].owner)

    def turn(self, index: int) -> tuple[float, float]:
        """A sort key that puts first the owner, and then the kind, that has gone longest without a new node."""
        return self._turns[self._jobs[index].owner], self._turns[self._jobs[index].kind]

    def offered_types(self, index: int) -> frozenset[str]:
        """Those that may match the jobs, that the cloud has, and that the limits could hold if any could."""
        match = self._basket.match(index)
        key = (match.types, match.untried_types, bool(match.size.gpus))
        if key not in self._offered:
            offered = _without(self._basket.allowed(index, match.possible_types), self._cooling)
            self._offered[key] = _without(offered, self._too_large) or offered
        return self._offered[key]

    def full_speed_types(self, index: int) -> frozenset[str]:
        match, offered = self._basket.match(index), self.offered_types(index)
        if self.brake(index):
            return frozenset()
        # A clause about one node's own name or place is never learned, so a node on which it held has to do.
        types = match.untried_types if not match.types and match.doubt in self._settled_doubts else match.types
        if (types, offered) not in self._usable:
            sound = _without(_without(types, self._cooling), self._suspect)
            self._usable[types, offered] = (
                _without(sound, self._too_large) if _without(offered, self._too_large) else sound
            )
        return self._usable[types, offered]

    def has_no_sound_type(self, index: int) -> bool:
        return not _without(self.offered_types(index), self._suspect)

    def why_not_at_full_speed(self, index: int) -> str:
        """Empty if they may be."""
        if self._basket.allowed(index, self.full_speed_types(index)):
            return ""
        match, offered = self._basket.match(index), self.offered_types(index)
        if not offered:
            cause = next(each.cause for name, each in self._cooling.items() if name in match.possible_types)
            return f"{ALL_REFUSED}: {cause}"
        if brake := self._holding_back(index):
            if brake.until <= self._now or self._is_on_trial(index):
                return f"few nodes at a time are tried for them, since {brake.cause}"
            until = min(brake.until, brake.struck_at + brakes.HOURLY_S)
            return f"launches for them back off until {format_time(until)}, since {brake.cause}"
        return f"{PROBING} {match.doubt}"

    def choose(self, left: Sequence[int]) -> list[SingleLaunch]:
        """One at most for each kind. `left` counts the jobs that lack a slot."""
        wanting = sorted((index for index, count in enumerate(left) if count), key=self.turn)
        braked = {index: brake for index in wanting if (brake := self.brake(index))}
        clean = [index for index in wanting if index not in braked]
        trials = (self._retries(braked, left), self._type_retries(clean, left), self._probe(clean, left))
        chosen = {each.jobs: each for each in itertools.chain(*trials)}
        hourly = self._hourly_retry(
            [index for index in wanting if index not in chosen or not chosen[index].may_push], left
        )
        return list((chosen | {each.jobs: each for each in hourly}).values())

    def _retries(self, braked: dict[int, Brake], left: Sequence[int]) -> Iterator[SingleLaunch]:
        """An owner has one kind of job on trial at a time, and the one that has failed least comes first."""
        on_trial = {each.owner for each in self._under_way if each.purpose in brakes.RETRIES}
        for index in sorted(braked, key=lambda index: (braked[index].strikes, braked[index].struck_at)):
            brake, owner = braked[index], self._jobs[index].owner
            is_due = brake.until <= self._now and owner not in on_trial and not self._is_on_trial(index)
            if is_due and (launch := self._retry_launch(index, left[index], brake)):
                on_trial.add(owner)
                yield SingleLaunch(index, launch, Purpose.RETRY, brake.strikes <= _PUSHING_STRIKES)

    def _hourly_retry(self, wanting: Sequence[int], left: Sequence[int]) -> Iterator[SingleLaunch]:
        """For the jobs that were tried the longest ago."""
        nodes = self._memory.nodes.values()
        if any(each.is_hourly_retry and self._now < each.launched_at + brakes.HOURLY_S for each in nodes):
            return
        held = {
            index: brake
            for index in wanting
            if self.why_not_at_full_speed(index) and (brake := self._holding_back(index))
        }
        for index in sorted(held, key=lambda index: held[index].struck_at):
            is_due = self._now >= held[index].struck_at + brakes.HOURLY_S and not self._is_on_trial(index)
            if is_due and (launch := self._retry_launch(index, left[index], held[index]._replace(nodes_at_once=1))):
                yield SingleLaunch(index, launch, Purpose.HOURLY_RETRY)
                return

    def _type_retries(self, clean: Sequence[int], left: Sequence[int]) -> Iterator[SingleLaunch]:
        """A type whose back-off is over gets one node, for jobs that it would be the cheapest for."""
        on_trial = {
            self._memory.nodes[each.node].type for each in self._under_way if each.purpose == Purpose.TYPE_RETRY
        }
        due = {name for name, brake in self._suspect.items() if brake.until <= self._now} - on_trial
        for index in clean if due else ():
            types = self.full_speed_types(index) | (self.offered_types(index) & due)
            if (launch := self._basket.launch_for(index, types, left[index])) and launch.candidate.type in due:
                due.remove(launch.candidate.type)
                yield SingleLaunch(index, launch, Purpose.TYPE_RETRY, may_push=self.has_no_sound_type(index))

    def _probe(self, clean: Sequence[int], left: Sequence[int]) -> Iterator[SingleLaunch]:
        """One node's ad may answer many doubts, so one probe boots at a time."""
        if any(each.purpose == Purpose.PROBE and not self._memory.nodes[each.node].joined for each in self._under_way):
            return
        open_doubts = {each.doubt for each in self._under_way}
        for index in clean:
            match, known = self._basket.match(index), self.full_speed_types(index)
            if match.untried_types and match.doubt not in open_doubts:
                untried = match.untried_types.difference(known, self._cooling, self._suspect)
                launch, usual = (self._basket.launch_for(index, types, left[index]) for types in (untried, known))
                if launch and (not usual or launch.candidate.price < _MUCH_CHEAPER * usual.candidate.price):
                    yield SingleLaunch(index, launch, Purpose.PROBE)
                    return

    def _retry_launch(self, index: int, count: int, brake: Brake) -> Launch | None:
        """On a type that has not failed yet, if there is one."""
        offered, sure = self.offered_types(index), self._basket.match(index).types
        new = offered.difference(brake.tried_types.split())
        choices = (sure & new.difference(self._suspect), new.difference(self._suspect), new, offered)
        launches = (self._basket.launch_for(index, types, count, brake.nodes_at_once) for types in choices)
        return next(filter(None, launches), None)

    def _holding_back(self, index: int) -> Brake | None:
        """The jobs' own brake, or else that of the type that is next due."""
        on_types = (self._suspect[name] for name in self.offered_types(index) & self._suspect.keys())
        return self.brake(index) or min(on_types, key=lambda brake: brake.until, default=None)

    def _is_on_trial(self, index: int) -> bool:
        return any(each.kind == self._jobs[index].kind and each.purpose != Purpose.WORK for each in self._under_way)


def _without(types: frozenset[str], others: Collection[str]) -> frozenset[str]:
    """A set that is not copied keeps its hash, and the catalog's answers are looked up by that."""
    return types.difference(others) if others else types
