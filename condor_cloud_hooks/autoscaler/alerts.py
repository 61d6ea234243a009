"""Tells the admin of what needs a person, once for each event."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from ..annex import NEVER, SWEEP_LAG_S, AnnexError
from ..clouds.errors import CloudError, NoSweeper
from ..clouds.provider import Provider
from ..ledger.allowances import Allowances
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.budget import Scope, Standing
from ..ledger.ledger import Ledger
from ..planner.model import Launch
from ..pool import mail
from ..pool.site import Site
from . import funding, predictions, trials
from .snapshot import Snapshot

LAUNCHES_FAIL, NO_SWEEPER = "launches are failing", "the sweeper is not running"
WARNING_SHARE = 0.8
# A budget is never spent to the cent.
END_SHARE = 0.95
RETRY_S = 5 * 60
_BUDGET = "budget"


class Alerts:
    def __init__(self, site: Site, ledger: Ledger, state: AutoscalerState, say: Callable[[str], None]) -> None:
        self._site, self._ledger, self._state, self._say = site, ledger, state, say
        self._not_before = 0.0
        # Whether a renewal has fallen short since the budgets were last checked.
        self.has_run_out_of_money = False

    def report(self, event: str, detail: str, subject: str = "") -> None:
        if event in self._state.told_events() or time.time() < self._not_before:
            return
        annex = self._state.annex
        body = f"{detail}.\n\n`condor_cloud status {annex}` on {self._site.config.get('FULL_HOSTNAME')} shows more.\n"
        try:
            mail.tell_admin(self._site, f"Annex {annex}: {subject or event}", body)
        except (AnnexError, OSError) as error:
            self._not_before = time.time() + RETRY_S
            self._say(f"The admin was not told that {subject or event}: {error}.")
        else:
            self._state.set_told(event, True)

    def clear(self, event: str) -> None:
        """It is over, and will be told again if it comes back."""
        if event in self._state.told_events():
            self._state.set_told(event, False)

    def check_sweeper(self, provider: Provider) -> None:
        try:
            provider.require_sweeper()
        except NoSweeper as error:
            self.report(NO_SWEEPER, str(error))
        except CloudError:  # That says nothing about it.
            return
        else:
            self.clear(NO_SWEEPER)

    def check_launches(self, why: Counter[str], errors: Sequence[AnnexError | None]) -> None:
        causes = [
            *predictions.failures(self._state.memory()),
            *(reason for reason in why if reason.startswith(trials.ALL_REFUSED)),
            *(str(error) for error in errors if error and not isinstance(error, NoSweeper)),
        ]
        if causes:
            self.report(LAUNCHES_FAIL, causes[0])

    def check_budgets(self, snapshot: Snapshot, why: Counter[str], now: float) -> None:
        """A new period, or a new amount, is a new budget."""
        annex, current = self._state.annex, set()
        is_stuck = why[funding.BUDGET_REACHED] > 0 and not any(node.is_ours for node in snapshot.nodes)
        holders = (each.standing(now) for each in Allowances(self._ledger, annex, now).all())
        for standing in (self._ledger.standing(annex, now), *holders):
            budget = standing.budget
            name = f"{_BUDGET} {budget.scope} {budget.holder} {budget} {budget.period.span_at(now).start}"
            current.add(name)
            if not 0 < budget.dollars < NEVER:
                continue
            is_low = standing.spent >= WARNING_SHARE * budget.dollars
            # One job that is too dear for a fresh budget is no end.
            buys_nothing = self.has_run_out_of_money or (
                is_stuck and (is_low or standing.left < _cheapest_lease(snapshot))
            )
            if is_low:
                self._report_budget(f"{name}: 80%", standing, "is 80% spent")
            if standing.spent >= END_SHARE * budget.dollars or (buys_nothing and budget.scope is Scope.ANNEX):
                self._report_budget(f"{name}: end", standing, "is at its end")
        self.has_run_out_of_money = False
        for event in self._state.told_events():
            if event.startswith(_BUDGET) and event.rpartition(": ")[0] not in current:
                self.clear(event)

    def _report_budget(self, event: str, standing: Standing, what: str) -> None:
        budget = standing.budget
        whose = "the budget" if budget.scope is Scope.ANNEX else f"the budget of the {budget.scope} {budget.holder}"
        detail = f"Of {budget}, ${standing.spent:,.2f} is spent. `condor_cloud budget {self._state.annex}` can raise it"
        self.report(event, detail, f"{whose} {what}")


def _cheapest_lease(snapshot: Snapshot) -> float:
    """What the budget has to cover for any launch at all."""
    if not snapshot.prospects:
        return 0
    catalog = snapshot.prospects.catalog
    offer = catalog.offer_for(Launch(catalog.candidates[0], 1, {}, 1))
    return (offer.highest_price or 0) * (snapshot.rules.usual_lease_s + SWEEP_LAG_S) / 3600
