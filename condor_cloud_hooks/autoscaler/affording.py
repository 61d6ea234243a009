"""Planning within the money: the planner's answer for as many of the waiting jobs as can be run to their end."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ledger.allowances import Allowances, IdleJobs, price_per_cpu
from ..ledger.ledger import Ledger
from ..ledger.run_times import RunTimes
from ..planner import demand, planner
from ..planner.demand import Waiting
from ..planner.model import Candidate, Launch, Limits, Plan
from . import funding
from .funding import BOOT_S, FINISH_S, Purchase, Purse
from .purchasing import Purchaser

# The accountant judges by the node's real price, and no node should be bought for a job that it then holds back.
PRICE_MARGIN = 1.1


class FundedPlan(NamedTuple):
    launches: list[tuple[Launch, Purchase]]
    # How many jobs get no node, by the reason.
    waiting: Counter[str]


class Affording:
    """`counts` holds how many jobs of each demand lack room, by its index."""

    def __init__(self, purchaser: Purchaser, waiting: Waiting, limits: Limits, purse: Purse, times: RunTimes) -> None:
        self._purchaser, self._waiting, self._limits, self._purse = purchaser, waiting, limits, purse
        self._candidates = _cheapest_first(purchaser)
        self._jobs = [IdleJobs.of(group.ad, 0, 0, times) for group in waiting.groups]

    def plan(self, left: Sequence[int]) -> FundedPlan:
        why: Counter[str] = Counter()
        counts = dict(enumerate(left))
        plan = self._plan(counts)
        if obstacle := self._obstacle(plan):
            unfit = {
                index: found
                for index, found in plan.unplaced.items()
                if not _launch_for_one(self._waiting, index, self._candidates)
            }
            for count, reason in unfit.values():
                why[reason] += count
            return self._cut_down({index: n for index, n in counts.items() if n and index not in unfit}, obstacle, why)
        return self._funded(plan, why)

    def _cut_down(self, counts: Mapping[int, int], obstacle: str, why: Counter[str]) -> FundedPlan:
        """The shortest jobs come first, as the money finishes most of those."""
        shortest_first = sorted(
            counts, key=lambda index: (self._needed_for_s(index), self._alone(index).candidate.price)
        )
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

    def _alone(self, index: int) -> Launch:
        launch = _launch_for_one(self._waiting, index, self._candidates)
        assert launch, "jobs that fit no machine are set aside first"
        return launch


def within_allowances(waiting: Waiting, ledger: Ledger, annex: str, purchaser: Purchaser, now: float) -> Waiting:
    """Leave out the jobs that their owner's or group's budget would not let start."""
    allowances = Allowances(ledger, annex, now)
    if not allowances.budgets:
        return waiting
    candidates, times, idle = _cheapest_first(purchaser), RunTimes(ledger.db), []
    per_cpu_now = price_per_cpu(ledger.open_leases(annex))
    for index, (group, wanted) in enumerate(zip(waiting.groups, waiting.demands, strict=True)):
        launch = _launch_for_one(waiting, index, candidates)
        per_cpu = (purchaser.offer_for(launch).price or 0) / launch.candidate.size.cpus if launch else 0
        price = PRICE_MARGIN * max(per_cpu, per_cpu_now) * wanted.size.cpus if launch else 0
        idle.append(IdleJobs.of(group.ad, wanted.count, price, times))
    allowed = Waiting(excluded=waiting.excluded.copy())
    for group, wanted, (count, tightest) in zip(waiting.groups, waiting.demands, allowances.admit(idle), strict=True):
        if tightest:
            reason = f"the budget of the {tightest.budget.scope} {tightest.budget.holder} is reached"
            allowed.excluded[reason] += wanted.count - count
        if count:
            allowed.groups.append(group)
            allowed.demands.append(replace(wanted, count=count))
    return allowed


def _cheapest_first(purchaser: Purchaser) -> list[Candidate]:
    return sorted(purchaser.available(), key=lambda candidate: candidate.price)


def _launch_for_one(waiting: Waiting, index: int, cheapest_first: Sequence[Candidate]) -> Launch | None:
    wanted = waiting.demands[index]
    for candidate in cheapest_first:
        if (wanted.types is None or candidate.type in wanted.types) and wanted.size.copies_in(candidate.size):
            return Launch(candidate, 1, {index: 1}, wanted.size.disk_mib)
    return None
