"""Which waiting jobs lack a slot, and are this annex's to buy one for. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..ledger.allowances import IdleJobs
from ..ledger.autoscaler_rows import AutoscalerMemory
from ..planner.absorption import absorb
from ..planner.model import Demand, Room, Size
from . import brakes, predictions, watching
from .nodes import Node
from .snapshot import ABSORBED, Match, Mismatch, Prospects

YOUNG = "they are younger than --burst-after"
# The accountant judges by the node's real price, and no node should be bought for a job that it then holds back.
PRICE_MARGIN = 1.1
_NOTHING = Size(1, 1, 0, 0)


class Selection:
    """Each step takes jobs out of `left`, and counts them in `why`. Jobs go by their index."""

    def __init__(self, prospects: Prospects, memory: AutoscalerMemory) -> None:
        self._prospects, self._memory, self._jobs = prospects, memory, prospects.jobs
        self.left = [each.count for each in self._jobs]
        self.why: list[Counter[str]] = [Counter() for _ in self._jobs]
        self.matches = {index: each.match for index, each in enumerate(self._jobs) if isinstance(each.match, Match)}
        # These must not keep others from a cap or a free slot.
        self._braked = {
            index for index in self.matches if brakes.on_jobs(memory, self._jobs[index].kind, self._jobs[index].owner)
        }
        for index, each in enumerate(self._jobs):
            if isinstance(each.match, Mismatch):
                self.set_aside(index, each.match.reason)
            elif each.young:
                self.set_aside(index, YOUNG)

    def set_aside(self, index: int, reason: str, count: int | None = None) -> None:
        count = self.left[index] if count is None else count
        if count:
            self.left[index] -= count
            self.why[index][reason] += count

    def wanting(self) -> list[int]:
        return [index for index, count in enumerate(self.left) if count]

    def keep_within_allowances(self) -> set[int]:
        """Set aside the jobs that their owner's or group's budget would not let start, and return which."""
        allowances, catalog = self._prospects.allowances, self._prospects.catalog
        if not (allowances and allowances.budgets):
            return set()
        wanting, barred = self.wanting(), set()
        idle = []
        for index in wanting:
            jobs, match = self._jobs[index], self.matches[index]
            cheapest = catalog.cheapest(match.packed_size, match.possible_types)
            per_cpu = max(self._prospects.price_per_cpu, cheapest[0].price / cheapest[0].cpus if cheapest else 0)
            price = PRICE_MARGIN * per_cpu * match.size.cpus
            idle.append(IdleJobs(jobs.owner, jobs.acct_group, self.left[index], price, jobs.expected))
        for index, (count, tightest) in zip(wanting, allowances.admit(idle), strict=True):
            if tightest:
                reason = f"the budget of the {tightest.budget.scope} {tightest.budget.holder} is reached"
                self.set_aside(index, reason, self.left[index] - count)
                barred.add(index)
        return barred

    def keep_within_caps(self) -> None:
        """Share each cap out: first to jobs that a node is on its way for, then evenly, and last to braked jobs."""
        headroom = dict(self._prospects.headroom)
        over = {index: self.left[index] for index in self.wanting() if self._jobs[index].caps}
        expected = Counter[str]()
        for each in predictions.pending(self._memory) if over else ():
            expected[each.kind] += each.jobs

        def room(index: int, name: str) -> float:
            return max(0, headroom[name]) / self._jobs[index].caps[name]

        def admit(index: int, most: float) -> None:
            count = int(min([over[index], most, *(room(index, name) for name in self._jobs[index].caps)]))
            over[index] -= count
            for name, amount in self._jobs[index].caps.items():
                headroom[name] -= amount * count

        for index in over:
            admit(index, expected[self._jobs[index].kind])
        fewest_first = sorted(over.keys() - self._braked, key=over.__getitem__)
        sharing = Counter(name for index in fewest_first for name in self._jobs[index].caps)
        for index in fewest_first:
            shares = (math.ceil(room(index, name) / sharing[name]) for name in self._jobs[index].caps)
            admit(index, min(shares, default=math.inf))
            sharing.subtract(self._jobs[index].caps.keys())
        for index in (*fewest_first, *(over.keys() & self._braked)):
            admit(index, math.inf)
            if over[index]:
                tightest = min(self._jobs[index].caps, key=partial(room, index))
                self.set_aside(index, f"they are over {tightest}", over[index])

    def leave_to_rooms(self, nodes: Sequence[Node], now: float) -> dict[str, Counter[int]]:
        """Set aside the jobs that free or booting slots will take, and return which jobs each room takes."""
        watched, with_room = self._memory.watched, {room.name for room in self._prospects.rooms}
        not_free = {x.id for x in nodes if x.id in with_room and not watching.counts_as_free(x, watched(x.id), now)}
        booting = {node.id for node in nodes if not node.has_ad and watching.is_booting(node, watched(node.id), now)}
        taken = self._leave_as_predicted(booting)
        rooms = []
        for room in self._prospects.rooms:
            if room.name not in not_free:
                rooms += self._rest_of(room, taken[room.name]) if room.name in taken else [room]
        demands = [
            Demand(match.size, count, fills_slot=match.fills_slot)
            if (match := self.matches.get(index))
            else Demand(_NOTHING, 0)
            for index, count in enumerate(self.left)
        ]
        absorption = absorb(demands, rooms, self._braked)
        for name, counts in absorption.taken.items():
            taken[name] += counts
        for index, count in enumerate(absorption.left):
            self.set_aside(index, ABSORBED, self.left[index] - count)
        return taken

    def _leave_as_predicted(self, booting: set[str]) -> defaultdict[str, Counter[int]]:
        """A booting node takes the jobs that it was bought for, whatever its ad is guessed to be."""
        of_kind = defaultdict(list)
        taken: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for index in self.wanting():
            of_kind[self._jobs[index].kind].append(index)
        for each in predictions.pending(self._memory) if of_kind else ():
            places = each.jobs if each.node in booting else 0
            for index in of_kind[each.kind]:
                if count := min(places, self.left[index]):
                    taken[each.node][index] += count
                    self.set_aside(index, ABSORBED, count)
                    places -= count
        return taken

    def _rest_of(self, room: Room, counts: Counter[int]) -> list[Room]:
        size = room.size
        for index, count in counts.items():
            size = size.less(self.matches[index].size, count)
        is_full = room.is_static or any(self.matches[index].fills_slot for index in counts)
        return [] if is_full else [replace(room, size=size, reserved=())]
