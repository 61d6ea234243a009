"""Giving an annex its budgets."""

import os
from collections.abc import Sequence

from ..annex import NEVER, AnnexError, BadValue
from ..clouds.provider import Provider
from ..ledger import spend_socket
from ..ledger.budget import Budget, Scope
from ..ledger.ledger import Ledger


def check(budgets: Sequence[Budget]) -> None:
    """Refuse budgets that contradict each other, or that this login cannot enforce."""
    given: dict[tuple[Scope, str], Budget] = {}
    for budget in budgets:
        if given.setdefault((budget.scope, budget.holder), budget) != budget:
            whose = f"{budget.scope} {budget.holder}".strip()
            raise BadValue(f"two budgets are given for the same {whose}: give one")
    if os.geteuid() and _any_of_holders(budgets):
        raise AnnexError("only root can hold owners and groups to budgets: run this with sudo")


def require_accountant(budgets: Sequence[Budget]) -> None:
    if _any_of_holders(budgets) and not spend_socket.is_served():
        raise AnnexError(
            "owners' and groups' budgets need the accountant, which does not run here: "
            "on an access point, run `condor_cloud install access-point` and `condor_reconfig`"
        )


def give(
    ledger: Ledger, provider: Provider, user: str, annex: str, budgets: Sequence[Budget], move_here: bool = False
) -> None:
    """Set the budgets, and make this ledger the only one that may spend on the annex while it has any."""
    ledger.require_saved()
    claim = ledger.claim(provider, user, annex)
    if move_here:
        claim.take_from_neighbours()
    else:
        claim.check(has_budget=True)
    claim.stake(has_budget=True)
    ledger.set_budgets(annex, budgets)
    if not ledger.budgets(annex):
        claim.stake(has_budget=False)


def _any_of_holders(budgets: Sequence[Budget]) -> bool:
    return any(budget.scope is not Scope.ANNEX and budget.dollars < NEVER for budget in budgets)
