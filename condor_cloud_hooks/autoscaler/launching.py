"""Carries out the launches that were decided, and records what came of each."""

import time
from collections import Counter
from collections.abc import Sequence

from ..annex import AnnexError, Hold, format_duration
from ..clouds.provider import Provider
from ..launcher import budgets, create, holds
from ..ledger.autoscaler_rows import Purpose
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.database import LedgerError
from ..ledger.ledger import Ledger, OverBudget
from ..pool.site import Site
from . import predictions, refusals
from .purchasing import Purchaser
from .refusals import REFUSED, Pause
from .reporting import Reporter
from .snapshot import LAUNCHING, NEXT_PASS, Actions, PlannedLaunch, Prospects

# A pass stops launching after this long, so that renewals are not held up. The next goes on.
LONGEST_ROUND_S = 60
# After so many in a row, an error that should pass by itself is taken to last.
PASSING_REFUSALS = 6


class Launcher:
    def __init__(
        self,
        provider: Provider,
        site: Site,
        ledger: Ledger,
        state: AutoscalerState,
        purchaser: Purchaser,
        reporter: Reporter,
    ) -> None:
        self._provider, self._site, self._ledger, self._state = provider, site, ledger, state
        self._purchaser, self._reporter = purchaser, reporter
        self.pause = Pause()
        # Why the last round's launches could not go ahead at all.
        self.error: AnnexError | None = None

    @property
    def lasting_error(self) -> AnnexError | None:
        may_yet_pass = self.error and refusals.passes_by_itself(self.error) and self.pause.in_a_row < PASSING_REFUSALS
        return None if may_yet_pass else self.error

    def describe(self, actions: Actions, prospects: Prospects) -> None:
        for planned in actions.launches:
            self._reporter.say(f"Would launch {_terms(planned, self._purchaser.order(planned, prospects))}.")

    def put_off(self, actions: Actions) -> None:
        for planned in actions.launches:
            _correct(actions.why, planned, 0, NEXT_PASS)

    def launch(self, actions: Actions, prospects: Prospects) -> None:
        """Correct the jobs' reasons by what does not start."""
        self.error, stopped, began = None, "", time.monotonic()
        for number, planned in enumerate(actions.launches):
            if not stopped and time.monotonic() > began + LONGEST_ROUND_S:
                stopped = NEXT_PASS
            started, reason = (0, stopped) if stopped else self._launch_one(planned, prospects, is_first=not number)
            _correct(actions.why, planned, started, reason)
            stopped = stopped or (reason if self.error else holds.reason(self._state.health().hold, self._state.annex))

    def _launch_one(self, planned: PlannedLaunch, prospects: Prospects, is_first: bool) -> tuple[int, str]:
        """Return how many nodes started, and why not more."""
        assert self._purchaser.stock
        order = self._purchaser.order(planned, prospects)
        image_key, began = self._purchaser.stock.image_key, time.time()
        ids: Sequence[str] = ()
        errors: Sequence[AnnexError]
        try:
            if is_first:
                budgets.require_accountant(self._ledger.budgets(self._state.annex))
                self._provider.require_sweeper()
            self._reporter.say(f"Launching {_terms(planned, order)}.")
            outcome = create.launch(self._provider, self._site, order, self._ledger)
            ids = list(outcome.started.types)
            errors, shortfall, was_raised = outcome.started.errors, outcome.shortfall, False
        except OverBudget as error:  # A manual launch came in between.
            self._reporter.say(f"Not launched: {error}.")
            return 0, str(error)
        except LedgerError:
            raise
        except AnnexError as error:
            errors, shortfall, was_raised = [error], str(error), True
        after = (before := self._state.memory()).copy()
        predictions.record(after, planned, prospects.jobs, ids, image_key, began)
        self.error = refusals.record(after, planned, prospects, errors, was_raised, time.time()) if shortfall else None
        self._state.remember(before, after)
        self.pause = self.pause.after(self.error, time.time()) if self.error else Pause()
        if shortfall:
            self._reporter.say(
                f"Only {len(ids)} started, because {shortfall}." if ids else f"Refused: {shortfall}.", once=True
            )
        if ids and holds.refresh(self._provider, self._site.user, self._state) is Hold.OFF:  # It may have missed these.
            self._provider.terminate(ids)
        return len(ids), f"{REFUSED}: {self.error or shortfall}"


def _terms(planned: PlannedLaunch, order: create.LaunchPlan) -> str:
    count, offer = planned.launch.count, order.offers[0]
    what = f"{count} {offer.type.name} for {count * sum(planned.launch.jobs.values())} job(s)"
    why = "" if planned.purpose is Purpose.WORK else f" ({planned.purpose})"
    lease = format_duration(planned.lease_s)
    return f"{what}{why}: ${offer.price:.3f} an hour each, {offer.disk_gib} GiB of disk, a lease of {lease}"


def _correct(why: list[Counter[str]], planned: PlannedLaunch, started: int, reason: str) -> None:
    for index, each in planned.launch.jobs.items():
        missing = Counter({reason: each * (planned.launch.count - started)})
        why[index] = why[index] - Counter({LAUNCHING: missing[reason]}) + missing
