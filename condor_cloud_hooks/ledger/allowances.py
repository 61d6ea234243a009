"""Owners' and groups' budgets: which running jobs have to leave, and how many more may start."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..pool.classads import number, text
from ..pool.jobs import accounting_group, group_and_parents
from . import runs
from .budget import DAY_S, EACH, Budget, Scope, Span, Standing
from .ledger import Ledger
from .rows import Lease, Run
from .run_times import RunTime, RunTimes

# A job is asked to leave while its budget still pays for this long, and is killed at the second mark.
VACATE_AHEAD_S, KILL_AHEAD_S = 90, 30
# Little is lost by sending a job back this soon.
JUST_STARTED_S = 60


class RunningJob(NamedTuple):
    run: Run
    expected: RunTime


class IdleJobs(NamedTuple):
    """Jobs that are alike, each at this price an hour."""

    owner: str
    acct_group: str
    amount: int
    price: float
    expected: RunTime

    @classmethod
    def of(cls, ad: Any, amount: int, price: float, times: RunTimes) -> "IdleJobs":
        owner = text(ad, "User")
        expected = times.of(owner, text(ad, "Cmd"), number(ad, "MaxRuntime", 0.0))
        return cls(owner, accounting_group(ad), amount, price, expected)


@dataclass
class Allowance:
    """One owner's or group's part of an annex."""

    # Its holder is a name, also where it comes from a budget for each.
    budget: Budget
    span: Span
    spent: float = 0
    running: list[RunningJob] = field(default_factory=list)

    def need(self, price: float, end: float, now: float) -> float:
        return price * (min(end, self.span.end) - now + VACATE_AHEAD_S) / 3600

    def held_back(self, now: float) -> float:
        return sum(self.need(run.price, run.started_at + expected.seconds, now) for run, expected in self.running)

    def standing(self, now: float) -> Standing:
        return Standing(self.budget, self.spent, min(self.held_back(now), max(0, self.budget.dollars - self.spent)))

    def to_vacate(self, now: float) -> tuple[list[Run], list[Run]]:
        """Choose the jobs to ask to leave, and those to kill. The oldest keep the money that they are known to need."""
        left, killed = self.budget.dollars - self.spent, []
        staying = sorted(self.running, key=lambda job: (job.run.started_at, job.run.job))
        price = sum(job.run.price for job in staying)
        while staying and left < price * KILL_AHEAD_S / 3600:
            killed.append(staying.pop().run)
            price -= killed[-1].price
        leaving, unfunded, guessed = [], [], 0.0
        for position, (run, expected) in enumerate(staying):
            need = self.need(run.price, run.started_at + expected.seconds, now)
            if position and now - run.started_at < JUST_STARTED_S and need > left - guessed:
                leaving.append(run)
            elif expected.is_guess or need > left:
                unfunded.append(run)
                guessed += need * expected.is_guess
            else:
                left -= need
        for run in unfunded:
            if (need := run.price * VACATE_AHEAD_S / 3600) <= left:
                left -= need
            else:
                leaving.append(run)
        return leaving, killed


class Allowances:
    """Those of one annex, each opened when it is first asked for."""

    def __init__(self, ledger: Ledger, annex: str, now: float) -> None:
        self._db, self._annex, self._now = ledger.db, annex, now
        self.budgets = [budget for budget in ledger.budgets(annex) if budget.scope is not Scope.ANNEX]
        self._opened: dict[Budget, Allowance] = {}
        self.of = functools.cache(self._allowances_of)
        times = RunTimes(ledger.db)
        with ledger.db.transaction(writes=False):
            for span in {budget.period.span_at(now) for budget in self.budgets}:
                for owner, group, dollars in self._ended_runs(span):
                    for allowance in self.of(owner, group):
                        allowance.spent += dollars * (allowance.span == span)
            for run in runs.open_runs(ledger.db, annex) if self.budgets else ():
                for allowance in self.of(run.owner, run.acct_group):
                    allowance.spent += run.price * allowance.span.overlap_s(run.charged_from, now) / 3600
                    allowance.running.append(RunningJob(run, times.of_run(run, now)))
        for budget in self.budgets:
            if budget.holder != EACH:
                self._open(budget)

    def all(self) -> list[Allowance]:
        return [self._opened[budget] for budget in sorted(self._opened, key=lambda each: (each.scope, each.holder))]

    def _allowances_of(self, owner: str, acct_group: str) -> list[Allowance]:
        """The allowances that a job draws on. A group's budget also covers the groups below it."""
        names = {
            Scope.OWNER: [owner, owner.partition("@")[0]],
            Scope.GROUP: group_and_parents(acct_group)[::-1],
        }
        found = []
        for scope, own in names.items():
            of_scope = {budget.holder: budget for budget in self.budgets if budget.scope is scope}
            named = [of_scope[name] for name in dict.fromkeys(own) if name and name in of_scope]
            if own and EACH in of_scope and not named:
                named = [of_scope[EACH]._replace(holder=own[0])]
            found += named
        return [self._open(budget) for budget in found]

    def admit(self, idle: Sequence[IdleJobs]) -> list[tuple[int, Allowance | None]]:
        """How many of each may start, shortest first, and the one that holds the others back."""
        now, answers = self._now, {}
        allowances = [self.of(jobs.owner, jobs.acct_group) for jobs in idle]
        free = {x.budget: x.budget.dollars - x.spent - x.held_back(now) for x in self._opened.values()}
        starting: Counter[Budget] = Counter()
        for index in sorted(range(len(idle)), key=lambda index: idle[index].expected.seconds):
            jobs = idle[index]
            needs = [(each, each.need(jobs.price, now + jobs.expected.seconds, now)) for each in allowances[index]]
            count, tightest = jobs.amount, None
            for allowance, need in needs:
                room = math.floor(max(0, free[allowance.budget]) / need) if need else jobs.amount
                # A guess must not keep a small budget from running anything.
                if jobs.expected.is_guess and not (allowance.running or starting[allowance.budget]):
                    room = max(room, free[allowance.budget] > 2 * jobs.price * VACATE_AHEAD_S / 3600)
                if room < count:
                    count, tightest = int(room), allowance
            for allowance, need in needs:
                free[allowance.budget] -= count * need
                starting[allowance.budget] += count
            answers[index] = (count, tightest)
        return [answers[index] for index in range(len(idle))]

    def _open(self, budget: Budget) -> Allowance:
        if budget not in self._opened:
            self._opened[budget] = Allowance(budget, budget.period.span_at(self._now))
        return self._opened[budget]

    def _ended_runs(self, span: Span) -> Iterable[tuple[str, str, float]]:
        sums = """SELECT owner, acct_group, total(dollars) FROM owner_charges
            WHERE annex = ? AND day >= ? AND day < ? GROUP BY owner, acct_group"""
        return self._db.query(sums, [self._annex, span.start / DAY_S, span.end / DAY_S])


def price_per_cpu(leases: Sequence[Lease]) -> float:
    """A job may start on any node, so the dearest counts."""
    return max(((lease.price or 0) / max(1, lease.cpus) for lease in leases), default=0)
