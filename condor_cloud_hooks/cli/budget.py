"""budget."""

import json
import time
from argparse import Namespace

from ..annex import AnnexError
from ..launcher import autoscaler_knobs, budgets
from ..launcher.status import annex_instances
from ..ledger import runs, settlement
from ..ledger.allowances import Allowances
from ..ledger.budget import EACH, Scope
from ..ledger.ledger import Ledger
from .common import connect, load_site
from .output import say, standing_line, warn


def budget(options: Namespace) -> None:
    site, name = load_site(), options.name
    budgets.check(options.budgets)
    budgets.require_accountant(options.budgets)
    if options.move_here and not options.budgets:
        raise AnnexError("--move-here takes no figures along: give the budget too, or --budget none")
    provider, ledger = connect(options, site), Ledger.open(site)
    is_new = not ledger.knows(name)
    if options.budgets:
        budgets.give(ledger, provider, site.user, name, options.budgets, options.move_here)
    else:
        ledger.claim(provider, site.user, name).check(has_budget=bool(ledger.budgets(name)))
    if options.budgets and "budget" in autoscaler_knobs.read(site.config).options.get(name, ""):
        warn(f"the knob of {name}'s autoscaler gives a budget too, and sets it again at each restart: change it there")
    listed = annex_instances(provider, site.pool, site.user, name)
    if is_new and not listed:
        unknown = f"{site.user} has run no annex {name} that this ledger knows of"
        if not options.budgets:
            raise AnnexError(f"{unknown}: check the name, or give it a budget with --budget")
        warn(f"{unknown}, so check the name")
    for problem in (*settlement.settle_everywhere(ledger, provider, listed), *runs.refresh(ledger, site)):
        warn(problem)
    now = time.time()
    own, allowances = ledger.standing(name, now), Allowances(ledger, name, now)
    holders = [allowance.standing(now) for allowance in allowances.all()]
    for_each = [each for each in allowances.budgets if each.holder == EACH]
    if options.json:
        answer = own.as_json()
        for scope in (Scope.OWNER, Scope.GROUP):
            answer[f"{scope}s"] = {each.budget.holder: each.as_json() for each in holders if each.budget.scope is scope}
        answer |= {f"each_{each.scope}": {"budget": each.dollars, "period": each.period or None} for each in for_each}
        say(json.dumps(answer))
        return
    say(standing_line(own))
    for each in for_each:
        say(f"Each {each.scope} without a budget of their own has {each}")
    for standing in holders:
        say(standing_line(standing))
