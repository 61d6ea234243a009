"""Tells the admin of what needs a person, once for each event."""

import time
from collections.abc import Callable

from ..annex import NEVER, AnnexError
from ..ledger.allowances import Allowances
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.budget import Scope, Standing
from ..ledger.ledger import Ledger
from ..pool import mail
from ..pool.site import Site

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

    def check_budgets(self, buys_nothing_more: bool, now: float) -> None:
        """A new period, or a new amount, is a new budget."""
        annex, current = self._state.annex, set()
        holders = (each.standing(now) for each in Allowances(self._ledger, annex, now).all())
        for standing in (self._ledger.standing(annex, now), *holders) if self._ledger.budgets(annex) else ():
            budget = standing.budget
            name = f"{_BUDGET} {budget.scope} {budget.holder} {budget} {budget.period.span_at(now).start}"
            current.add(name)
            is_over = standing.spent >= END_SHARE * budget.dollars or (
                buys_nothing_more and budget.scope is Scope.ANNEX
            )
            if 0 < budget.dollars < NEVER and standing.spent >= WARNING_SHARE * budget.dollars:
                self._report_budget(f"{name}: 80%", standing, "is 80% spent")
            if 0 < budget.dollars < NEVER and is_over:
                self._report_budget(f"{name}: end", standing, "is at its end")
        for event in self._state.told_events():
            if event.startswith(_BUDGET) and event.rpartition(": ")[0] not in current:
                self.clear(event)

    def _report_budget(self, event: str, standing: Standing, what: str) -> None:
        budget = standing.budget
        whose = "the budget" if budget.scope is Scope.ANNEX else f"the budget of the {budget.scope} {budget.holder}"
        detail = f"Of {budget}, ${standing.spent:,.2f} is spent. `condor_cloud budget {self._state.annex}` can raise it"
        self.report(event, detail, f"{whose} {what}")
