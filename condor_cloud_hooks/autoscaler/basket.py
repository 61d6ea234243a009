"""One pass's launches, kept within the limits and the money. Pure."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..ledger.autoscaler_rows import Purpose
from ..ledger.funds import ROUNDING
from ..planner import planner
from ..planner.model import NO_ROOM, Demand, Launch, Limits, Plan
from . import funding, sizing
from .catalog import Catalog
from .funding import BOOT_S, FINISH_S, Purchase, Purse
from .snapshot import Match, PlannedLaunch, WaitingJobs

LIMITS_REACHED = INSTANCES_REACHED, _, HOURLY_COST_REACHED = tuple(f"{name} is reached" for name in planner.LIMIT_NAMES)


class Basket:
    """Jobs go by their index."""

    def __init__(self, catalog: Catalog, jobs: Sequence[WaitingJobs], limits: Limits, purse: Purse) -> None:
        self._catalog, self._jobs, self._purse = catalog, jobs, purse
        self._types: Mapping[int, frozenset[str]] = {}
        # What is still free of them.
        self.limits = limits
        self.launches: list[PlannedLaunch] = []
        # Of the jobs that may wait, as a Demand has it. Without it, nodes are chosen by their cheapest hour.
        self.straggling: Mapping[int, float] = {}
        # How many jobs get no node, by the reason.
        self.unplaced: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def copy(self) -> "Basket":
        other = Basket(self._catalog, self._jobs, self.limits, self._purse)
        other.launches, other.straggling = list(self.launches), self.straggling
        return other

    def match(self, index: int) -> Match:
        found = self._jobs[index].match
        assert isinstance(found, Match)
        return found

    def launch_for(self, index: int, types: frozenset[str], count: int = 1, nodes: int = 1) -> Launch | None:
        """Up to so many of the cheapest nodes that hold one such job, for up to `count` of them."""
        match = self.match(index)
        if not (cheapest := self._catalog.cheapest(match.packed_size, self.allowed(index, types))):
            return None
        each = 1 if match.fills_slot else min(count, match.packed_size.copies_in(cheapest[0].size))
        return self._with_least_disk(
            Launch(cheapest[0], min(nodes, count // each), {index: each}, each * match.size.disk_mib)
        )

    def largest_for(self, index: int, types: frozenset[str], count: int, limits: Limits) -> Launch | None:
        """The one node within these limits that holds the most of so many jobs, and the cheapest such."""
        match, catalog = self.match(index), self._catalog
        copies = catalog.copies(match.packed_size, self.allowed(index, types))
        within = (catalog.prices <= limits.hourly_cost) & (catalog.real_cpus <= limits.cpus)
        jobs = copies.clip(max=1 if match.fills_slot else count) * within
        best, each = catalog.candidates[int(jobs.argmax())], int(jobs.max())
        return self._with_least_disk(Launch(best, 1, {index: each}, each * match.size.disk_mib)) if each else None

    def allowed(self, index: int, types: frozenset[str]) -> frozenset[str]:
        """GPU types are for GPU jobs."""
        return types if self.match(index).size.gpus else self._catalog.without_gpus(types)

    def obstacle(self, launches: Sequence[Launch], limits: Limits | None = None) -> str:
        """Why these cannot all be added. Empty if they can."""
        purchases = [self._purchase(launch) for launch in launches]
        return _over(limits or self.limits, launches, purchases) or self._money_obstacle(purchases)

    def has_in_hand(self, seconds: float) -> bool:
        return self._purse.has_in_hand([each.purchase for each in self.launches], seconds)

    def add(self, launch: Launch, purpose: Purpose = Purpose.WORK) -> None:
        self.launches.append(PlannedLaunch(launch, self._purchase(launch), self._lease_s(launch), purpose))
        self.hold_room_for(launch)

    def hold_room_for(self, launch: Launch) -> None:
        self.limits = self.limits.less(launch.count, launch.count * launch.candidate.cpus, self.price(launch))

    def price(self, launch: Launch) -> float:
        return self._purchase(launch).price

    def fill(self, wanted: Mapping[int, tuple[int, frozenset[str]]]) -> None:
        """Add the cheapest nodes for so many of each job, on those types, as far as the limits and the money go."""
        self._types = {index: types for index, (_, types) in wanted.items()}
        counts = {}
        for index, (count, types) in wanted.items():
            alone = self.launch_for(index, types)
            if obstacle := self.obstacle([alone]) if alone else "no type on offer fits them":
                self.unplaced[index][obstacle] += count
            elif count:
                counts[index] = count
        plan = self._plan(counts)
        if obstacle := self._money_obstacle([self._purchase(launch) for launch in plan.launches]):
            taken, obstacle = self._cut_down(counts, obstacle)
            for index, count in counts.items():
                self.unplaced[index][obstacle] += count - taken.get(index, 0)
            plan = self._plan(taken)
        for launch in plan.launches:
            self.add(launch)
        for index, (count, reason) in plan.unplaced.items():
            self.unplaced[index][reason] += count
        if not (self.launches or self._purse.nodes):
            self._try_a_guess(wanted)

    def _cut_down(self, counts: Mapping[int, int], obstacle: str) -> tuple[dict[int, int], str]:
        """The shortest jobs come first, as the money finishes most of those. Also return what stops the next one."""
        obstacles = [obstacle]

        def is_affordable(some: Mapping[int, int]) -> bool:
            found = self._money_obstacle([self._purchase(launch) for launch in self._plan(some).launches])
            obstacles.extend(filter(None, [found]))
            return not found

        shortest_first = sorted(counts, key=lambda index: (self._needed_for_s(index), self.match(index).size))
        return funding.most_affordable({index: counts[index] for index in shortest_first}, is_affordable), obstacles[-1]

    def _try_a_guess(self, wanted: Mapping[int, tuple[int, frozenset[str]]]) -> None:
        for index in sorted(wanted, key=self._needed_for_s):
            count, types = wanted[index]
            if (launch := self.launch_for(index, types, max(1, count))) and count and self.is_worth_a_try(launch):
                self.add(launch)
                self.unplaced[index] = Counter(
                    {reason: n - launch.jobs[index] for reason, n in self.unplaced[index].items()}
                )
                return

    def is_worth_a_try(self, launch: Launch) -> bool:
        """A guess must not keep a small budget from running anything. One node's jobs then show how long they take."""
        if self.launches or self._purse.nodes or not all(self._jobs[index].expected.is_guess for index in launch.jobs):
            return False
        trial = self._purchase(launch)._replace(needed_for_s=self._lease_s(launch))
        return not (_over(self.limits, [launch], [trial]) or self._money_obstacle([trial]))

    def _plan(self, counts: Mapping[int, int]) -> Plan:
        """Jobs without GPUs may fill a GPU node's spare room, but none is bought or made larger for them."""
        has_gpu_jobs = any(count and self.match(index).size.gpus for index, count in counts.items())
        if self.straggling or not has_gpu_jobs:  # A rider could outlast the GPU jobs.
            return self._pack(counts, shares_gpu_nodes=False)
        plan = self._pack(counts, shares_gpu_nodes=True)
        on_gpu_types = (launch for launch in plan.launches if launch.candidate.type in self._catalog.gpu_types)
        return plan if all(map(self._is_for_its_gpu_jobs, on_gpu_types)) else self._pack(counts, shares_gpu_nodes=False)

    def _is_for_its_gpu_jobs(self, launch: Launch) -> bool:
        """Whether they alone would have been given as dear a node."""
        together, types = NO_ROOM, self._catalog.gpu_types
        for index, count in launch.jobs.items():
            if self.match(index).size.gpus:
                together, types = together.less(self.match(index).packed_size, -count), types & self._types[index]
        cheapest = self._catalog.cheapest(together, types) if together.gpus else None
        return bool(cheapest and launch.candidate.price <= cheapest[0].price)

    def _pack(self, counts: Mapping[int, int], shares_gpu_nodes: bool) -> Plan:
        indexes = [index for index, count in counts.items() if count]
        demands = [self._demand(index, counts[index], shares_gpu_nodes) for index in indexes]
        if not demands:
            return Plan([], {})
        plan = self._choose_nodes(demands)
        unplaced = {indexes[at]: found for at, found in plan.unplaced.items()}
        launches, limits = [], self.limits
        for packed in plan.launches:  # The planner's prices lack the jobs' disks.
            one = replace(packed, count=1, jobs={indexes[at]: count for at, count in packed.jobs.items()})
            one = self._with_least_disk(
                replace(one, disk_mib=sum(n * self.match(x).size.disk_mib for x, n in one.jobs.items()))
            )
            price = self.price(one)
            count = int(min(packed.count, (limits.hourly_cost + ROUNDING) / price if price else packed.count))
            limits = limits.less(0, 0, count * price)
            launches += [replace(one, count=count)] * (count > 0)
            for index, each in one.jobs.items() if count < packed.count else ():
                unplaced[index] = unplaced.get(index, (0, ""))[0] + each * (packed.count - count), HOURLY_COST_REACHED
        if (
            not launches
            and (alone := self.launch_for(indexes[0], self._types[indexes[0]]))
            and not self.obstacle([alone])
        ):
            return Plan([alone], unplaced | {indexes[0]: (counts[indexes[0]] - 1, HOURLY_COST_REACHED)})
        return Plan(launches, unplaced)

    def _choose_nodes(self, demands: Sequence[Demand]) -> Plan:
        """Under a limit on instances that binds, it is the most work at once that counts."""
        if self.straggling:
            plan = sizing.plan(demands, self._catalog, self.limits)
            if all(reason != INSTANCES_REACHED for _, reason in plan.unplaced.values()):
                return plan
        return self._catalog.pack(tuple(demands), self.limits)

    def _demand(self, index: int, count: int, shares_gpu_nodes: bool) -> Demand:
        match, types = self.match(index), self._types[index]
        if match.fills_slot and (alone := self.launch_for(index, types)):  # It gets a node to itself.
            return Demand(alone.candidate.size._replace(disk_mib=match.size.disk_mib), count, (alone.candidate.type,))
        types = types if shares_gpu_nodes else self.allowed(index, types)
        return Demand(match.packed_size, count, types, straggling=self.straggling.get(index, 0))

    def _with_least_disk(self, launch: Launch) -> Launch:
        return replace(
            launch, disk_mib=launch.disk_mib + max(self.match(index).least_disk_mib for index in launch.jobs)
        )

    def _money_obstacle(self, purchases: Sequence[Purchase]) -> str:
        return self._purse.obstacle([*(each.purchase for each in self.launches), *purchases]) if purchases else ""

    def _purchase(self, launch: Launch) -> Purchase:
        """Price it with the disk that it would really get."""
        offer, longest = self._catalog.offer_for(launch), max(launch.jobs, key=self._needed_for_s)
        prices = (launch.count * (offer.price or 0), launch.count * (offer.highest_price or 0))
        return Purchase(*prices, self._needed_for_s(longest), self._jobs[longest].owner)

    def _lease_s(self, launch: Launch) -> float:
        return max(self._purse.usual_lease_s, *(self._jobs[index].shortest_lease_s for index in launch.jobs))

    def _needed_for_s(self, index: int) -> float:
        jobs = self._jobs[index]
        return max(self._purse.usual_lease_s, jobs.shortest_lease_s, BOOT_S + jobs.expected.seconds + FINISH_S)


def _over(limits: Limits, launches: Sequence[Launch], purchases: Sequence[Purchase]) -> str:
    left = limits.less(
        sum(each.count for each in launches),
        sum(each.count * each.candidate.cpus for each in launches),
        sum(each.price for each in purchases),
    )
    amounts = (left.instances, left.cpus, left.hourly_cost + ROUNDING)
    return next((reason for reason, amount in zip(LIMITS_REACHED, amounts, strict=True) if amount < 0), "")
