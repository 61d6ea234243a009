"""Makes of the model the snapshot that the autoscaler's observers would make of a real pool."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Mapping

from ..annex import BOOT_LIMIT_S, NEVER, SWEEP_LAG_S
from ..autoscaler import funding
from ..autoscaler.catalog import Catalog
from ..autoscaler.snapshot import Match, Mismatch, Prospects, Rules, Snapshot, WaitingJobs
from ..ledger import run_times
from ..ledger.autoscaler_rows import AutoscalerMemory
from ..ledger.budget import Budget, Span
from ..ledger.funds import Funds
from ..ledger.run_times import LEARNT_FROM, PastRuns, RunTime
from ..planner import demand, planner
from ..planner.model import Room, Size
from ..pool.jobs import Likeness
from .machine import Machine, Stay
from .matchmaking import Matchmaker, Waiting
from .trace import Needs

# Only a budget goes by it.
_UNASKED = run_times.expected(None, 0)


class ModelObserver:
    def __init__(self, catalog: Catalog, rules: Rules, budget: Budget, matchmaker: Matchmaker) -> None:
        self._catalog, self._rules, self._budget, self._matchmaker = catalog, rules, budget, matchmaker
        self.has_budget = budget.dollars < NEVER
        self._finished: defaultdict[Likeness, deque[tuple[float, float]]] = defaultdict(
            lambda: deque(maxlen=LEARNT_FROM)
        )
        self._past: defaultdict[Likeness, PastRuns] = defaultdict(PastRuns)
        # What ended nodes have cost, by the budget's period.
        self._spent: defaultdict[Span, float] = defaultdict(float)
        # The owners that each node has served which has ended since the last snapshot.
        self._ended: dict[str, set[str]] = {}
        self.match = functools.cache(self._match)
        self._of_arch = functools.cache(lambda archs: frozenset(x.type for x in catalog.candidates if x.arch in archs))
        self._fitting = functools.cache(self._types_that_fit)

    def note_finished(self, run: Stay) -> bool:
        """Return whether it is the first of its likeness."""
        runs = self._finished[run.job.needs.likeness]
        runs.append((run.started_at, run.job.runtime_s))
        self._past[run.job.needs.likeness] = PastRuns.of(runs)
        return len(runs) == 1

    def note_ended(self, machine: Machine, billed_until: float) -> None:
        self._ended[machine.instance.id] = machine.owners
        at = machine.instance.launched_at
        while at < billed_until:
            span = self._budget.period.span_at(at)
            self._spent[span] += (machine.offer.price or 0) * span.overlap_s(at, billed_until) / 3600
            at = span.end

    def look(self, machines: Mapping[str, Machine], memory: AutoscalerMemory, now: float) -> Snapshot:
        queued = [(needs, jobs) for own in self._matchmaker.queue.values() for needs, jobs in own.items()]
        groups = [(needs, each) for needs, jobs in queued for each in self._waiting_jobs(needs, jobs, now)]
        nodes = [each.as_seen() for each in machines.values() if groups or each.needs_a_look(now)]

        def suits(id: str, index: int) -> bool:
            needs = groups[index][0]
            return machines[id].has_time_for(needs, now) and bool(needs.size.copies_in(machines[id].size))

        with_room = (node for node in nodes if machines[node.id].free.cpus and not node.draining) if groups else ()
        rooms = [
            Room(
                node.id,
                machines[node.id].free,
                functools.partial(suits, node.id),
                node.awaited,
                too_small=node.too_small,
            )
            for node in with_room
        ]
        prospects = Prospects(
            [jobs for _, jobs in groups],
            self._catalog,
            rooms,
            suits,
            funds=self.funds(machines, now),
            needs=self.needs(machines, now) if self.has_budget else (),
            past=self._past.__getitem__,
        )
        ended, self._ended = self._ended, {}
        return Snapshot(self._rules, memory, nodes, ended, prospects=prospects, has_budget=self.has_budget)

    def funds(self, machines: Mapping[str, Machine], now: float) -> Funds:
        if not self.has_budget:
            return Funds({})
        spans = self._budget.period.spans_to_check(now)
        funds = Funds({span: self._budget.dollars - self._spent[span] for span in spans})
        for each in machines.values():
            funds.take(each.offer.highest_price or 0, each.instance.launched_at, each.instance.lease_end + SWEEP_LAG_S)
        return funds

    def needs(self, machines: Mapping[str, Machine], now: float) -> list[funding.NodeNeed]:
        found = []
        for id, each in machines.items():
            need = funding.NodeNeed(id, each.offer.highest_price or 0, each.instance.lease_end, owner=each.bought.owner)
            if each.runs:
                jobs = ((run.started_at, run.job.needs) for run in each.runs)
                need = funding.need_for(need, [(at, self._expected(x, now - at), x.likeness.owner) for at, x in jobs])
            elif not each.owners and now < each.instance.launched_at + BOOT_LIMIT_S:
                need = need._replace(needed_until=each.instance.launched_at + each.bought.needed_for_s)
            found.append(need)
        return found

    def _match(self, needs: Needs) -> Match | Mismatch:
        if demand.lease_for(needs.max_runtime_s) > self._rules.longest_run_s(self.has_budget):
            return Mismatch(demand.RUNTIME_TOO_LONG)
        return self._fitting(needs.size, needs.archs)

    def _types_that_fit(self, size: Size, archs: tuple[str, ...]) -> Match | Mismatch:
        types = self._of_arch(archs) if size.gpus else self._catalog.without_gpus(self._of_arch(archs))
        of_types = [each.type in types for each in self._catalog.candidates]
        fitting = frozenset(name for name in types if size.copies_in(self._catalog.by_type[name].size))
        if not fitting:
            return Mismatch(planner.why_nothing_fits(self._catalog.has_enough(size)[of_types]))
        return Match(size, size, fitting)

    def _expected(self, needs: Needs, age_s: float = 0) -> RunTime:
        longest_s = max(self._past[needs.likeness].lengths_s, default=None)
        return run_times.expected(longest_s, needs.max_runtime_s, age_s)

    def _waiting_jobs(self, needs: Needs, jobs: deque[Waiting], now: float) -> list[WaitingJobs]:
        """As in a real queue, only the last --max-wait tells when each job came, and young jobs are a group apart."""
        young_after = now - self._rules.burst_after_s
        recent = itertools.takewhile(lambda job: job.since > young_after - self._rules.max_wait_s, reversed(jobs))
        times = [job.since for job in recent]
        by_age = {False: [(0.0, len(jobs) - len(times))]} if len(jobs) > len(times) else {}
        for since, alike in itertools.groupby(reversed(times)):
            by_age.setdefault(since > young_after, []).append((since, len(list(alike))))
        owner = needs.likeness.owner
        return [
            WaitingJobs(
                f"{owner} {needs.size[:]} {needs.max_runtime_s} {needs.archs}",
                owner,
                sum(count for _, count in own),
                self.match(needs),
                self._expected(needs) if self.has_budget else _UNASKED,
                needs.max_runtime_s,
                young=young,
                likeness=needs.likeness,
                workflow=needs.workflow,
                arrivals=own,
            )
            for young, own in by_age.items()
        ]
