"""One pass of the autoscaler: take a snapshot, decide, act. It may die at any point."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..annex import AnnexError
from ..clouds.errors import CloudError
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..condor import CondorError
from ..launcher import holds
from ..ledger import runs
from ..ledger.budget import Budget
from ..ledger.database import LedgerBusy, LedgerError
from ..ledger.rows import EndReason, Lease
from ..pool import lost_nodes
from ..pool.site import Site
from . import alerts, predictions
from .alerts import Alerts
from .bookkeeping import Bookkeeping
from .decide import decide
from .explaining import Explainer
from .job_observer import JobObserver, QueueView
from .launching import Launcher
from .maintenance import Maintenance
from .node_observer import NodeObserver, PoolView
from .purchasing import Purchaser
from .reporting import Reporter
from .snapshot import Actions, Rules, Snapshot

LISTING_PERIOD_S, HOLD_PERIOD_S, SWEEPER_PERIOD_S = 10, 60, 30
# A job is still idle for a moment after it has claimed its slot, so a shortage counts only if it lasts this long.
SECOND_SNAPSHOT_S = 1
# While it shrinks, launches are put off: but for so many passes only, as a queue of short jobs shrinks all the time.
MOST_PUT_OFF = 10
MARKET_WAIT_S = 5
# While jobs wait, finished runs are read after this share of --max-wait, or sooner.
RUNS_READ_PER_WAIT = 0.02


@dataclass(frozen=True)
class Mode:
    # A single pass waits for all that it needs, and finishes all that it starts.
    once: bool = False
    dry_run: bool = False


class Look(NamedTuple):
    snapshot: Snapshot
    actions: Actions
    pool: PoolView
    queue: QueueView | None


class Autoscaler:
    def __init__(
        self,
        provider: Provider,
        site: Site,
        request: Request,
        rules: Rules,
        budgets: Sequence[Budget],
        mode: Mode,
        log: Callable[[str], None],
    ) -> None:
        self._provider, self._site, self._annex, self._rules, self._mode = provider, site, request.name, rules, mode
        self._books = Bookkeeping(provider, site, request.name, budgets, mode.dry_run)
        ledger, self.state = self._books.ledger, self._books.state
        self._ledger = ledger
        self.reporter = Reporter(self.state, site.user, provider.region, log)
        self.purchaser = Purchaser(provider, site, request)
        self._nodes = NodeObserver(provider, site, request.name, ledger)
        self._jobs = JobObserver(provider, request, rules, ledger)
        self._maintenance = Maintenance(provider, ledger, request.name, self.reporter.say, mode.dry_run)
        self._launcher = Launcher(provider, site, ledger, self.state, self.purchaser, self.reporter)
        self._explainer, self._alerts = Explainer(request.name, log), Alerts(site, ledger, self.state, log)
        self._done_at: dict[str, float] = {}
        self._has_waiting_jobs = True
        self._others_cpus = self._put_off_in_a_row = 0
        # How long the pool took to answer at the last look.
        self.look_took_s = 0.0
        self._cloud_problem: CloudError | None = None

    @property
    def has_nodes(self) -> bool:
        return bool(self._ledger.open_leases(self._annex))

    def run_pass(self) -> AnnexError | None:
        """Return what keeps it from launching, if anything does."""
        self._books.check_claim()
        try:
            if self._books.follow_file():
                self.reporter.say(f"The ledger {self._ledger.db.file} was deleted, and has been written again.")
            problem = self._run_full_pass()
        except LedgerError as error:
            if isinstance(error, LedgerBusy) or self._mode.dry_run:
                raise
            self._renew_by_a_copy()
            raise LedgerError(f"{error}. Until then busy nodes are renewed, and nothing is launched") from error
        for unsettled in self._books.settle_other_regions():
            self.reporter.say(f"{unsettled}.", once=True)
        return problem

    def _run_full_pass(self) -> AnnexError | None:
        self._books.catch_up()
        self.purchaser.refresh()
        if not self.purchaser.is_ready:
            self.look_after_nodes(with_queue=False)
            self.purchaser.refresh(None if self._mode.once else MARKET_WAIT_S)
        look = self.look_after_nodes()
        self._books.stake_claim()  # After the renewals, which must not depend on it.
        if look.actions.launches:
            look = self._launch_if_still_short(look)
        refusal = self._launcher.error if look.actions.launches or time.time() < self._launcher.pause.until else None
        problem = self.purchaser.problem or look.pool.collector_problem or self._cloud_problem or refusal
        self._report(look, problem)
        return problem

    def _renew_by_a_copy(self) -> None:
        """No command can reserve money in a ledger that cannot be written, so a copy and our own renewals tell all."""
        with self._ledger.db.copy_in_use():
            self._books.catch_up()
            try:
                self.look_after_nodes(with_queue=False, lists=True)
            finally:
                leases = self._ledger.open_leases(self._annex)
                self._books.unsaved_ends |= {lease.id: lease.lease_end for lease in leases}

    def look_after_nodes(self, with_queue: bool = True, lists: bool = False) -> Look:
        """Take a snapshot, decide, and do all but launch."""
        if self._is_due("listing", 0 if lists else LISTING_PERIOD_S):
            self._ask_the_cloud(reads_hold=lists or self._is_due("hold", HOLD_PERIOD_S))
        if self._rules.max_wait_s and self._has_waiting_jobs and with_queue:
            within_s = min(LISTING_PERIOD_S, RUNS_READ_PER_WAIT * self._rules.max_wait_s)
            runs.refresh(self._ledger, self._site, unless_within_s=within_s)
        elif self._ledger.budgets(self._annex):
            runs.refresh(self._ledger, self._site, unless_within_s=LISTING_PERIOD_S)
        began = time.monotonic()
        memory, pool, stock = self.state.memory(), self._nodes.look(), self.purchaser.stock
        ended = self._nodes.ended(memory)
        served = self._nodes.owners_served(ended, memory)
        knows_all = with_queue and self.purchaser.is_ready and not pool.collector_problem
        queue = self._jobs.look(pool, stock, memory) if stock and knows_all else None
        self.look_took_s = time.monotonic() - began
        self._has_waiting_jobs = any(x.is_idle for x in queue.prospects.jobs) if queue else not stock
        snapshot = Snapshot(
            self._rules,
            memory,
            pool.nodes,
            served,
            self._nodes.complaints(memory, served) if queue else {},
            self._others_cpus,
            knows_ads=not pool.collector_problem,
            prospects=queue.prospects if queue else None,
            hold=self._why_no_launch(),
            has_budget=self._ledger.budget(self._annex).dollars < math.inf,
        )
        now = time.time()
        actions = decide(snapshot, now)
        short = self._maintenance.renew(pool.nodes, actions.renew, now)
        self._alerts.has_run_out_of_money |= bool(short)
        self._maintenance.drain(pool.nodes, actions.drain | short)
        self._maintenance.unreserve(pool.nodes, actions.unreserve)
        self.state.remember(memory, actions.memory)
        self._see_off([lease for lease in ended if (lease.annex, lease.user) == (self._annex, self._site.user)])
        if predictions.has_recovered(memory, actions.memory) and not self._launcher.error:
            self._alerts.clear(alerts.LAUNCHES_FAIL)
        return Look(snapshot, actions, pool, queue)

    def _ask_the_cloud(self, reads_hold: bool) -> None:
        """If it fails, nodes are renewed by the last listing and the ledger."""
        self._nodes.catalog = self.purchaser.stock.catalog if self.purchaser.stock else None
        try:
            self._nodes.list_instances()
            if self._rules.total_cpus < math.inf:
                self._others_cpus = self._nodes.others_cpus()
            if reads_hold or self._cloud_problem:
                holds.refresh(self._provider, self._site.user, self.state)
            self._cloud_problem = None
        except CloudError as error:
            self._cloud_problem = error

    def _why_no_launch(self) -> str:
        if held := holds.reason(self.state.health().hold, self._annex):
            return held
        if problem := self.purchaser.problem or self._cloud_problem:
            return f"nothing can be launched: {problem}"
        return self._launcher.pause.reason if time.time() < self._launcher.pause.until else ""

    def _see_off(self, ended: Sequence[Lease]) -> None:
        for lease in ended:
            self.reporter.say(f"{lease.id} has ended.")
        # A node that is only missing from the listing may still run its jobs.
        gone = [lease.id for lease in ended if lease.end_reason != EndReason.UNLISTED]
        if gone and not self._mode.dry_run:
            try:
                lost_nodes.requeue_jobs_of(gone)
            except CondorError as error:
                self.reporter.say(f"Any jobs that were there wait out their job lease, as {error}.")

    def _launch_if_still_short(self, first: Look) -> Look:
        with self._books.turn():
            time.sleep(SECOND_SNAPSHOT_S)
            second = self.look_after_nodes(lists=True)
            actions, prospects = second.actions, second.snapshot.prospects
            if not prospects:
                return second
            is_put_off = actions.lacking < first.actions.lacking and self._put_off_in_a_row < MOST_PUT_OFF
            self._put_off_in_a_row = self._put_off_in_a_row + 1 if is_put_off else 0
            if is_put_off:
                self._launcher.put_off(actions)
            elif self._mode.dry_run:
                self._launcher.describe(actions, prospects)
            else:
                self._launcher.launch(actions, prospects)
        return second

    def _report(self, look: Look, problem: AnnexError | None) -> None:
        now, actions, queue = time.time(), look.actions, look.queue
        why = sum(actions.why, Counter[str]())
        with self._ledger.db.transaction():
            self.state.update(looked_at=now, problem=str(problem or ""))
            if queue or self.purchaser.is_ready:  # Until then peers wait for its first bids.
                self.state.set_bids(actions.bids, now if queue else 0)
        for each in queue.problems if queue else ():
            self.reporter.say(f"{each}.", once=True)
        if queue:
            self.reporter.set_waiting(why)
        else:
            self.reporter.forget_waiting()
        if self._mode.dry_run:
            return
        if queue:
            self._explainer.explain(queue, actions.why, actions.bids, look.pool.schedds, wait=self._mode.once)
        if self.purchaser.stock and self._is_due("sweeper", SWEEPER_PERIOD_S):
            self._alerts.check_sweeper(self._provider)
        self._alerts.check_launches(why, [self._launcher.lasting_error, self.purchaser.problem])
        if self._is_due("budgets", LISTING_PERIOD_S):
            self._alerts.check_budgets(look.snapshot, why, now)

    def _is_due(self, task: str, period_s: float) -> bool:
        if is_due := time.monotonic() >= self._done_at.get(task, -math.inf) + period_s:
            self._done_at[task] = time.monotonic()
        return is_due
