"""One pass of the autoscaler: take a snapshot, maintain the running nodes, plan, launch. It may die at any point."""

import contextlib
import fcntl
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ..annex import SWEEP_LAG_S, AnnexError, Tag, format_duration
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..condor import CondorError
from ..launcher import create
from ..ledger.ledger import Ledger, OverBudget
from ..ledger.ledger import folder as ledger_folder
from ..planner import planner
from ..planner.demand import Waiting
from ..planner.model import Limits, Plan
from ..pool.site import Site
from .maintenance import Maintenance
from .nodes import Node
from .purchasing import REFRESH_S, Purchaser
from .snapshot import Observer, Snapshot

LISTING_PERIOD_S = 10
# A job is still idle for a moment after it has claimed its slot, so a shortage counts only if it lasts this long.
SECOND_SNAPSHOT_S = 1
KEPT_DECISIONS = 20


@dataclass(frozen=True)
class Rules:
    limits: Limits
    budget: float | None = None
    total_cpus: float = math.inf
    burst_after_s: float = 0
    dry_run: bool = False
    resume: bool = False


class Autoscaler:
    def __init__(
        self, provider: Provider, site: Site, request: Request, rules: Rules, say: Callable[[str], None]
    ) -> None:
        self._provider, self._site, self._request, self._rules, self._print = provider, site, request, rules, say
        self._held = contextlib.ExitStack()
        self._ledger = Ledger.open(site, provider.region, site.user, request.name, scratch=rules.dry_run)
        if not self._held.enter_context(self._lock(f"{provider.region}-{request.name}", wait=False)):
            raise AnnexError(f"another autoscaler is running for the annex {request.name}: stop that one first")
        self._ledger.enrol(rules.budget)
        if rules.resume:
            self._ledger.note(halted="", useless=0, cooling={})
        self._maintenance = Maintenance(provider, self._ledger, self._say, rules.dry_run)
        self._platform = provider.cloud.platform
        self._others_cpus = 0
        self._said_waiting: dict[str, int] | None = None
        self._load_market()

    def run_pass(self) -> None:
        with self._lock("pass", wait=True):  # Autoscalers take turns, and so see each other's launches.
            if time.monotonic() > self._listed_at + LISTING_PERIOD_S:
                self._list_instances()
            try:
                snapshot = self._take_snapshot()
            except CondorError:
                self._maintain(self._observer.nodes([], []))
                raise
            ours = self._maintain(snapshot.nodes)
            left, absorbed = snapshot.absorption
            self._maintenance.observe(ours, list(absorbed), time.time())
            self._lift_reservations(ours, snapshot.waiting)
            why = snapshot.waiting.excluded + Counter({"a free or booting node will take them": sum(absorbed.values())})
            self._explain(why + (self._launch_for(snapshot) if any(left) else Counter()))
        if time.monotonic() > self._purchaser.loaded_at + REFRESH_S:
            self._load_market()

    def _load_market(self) -> None:
        self._purchaser = Purchaser(self._provider, self._site, self._request, self._ledger)
        self._observer = Observer(self._provider, self._site, self._request, self._ledger, self._purchaser)
        self._listed_at = -math.inf

    def _take_snapshot(self) -> Snapshot:
        snapshot = self._observer.snapshot(self._rules.burst_after_s)
        for problem in snapshot.problems:
            self._say(f"{problem}.", once=True)
        return snapshot

    def _list_instances(self) -> None:
        observer = self._observer
        ours = observer.list_instances()
        self._listed_at = time.monotonic()
        if self._rules.total_cpus < math.inf:
            self._others_cpus = sum(
                each.cpus for each in self._provider.running_instances() if not observer.is_ours(each)
            )
        prices = {each.id: self._purchaser.highest_price(each) for each in ours}
        self._maintenance.record_ends(self._ledger.reconcile(ours, prices), time.time())

    def _maintain(self, nodes: list[Node]) -> list[Node]:
        ours = [node for node in nodes if self._observer.is_ours(node.instance)]
        in_region = self._others_cpus + sum(node.instance.cpus for node in ours)
        self._maintenance.maintain(ours, in_region - self._rules.total_cpus, time.time())
        return ours

    def _lift_reservations(self, ours: list[Node], waiting: Waiting) -> None:
        """Open a node to any job once the jobs that it was bought for have started, or gone."""
        sizes = {each.size[:3] for each in waiting.demands}
        done = [node for node in ours if node.slots and node.instance.tags.get(Tag.RESERVATION, "none") != "none"]
        done = [node for node in done if not node.awaited or node.awaited[0][0][:3] not in sizes]
        self._maintenance.tag([node.instance for node in done], Tag.RESERVATION, "none")

    def _launch_for(self, first: Snapshot) -> Counter[str]:
        """Launch for the jobs that lack room, and count those that still wait, by the reason."""
        plan = self._plan(first)
        if plan.launches:
            time.sleep(SECOND_SNAPSHOT_S)
            self._list_instances()
            second = self._take_snapshot()
            before, after = first.shortage(), second.shortage()
            if after != before:  # Jobs are arriving or starting: buy what both snapshots lacked.
                if after.total() < before.total():
                    return Counter({"jobs are starting, so the next pass decides": after.total()})
                first, plan = second, self._plan(second)
        why: Counter[str] = Counter()
        for count, reason in plan.unplaced.values():
            why[reason] += count
        for launch in plan.launches:
            order, jobs_each = self._purchaser.order(launch, first.waiting), sum(launch.jobs.values())
            affordable = self._affordable(order)
            order = replace(order, request=replace(order.request, amount=affordable))
            started = self._buy(order, jobs_each) if affordable else 0
            why["a node is being launched for them"] += started * jobs_each
            obstacle = "the budget is reached" if affordable < launch.count else f"{self._platform} started too few"
            why[obstacle] += (launch.count - started) * jobs_each
        return +why

    def _affordable(self, order: create.LaunchPlan) -> int:
        left, wanted = self._ledger.left(), order.request.amount
        if left == math.inf:
            return wanted
        return max(0, min(wanted, int(left // ((order.highest_cost or math.inf) / wanted))))

    def _plan(self, snapshot: Snapshot) -> Plan:
        demands, notes = snapshot.waiting.demands, self._ledger.notes
        obstacle = (
            f"launches are stopped, as {notes['halted']}; mend that, then add --resume" if notes.get("halted") else ""
        )
        if any(not lease.type for lease in self._ledger.open_leases(of_all_annexes=True)):
            obstacle = "an interrupted launch is not yet accounted for"
        if obstacle or not (available := self._purchaser.available()):
            left, absorbed = snapshot.absorption
            reason = obstacle or f"{self._platform} has no capacity or quota for any type at present"
            return Plan([], {index: (count, reason) for index, count in enumerate(left) if count}, absorbed)
        ours = [node.instance for node in snapshot.nodes if self._observer.is_ours(node.instance)]
        cpus, most = sum(each.cpus for each in ours), self._rules.limits
        limits = Limits(
            instances=most.instances - len(ours),
            cpus=min(most.cpus, self._rules.total_cpus - self._others_cpus) - cpus,
            hourly_cost=most.hourly_cost - sum(self._purchaser.price(each) for each in ours),
            hourly_budget=self._ledger.left() * 3600 / (self._request.duration_s + SWEEP_LAG_S),
        )
        return planner.plan(demands, available, limits, snapshot.rooms)

    def _buy(self, order: create.LaunchPlan, jobs_each: int) -> int:
        request, offer = order.request, order.offers[0]
        what = f"{request.amount} {offer.type.name} for {request.amount * jobs_each} job(s)"
        lease = format_duration(request.duration_s)
        terms = f"${offer.price:.3f} an hour each, {offer.disk_gib} GiB of disk, a lease of {lease}"
        self._say(f"{'Would launch' if self._rules.dry_run else 'Launching'} {what}: {terms}.")
        if self._rules.dry_run:
            return request.amount
        try:
            outcome = self._purchaser.buy(order)
        except OverBudget as error:  # A manual launch came in between.
            self._say(f"Not launched: {error}.")
            return 0
        if outcome.shortfall:
            self._say(f"Only {outcome.amount} started, because {outcome.shortfall}. Other types are used for a while.")
        return outcome.amount

    def _explain(self, why: Counter[str]) -> None:
        if why != self._said_waiting:
            self._said_waiting = dict(why)
            self._ledger.note(waiting=self._said_waiting)
            for line in [f"{count} job(s) wait: {reason}." for reason, count in why.items()] or ["No annex job waits."]:
                self._print(line)

    def _say(self, decision: str, once: bool = False) -> None:
        decisions = self._ledger.notes.get("decisions", [])
        if not (once and decisions and decisions[-1][1] == decision):
            self._print(decision)
            self._ledger.note(decisions=[*decisions, [time.time(), decision]][-KEPT_DECISIONS:])

    @contextlib.contextmanager
    def _lock(self, name: str, wait: bool) -> Iterator[bool]:
        if self._rules.dry_run:
            yield True
            return
        with open(ledger_folder(self._site) / f"{name}.lock", "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                yield False
            else:
                yield True
