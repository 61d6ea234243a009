"""Planning within the money: the planner's answer for as many of the waiting jobs as can be run to their end."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ledger.allowances import Allowances, IdleJobs
from ..ledger.run_times import RunTimes
from ..planner import demand, planner
from ..planner.demand import Waiting
from ..planner.model import Candidate, Launch, Limits, Plan
from . import funding
from .funding import BOOT_S, FINISH_S, Purchase, Purse
from .purchasing import Purchaser


class FundedPlan(NamedTuple):
    launches: list[tuple[Launch, Purchase]]
    # How many jobs get no node, by the reason.
    waiting: Counter[str]


class Affording:
    """`counts` holds how many jobs of each demand lack room, by its index."""

    def __init__(self, purchaser: Purchaser, waiting: Waiting, limits: Limits, purse: Purse, times: RunTimes) -> None:
        self._purchaser, self._waiting, self._limits, self._purse = purchaser, waiting, limits, purse
        self._candidates = sorted(purchaser.available(), key=lambda candidate: candidate.price)
        self._jobs = [IdleJobs.of(group.ad, 0, 0, times) for group in waiting.groups]

    def plan(self, left: Sequence[int], allowances: Allowances) -> FundedPlan:
        why: Counter[str] = Counter()
        counts = self._within_allowances(left, allowances, why)
        plan = self._plan(counts)
        if obstacle := self._obstacle(plan):
            unfit = {index: found for index, found in plan.unplaced.items() if not self._cheapest(index)}
            for count, reason in unfit.values():
                why[reason] += count
            return self._cut_down({index: n for index, n in counts.items() if n and index not in unfit}, obstacle, why)
        return self._funded(plan, why)

    def _within_allowances(self, left: Sequence[int], allowances: Allowances, why: Counter[str]) -> dict[int, int]:
        if not allowances.budgets:
            return dict(enumerate(left))
        # Those that a free or booting node takes draw on the budgets too.
        demands = self._waiting.demands
        idle = [jobs._replace(amount=demands[i].count, price=self._price_each(i)) for i, jobs in enumerate(self._jobs)]
        counts = {}
        for index, (admitted, allowance) in enumerate(allowances.admit(idle)):
            refused = min(left[index], demands[index].count - admitted)
            counts[index] = left[index] - refused
            if allowance:
                why[f"the budget of the {allowance.budget.scope} {allowance.budget.holder} is reached"] += refused
        return counts

    def _cut_down(self, counts: Mapping[int, int], obstacle: str, why: Counter[str]) -> FundedPlan:
        """The shortest jobs come first, as the money finishes most of those."""
        shortest_first = sorted(counts, key=lambda index: (self._needed_for_s(index), self._price_each(index)))
        alone = {index: self._purse.obstacle([self._purchase(self._alone(index))]) for index in shortest_first}
        possible = {index: counts[index] for index in shortest_first if not alone[index]}
        obstacles = [obstacle]  # The last is what stops the next job.

        def is_affordable(some: Mapping[int, int]) -> bool:
            found = self._obstacle(self._plan(some))
            obstacles.extend(filter(None, [found]))
            return not found

        taken = funding.most_affordable(possible, is_affordable)
        if not (possible or self._purse.nodes):
            taken = self._one_trial_node(counts, shortest_first)
        for index, count in counts.items():
            why[alone[index] or obstacles[-1]] += count - taken.get(index, 0)
        return self._funded(self._plan(taken), why)

    def _one_trial_node(self, counts: Mapping[int, int], in_order: Sequence[int]) -> dict[int, int]:
        """A guess must not keep a small budget from running anything. One node's jobs then show how long they take."""
        for index in in_order:
            trial = self._purchase(launch := self._alone(index))._replace(needed_for_s=self._purse.usual_lease_s)
            if self._jobs[index].expected.is_guess and not self._purse.obstacle([trial]):
                size = self._waiting.demands[index].size
                for count in (min(counts[index], size.copies_in(launch.candidate.size)), 1):
                    launches = self._plan({index: count}).launches
                    trials = [self._purchase(each)._replace(needed_for_s=trial.needed_for_s) for each in launches]
                    if not self._purse.obstacle(trials):
                        return {index: count}
        return {}

    def _plan(self, counts: Mapping[int, int]) -> Plan:
        demands = [replace(each, count=counts.get(index, 0)) for index, each in enumerate(self._waiting.demands)]
        return planner.plan(demands, self._candidates, self._limits)

    def _funded(self, plan: Plan, why: Counter[str]) -> FundedPlan:
        for count, reason in plan.unplaced.values():
            why[reason] += count
        return FundedPlan([(launch, self._purchase(launch)) for launch in plan.launches], +why)

    def _obstacle(self, plan: Plan) -> str:
        return self._purse.obstacle([self._purchase(launch) for launch in plan.launches])

    def _purchase(self, launch: Launch) -> Purchase:
        """Price it with the disk that it would really get."""
        offer, longest = self._purchaser.offer_for(launch), max(launch.jobs, key=self._needed_for_s)
        prices = (launch.count * (offer.price or 0), launch.count * (offer.highest_price or 0))
        return Purchase(*prices, self._needed_for_s(longest), self._jobs[longest].owner)

    def _needed_for_s(self, index: int) -> float:
        lease_s = demand.lease_for([self._waiting.groups[index]], self._purse.usual_lease_s)
        return max(lease_s, BOOT_S + self._jobs[index].expected.seconds + FINISH_S)

    def _cheapest(self, index: int) -> Candidate | None:
        wanted = self._waiting.demands[index]
        matching = (each for each in self._candidates if wanted.types is None or each.type in wanted.types)
        return next((each for each in matching if wanted.size.copies_in(each.size)), None)

    def _alone(self, index: int) -> Launch:
        cheapest = self._cheapest(index)
        assert cheapest, "jobs that fit no machine are set aside first"
        return Launch(cheapest, 1, {index: 1}, self._waiting.demands[index].size.disk_mib)

    def _price_each(self, index: int) -> float:
        if not (cheapest := self._cheapest(index)):
            return 0
        price = self._purchaser.offer_for(self._alone(index)).price or 0
        return price * self._waiting.demands[index].size.cpus / cheapest.size.cpus
