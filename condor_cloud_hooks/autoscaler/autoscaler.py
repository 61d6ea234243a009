"""One pass of the autoscaler: take a snapshot, maintain the running nodes, plan, launch. It may die at any point."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..annex import Tag, format_duration
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..condor import CondorError
from ..launcher import budgets, create
from ..ledger import runs
from ..ledger.budget import Budget
from ..ledger.database import LedgerBusy, LedgerError
from ..ledger.ledger import OverBudget
from ..ledger.run_times import RunTimes
from ..planner.demand import Waiting
from ..planner.model import Limits
from ..pool.site import Site
from . import needs
from .affording import Affording, FundedPlan
from .bookkeeping import Bookkeeping
from .funding import Purse
from .maintenance import Maintenance
from .nodes import Node
from .purchasing import REFRESH_S, Purchaser
from .snapshot import Observer, Snapshot

LISTING_PERIOD_S = 10
# A job is still idle for a moment after it has claimed its slot, so a shortage counts only if it lasts this long.
SECOND_SNAPSHOT_S = 1


@dataclass(frozen=True)
class Rules:
    limits: Limits
    budgets: Sequence[Budget] = ()
    total_cpus: float = math.inf
    burst_after_s: float = 0
    dry_run: bool = False
    resume: bool = False


class Autoscaler:
    def __init__(
        self, provider: Provider, site: Site, request: Request, rules: Rules, say: Callable[[str], None]
    ) -> None:
        self._provider, self._site, self._request, self._rules, self._print = provider, site, request, rules, say
        self._books = Bookkeeping(provider, site, request.name, rules.budgets, rules.dry_run)
        self._ledger, self._state = self._books.ledger, self._books.state
        if rules.resume:
            self._state.resume()
        self._maintenance = Maintenance(provider, self._ledger, request.name, self._say, rules.dry_run)
        self._platform = provider.cloud.platform
        self._others_cpus = 0
        self._said_waiting: dict[str, int] | None = None
        self._load_market()

    def run_pass(self) -> None:
        self._books.check_claim()
        try:
            if self._books.follow_file():
                self._say(f"The ledger {self._ledger.db.file} was deleted, and has been written again.")
            with self._books.turn():
                self._run_full_pass()
        except LedgerError as error:
            if isinstance(error, LedgerBusy) or self._rules.dry_run:
                raise
            self._renew_by_a_copy()
            raise LedgerError(f"{error}. Until then busy nodes are renewed, and nothing is launched") from error
        for problem in self._books.settle_other_regions():
            self._say(f"{problem}.", once=True)
        if time.monotonic() > self._purchaser.loaded_at + REFRESH_S:
            self._load_market()

    def _run_full_pass(self) -> None:
        self._books.catch_up()
        if time.monotonic() > self._listed_at + LISTING_PERIOD_S:
            self._list_instances()
        snapshot, ours = self._look_after_nodes()
        left, absorbed = snapshot.absorption
        self._maintenance.observe(ours, absorbed, time.time())
        self._lift_reservations(ours, snapshot.waiting)
        self._books.stake_claim()  # After the renewals, which must not depend on it.
        why = snapshot.waiting.excluded + Counter({"a free or booting node will take them": sum(absorbed.values())})
        self._explain(why + (self._launch_for(snapshot) if any(left) else Counter()))

    def _renew_by_a_copy(self) -> None:
        """No command can reserve money in a ledger that cannot be written, so a copy and our own renewals tell all."""
        with self._ledger.db.copy_in_use():
            self._books.catch_up()
            self._list_instances()
            try:
                self._look_after_nodes()
            finally:
                leases = self._ledger.open_leases(self._request.name)
                self._books.unsaved_ends |= {lease.id: lease.lease_end for lease in leases}

    def _look_after_nodes(self) -> tuple[Snapshot, list[Node]]:
        if self._ledger.budgets(self._request.name):
            runs.refresh(self._ledger, self._site, unless_within_s=LISTING_PERIOD_S)
        try:
            snapshot = self._take_snapshot()
        except CondorError:
            self._maintain(self._observer.nodes([], []))
            raise
        return snapshot, self._maintain(snapshot.nodes)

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
        observer.list_instances()
        self._listed_at = time.monotonic()
        if self._rules.total_cpus < math.inf:
            self._others_cpus = sum(
                each.cpus for each in self._provider.running_instances() if not observer.is_ours(each)
            )
        self._maintenance.handle_ends(time.time())

    def _maintain(self, nodes: list[Node]) -> list[Node]:
        ours = [node for node in nodes if self._observer.is_ours(node.instance) and not node.is_presumed]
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
            if after.total() < before.total():
                return Counter({"jobs are starting, so the next pass decides": after.total()})
            # The new listing may also have stopped the launches, or changed what the limits leave.
            first, plan = second, self._plan(second)
        why = plan.waiting
        for launch, purchase in plan.launches:
            jobs_each = sum(launch.jobs.values())
            started = self._buy(self._purchaser.order(launch, purchase, first.waiting), jobs_each)
            why["a node is being launched for them"] += started * jobs_each
            why[f"{self._platform} started too few"] += (launch.count - started) * jobs_each
        return +why

    def _plan(self, snapshot: Snapshot) -> FundedPlan:
        (left, _), request, now = snapshot.absorption, self._request, time.time()
        if halted := self._state.health().halted:
            reason = f"launches are stopped, as {halted}; mend that, then add --resume"
            return FundedPlan([], Counter({reason: sum(left)}))
        if not self._purchaser.available():
            reason = f"{self._platform} has no capacity or quota for any type at present"
            return FundedPlan([], Counter({reason: sum(left)}))
        ours = [node.instance for node in snapshot.nodes if self._observer.is_ours(node.instance)]
        cpus, most = sum(each.cpus for each in ours), self._rules.limits
        limits = Limits(
            instances=most.instances - len(ours),
            cpus=min(most.cpus, self._rules.total_cpus - self._others_cpus) - cpus,
            hourly_cost=most.hourly_cost - sum(self._purchaser.price(each) for each in ours),
        )
        funds = self._ledger.funds(request.name, now)
        running = needs.of_nodes(self._ledger, request.name, now) if funds.left else []
        purse = Purse(funds, running, limits.hourly_cost, request.duration_s, len(request.owners) != 1, now)
        affording = Affording(self._purchaser, snapshot.waiting, limits, purse, RunTimes(self._ledger.db))
        return affording.plan(left)

    def _buy(self, order: create.LaunchPlan, jobs_each: int) -> int:
        request, offer = order.request, order.offers[0]
        what = f"{request.amount} {offer.type.name} for {request.amount * jobs_each} job(s)"
        lease = format_duration(request.duration_s)
        terms = f"${offer.price:.3f} an hour each, {offer.disk_gib} GiB of disk, a lease of {lease}"
        self._say(f"{'Would launch' if self._rules.dry_run else 'Launching'} {what}: {terms}.")
        if self._rules.dry_run:
            return request.amount
        budgets.require_accountant(self._ledger.budgets(request.name))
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
            self._state.set_waiting(why)
            self._said_waiting = dict(why)
            for line in [f"{count} job(s) wait: {reason}." for reason, count in why.items()] or ["No annex job waits."]:
                self._print(line)

    def _say(self, decision: str, once: bool = False) -> None:
        if not (once and [text for _, text in self._state.decisions()[-1:]] == [decision]):
            self._print(decision)
            self._state.add_decision(decision)
