"""Plays a trace out, event by event."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import price_tags
from ..annex import DEFAULT_IDLE_TIMEOUT_S, NEVER, State, Stop, Tag, format_time
from ..autoscaler import funding, predictions, release, renewal, workflows
from ..autoscaler.catalog import Catalog
from ..autoscaler.decide import decide
from ..autoscaler.snapshot import ABSORBED, FOLLOWING, LAUNCHING, Actions, Mismatch, PlannedLaunch, Rules, Snapshot
from ..clouds.instance import Instance, InstanceState
from ..ledger.autoscaler_rows import AutoscalerMemory
from ..ledger.budget import Budget
from ..node.policy import PowerOff
from ..planner import demand
from .machine import Machine, Stay
from .matchmaking import DAGMAN_HOLD_CLAIM_TIME_S, Matchmaker
from .observer import ModelObserver
from .trace import Trace, TraceJob

# What the real system takes: for the autoscaler to act on news, for a node to read a tag, and for it to power off.
NOTICE_S, TAG_S, POWER_OFF_S = 2, 2, 2
# The negotiator trigger has a cycle match a new node this soon, and no sooner after the last cycle.
TRIGGERED_CYCLE_S, NEW_FOR_S = 2, 60
# A real autoscaler makes a pass each second. Here one is made on news, and else after this share of --max-wait.
PASS_SHARE = 0.1
# While nothing can be bought, a pass has little to do but renew leases.
QUIET_PASS_S = 600
# A budget's longest period. Jobs that have had no node for so long will get none.
GIVEN_UP_AFTER_S = 32 * 86400
_IN_HAND = frozenset({ABSORBED, LAUNCHING, FOLLOWING})


@dataclass(frozen=True)
class Scenario:
    catalog: Catalog
    rules: Rules
    boot_s: float
    # The shortest time between two negotiation cycles.
    cycle_s: float
    minimum_billed_s: float
    idle_s: float = DEFAULT_IDLE_TIMEOUT_S
    budget: Budget = Budget(NEVER)  # noqa: RUF009


class Playback(NamedTuple):
    """Times are Unix times."""

    machines: list[Machine]
    runs: list[Stay]
    submitted_at: dict[int | str, float]
    # How many jobs did not finish, by the reason.
    unfinished: Counter[str]


class Simulation:
    def __init__(self, trace: Trace, scenario: Scenario) -> None:
        self._trace, self._scenario, self._now = trace, scenario, trace.start
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._numbers = itertools.count()
        self._matchmaker = Matchmaker(self._job_starts)
        self._observer = ModelObserver(scenario.catalog, scenario.rules, scenario.budget, self._matchmaker)
        self._memory, self._alive = AutoscalerMemory(), dict[str, Machine]()
        self._result = Playback([], [], {}, Counter())
        self._children: defaultdict[int | str, list[TraceJob]] = defaultdict(list)
        self._parents_left = {job.id: len(job.parents) for job in trace.jobs}
        self._evictions: Counter[int | str] = Counter()
        # When each recurring task is next due, and when it was last done.
        self._due_at: dict[object, float] = {}
        self._cycle_at = self._pass_at = self._last_alive_at = self._renewal_at = self._joined_at = -NEVER
        self._why: Counter[str] = Counter()

    def run(self) -> Playback:
        for job in self._trace.jobs:
            for parent in job.parents:
                self._children[parent].append(job)
            if not job.parents:
                self._at(self._trace.start + job.submit_s, self._submit, job)
        while self._events:
            self._now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        if self._matchmaker.queue:
            self._result.unfinished.update(self._why)
        if orphans := len(self._trace.jobs) - len(self._result.submitted_at):
            self._result.unfinished["a parent of theirs did not finish"] = orphans
        return self._result

    def _at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (max(time, self._now), next(self._numbers), action, arguments))

    def _by(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        """Do it at that time, unless it is due sooner."""
        if (time := max(time, self._now)) < self._due_at.get((action, arguments), NEVER):
            self._due_at[action, arguments] = time
            self._at(time, self._if_still_due, action, arguments)

    def _if_still_due(self, action: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        if self._due_at.get((action, arguments)) == self._now:
            del self._due_at[action, arguments]
            action(*arguments)

    def _submit(self, job: TraceJob) -> None:
        self._result.submitted_at.setdefault(job.id, self._now)
        if isinstance(match := self._observer.match(job.needs), Mismatch):
            self._result.unfinished[match.reason] += 1
            return
        self._matchmaker.submit(job, self._now)
        self._last_alive_at = self._now
        self._reschedule()
        self._tell_autoscaler(is_news=bool(job.needs.workflow) or not self._alive)

    def _reschedule(self, for_new_node: bool = False) -> None:
        if self._matchmaker.queue:
            pause_s = min(self._scenario.cycle_s, TRIGGERED_CYCLE_S if for_new_node else NEVER)
            self._by(self._cycle_at + pause_s, self._negotiate)

    def _negotiate(self) -> None:
        self._cycle_at = self._now
        if self._matchmaker.negotiate(self._alive.values(), self._now) and self._now < self._joined_at + NEW_FOR_S:
            self._reschedule(for_new_node=True)  # Its reservation may have moved on to the next size.

    def _job_starts(self, run: Stay) -> None:
        self._result.runs.append(run)
        self._at(self._now + run.job.runtime_s, self._job_ends, run)

    def _job_ends(self, run: Stay) -> None:
        if run.ended_at < NEVER:  # It was evicted.
            return
        run.ended_at, run.completed = self._now, True
        run.machine.finish(run)
        if workflow := run.job.needs.workflow:
            workflows.note_active(self._memory, workflow, self._now)  # As the passes that are left out would have.
        if self._observer.note_finished(run) and self._matchmaker.queue:
            self._tell_autoscaler(is_news=True)
        if not self._matchmaker.reuse_claim(run, self._now):
            self._matchmaker.hold_claim(run)
            self._at(self._now + DAGMAN_HOLD_CLAIM_TIME_S * (run.job.id in self._children), self._release_claim, run)
            if not run.machine.runs:
                self._falls_idle(run.machine)
        for child in self._children.get(run.job.id, ()):
            self._parents_left[child.id] -= 1
            if not self._parents_left[child.id]:
                self._at(max(self._trace.start + child.submit_s, self._now + child.lag_s), self._submit, child)

    def _release_claim(self, last: Stay) -> None:
        if self._matchmaker.release_claim(last):
            self._reschedule()
            if self._scenario.rules.releases and last.ended_at < self._now:
                self._tell_if_still_idle(last.machine)

    def _falls_idle(self, machine: Machine) -> None:
        is_leaving = machine.decision.power_off is not PowerOff.NO
        self._by(self._now if is_leaving else machine.idle_timeout_at, self._watch, machine)
        if self._scenario.rules.releases and not is_leaving:
            self._at(self._now + self._scenario.boot_s * release.KEPT, self._tell_if_still_idle, machine)

    def _tell_if_still_idle(self, machine: Machine) -> None:
        if machine.free == machine.size and machine.ended_at == NEVER:
            self._by(self._pass_at + max(NOTICE_S, release.KEPT * self._scenario.boot_s / 2), self._pass)

    def _join(self, machine: Machine) -> None:
        machine.has_joined, self._joined_at = True, self._now
        self._at(self._now + TRIGGERED_CYCLE_S, self._reschedule, True)
        self._watch(machine)
        self._falls_idle(machine)

    def _watch(self, machine: Machine) -> None:
        if machine.ended_at < NEVER or not machine.has_joined:
            return
        machine.watch(self._now)
        if machine.decision.state is State.EVICTING:
            for run in list(machine.runs):
                self._evict(run)
        if machine.decision.power_off is PowerOff.NO or machine.runs:
            self._by(machine.next_watch(self._now), self._watch, machine)
            return
        machine.ended_at = self._now + POWER_OFF_S
        self._at(machine.ended_at, self._power_off, machine)

    def _power_off(self, machine: Machine) -> None:
        del self._alive[machine.instance.id]
        billed_until = max(machine.ended_at, machine.instance.launched_at + self._scenario.minimum_billed_s)
        self._observer.note_ended(machine, billed_until)
        if self._why.keys() - _IN_HAND:  # It may have taken up a limit.
            self._tell_autoscaler(is_news=True)

    def _evict(self, run: Stay) -> None:
        run.ended_at = self._now
        run.machine.finish(run)
        self._matchmaker.hold_claim(run)
        self._matchmaker.release_claim(run)
        self._evictions[run.job.id] += 1
        if self._evictions[run.job.id] < demand.MAX_STARTS:
            self._submit(run.job)
        else:
            self._result.unfinished[f"they outlived their node's lease {demand.MAX_STARTS} times"] += 1

    def _tell_autoscaler(self, is_news: bool) -> None:
        pause_s = max(NOTICE_S, PASS_SHARE * self._scenario.rules.max_wait_s * (0.1 if is_news else 1))
        self._by(max(self._now + NOTICE_S, self._pass_at + pause_s), self._pass)

    def _pass(self) -> None:
        now = self._pass_at = self._now
        snapshot = self._observer.look(self._alive, self._memory, now)
        actions = decide(snapshot, now)
        self._memory, self._why = actions.memory, sum(actions.why, Counter())
        self._look_after_nodes(snapshot, actions)
        for planned in actions.launches:
            assert snapshot.prospects
            ids = [self._launch(planned) for _ in range(planned.launch.count)]
            predictions.record(self._memory, planned, snapshot.prospects.jobs, ids, "simulated", now)
        young = (jobs.arrivals[0][0] for jobs in snapshot.prospects.jobs if jobs.young) if snapshot.prospects else ()
        of_age_at = min(young, default=NEVER) + self._scenario.rules.burst_after_s + NOTICE_S
        self._by(min(max(actions.due_at, now + 1), of_age_at, self._next_pass_at()), self._pass)

    def _next_pass_at(self) -> float:
        """Unless there is news first."""
        now, scenario = self._now, self._scenario
        if self._alive:
            self._last_alive_at = now
            if self._why.keys() & _IN_HAND or (self._why and self._memory.brakes):
                return now + max(PASS_SHARE * scenario.rules.max_wait_s, scenario.boot_s / 3, NOTICE_S)
            if self._renewal_at <= now:
                first_end = min(each.as_seen().lease_end for each in self._alive.values())
                self._renewal_at = max(first_end - renewal.AHEAD_S, now + QUIET_PASS_S)
            return min(self._renewal_at, now + QUIET_PASS_S if self._why else NEVER)
        stuck_s = now - self._last_alive_at
        return now + min(max(NOTICE_S, stuck_s / 8), 3600) if self._why and stuck_s < GIVEN_UP_AFTER_S else NEVER

    def _look_after_nodes(self, snapshot: Snapshot, actions: Actions) -> None:
        granted: dict[str, float] = dict(actions.renew)
        if granted and snapshot.prospects and snapshot.has_budget:
            granted = funding.grant_renewals(snapshot.prospects.funds, snapshot.prospects.needs, actions.renew)
        granted, short = renewal.as_granted(snapshot.nodes, actions.renew, granted) if granted else ({}, {})
        for tag, values in (
            (Tag.LEASE_EXPIRES, {id: format_time(end) for id, end in granted.items()}),
            (Tag.STOP, dict.fromkeys(actions.drain | short, Stop.DRAIN)),
            (Tag.RESERVATION, actions.unreserve),
        ):
            for id, value in values.items():
                self._alive[id].set_tag(tag, value)
                self._by(self._now + TAG_S, self._watch, self._alive[id])
        if actions.unreserve:
            self._at(self._now + TAG_S, self._reschedule)

    def _launch(self, planned: PlannedLaunch) -> str:
        catalog, candidate, now = self._scenario.catalog, planned.launch.candidate, self._now
        offer, idle_s = catalog.offer_for(planned.launch), self._scenario.idle_s
        tags = {
            **planned.tags,
            **price_tags.write(price_tags.TaggedPrices(offer.price, offer.highest_price, offer.extras_price), {}),
            Tag.LEASE_EXPIRES: format_time(now + planned.lease_s),
            Tag.LEASE_LIMIT: format_time(now + planned.life_s),
            Tag.IDLE_TIMEOUT: "never" if idle_s == NEVER else f"{idle_s:.0f}",
            Tag.DISK: str(offer.disk_gib),
        }
        id = f"node-{len(self._result.machines) + 1}"
        instance = Instance(
            id=id, type=candidate.type, state=InstanceState.RUNNING, cpus=candidate.cpus, launched_at=now, tags=tags
        )
        size = candidate.size._replace(disk_mib=catalog.disk_for_jobs_mib(instance))
        machine = self._alive[id] = Machine(instance, offer, planned.purchase, size, now + self._scenario.boot_s)
        self._result.machines.append(machine)
        self._renewal_at = min(self._renewal_at, now + max(planned.lease_s - renewal.AHEAD_S, self._scenario.boot_s))
        self._at(machine.joins_at, self._join, machine)
        return id
