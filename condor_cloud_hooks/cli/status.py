"""status."""

import contextlib
import json
import time
from argparse import Namespace
from collections import Counter
from typing import Any

from ..annex import NEVER, format_duration
from ..launcher.consoles import Consoles
from ..launcher.status import Phase, Report, Row, report
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.ledger import Ledger
from .common import connect, load_site
from .output import Caution, Part, Table, at_most, printable, show, standing_line, watch

WATCH_PERIOD_S = 10
_HEADER = ("INSTANCE", "TYPE", "STATE", "JOBS", "LEASE", "COST", "REASON")


def status(options: Namespace) -> None:
    site = load_site()
    provider, user = connect(options, site), options.user or site.user
    consoles = Consoles(provider)

    def describe() -> list[Part]:
        ledger, ledger_problem = Ledger.open_or_stand_in(site)
        with contextlib.closing(ledger):
            found = report(provider, ledger, site.pool, user, options.name, consoles)
            states = {name: AutoscalerState(ledger.db, name, provider.region).summary() for name in found.money}
        scaled = {name: found.money[name].standing.as_json() | state for name, state in states.items() if state}
        problems = [Caution(problem) for problem in (ledger_problem, *found.ledger_problems) if problem]
        if options.json:
            answer = {
                "instances": [vars(row) for row in found.rows],
                "annexes": {name: {"cost": each.cost, **each.standing.as_json()} for name, each in found.money.items()},
                "autoscalers": scaled,
                "collector_problem": found.collector_problem,
            }
            return [json.dumps(answer), *problems]
        what = f"annex {options.name}" if options.name else "annex"
        parts = _annexes(found, scaled) or [f"{user} has no {what} of the pool {site.pool} in {provider.region}."]
        if found.collector_problem:
            problems.append(Caution(f"the pool's side is unknown: {found.collector_problem}"))
        return [*parts, *problems]

    if options.watch:
        watch(describe, WATCH_PERIOD_S, in_place=not options.json)
    else:
        show(*describe())


def _annexes(found: Report, scaled: dict[str, dict[str, Any]]) -> list[Part]:
    parts: list[Part] = []
    for name, money in found.money.items():
        members = [row for row in found.rows if row.annex == name]
        states = ", ".join(f"{count} {state}" for state, count in Counter(row.state for row in members).items())
        gap, cost = "\n" if parts else "", at_most(money.cost, money.cost_is_upper_bound)
        parts.append(f"{gap}Annex {printable(name)}: {states or 'no node here'}; cost so far {cost}")
        if money.standing.budget.dollars < NEVER or money.standing.reserved:
            parts.append(standing_line(money.standing))
        if members:
            parts.append(Table(_HEADER, [_cells(row) for row in members]))
        if name in scaled:
            parts.append(_autoscaler(name, scaled[name]))
    return parts


def _cells(row: Row) -> tuple[str, ...]:
    left_s = NEVER if row.lease_left_s is None else row.lease_left_s
    lease = "-" if row.state is Phase.ENDED else format_duration(left_s)
    return (
        row.id,
        row.type + " spot" * row.spot,
        row.state,
        str(row.jobs),
        lease,
        at_most(row.cost, row.cost_is_upper_bound),
        row.reason,
    )


def _autoscaler(name: str, summary: dict[str, Any]) -> str:
    looked = f"{format_duration(time.time() - summary['looked_at'])} ago" if summary["looked_at"] else "never"
    lines = [f"Autoscaler {name}: last looked {looked}"]
    return "\n".join([*lines, *(f"  {count} job(s) wait: {reason}" for reason, count in summary["waiting"].items())])
