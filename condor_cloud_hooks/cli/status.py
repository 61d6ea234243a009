"""status."""

import json
import time
from argparse import Namespace
from collections import Counter
from itertools import groupby
from typing import Any

from ..annex import NEVER, format_duration
from ..launcher.consoles import Consoles
from ..launcher.status import Phase, Row, report, total
from ..ledger.ledger import Ledger
from .common import connect, load_site
from .output import Caution, Part, Table, dollars, printable, show, watch

WATCH_PERIOD_S = 10
_HEADER = ("INSTANCE", "TYPE", "STATE", "JOBS", "LEASE", "COST", "REASON")


def status(options: Namespace) -> None:
    site = load_site()
    provider, user = connect(options, site), options.user or site.user
    consoles = Consoles(provider)

    def describe() -> list[Part]:
        found = report(provider, site.pool, user, options.name, consoles)
        ledgers = Ledger.all_of(site, provider.region, user)
        scaled = {name: ledger.summary() for name, ledger in ledgers.items() if options.name in (None, name)}
        if options.json:
            rows = [vars(row) for row in found.rows]
            return [
                json.dumps({"instances": rows, "autoscalers": scaled, "collector_problem": found.collector_problem})
            ]
        what = f"annex {options.name}" if options.name else "annex"
        parts = _annexes(found.rows) or [f"{user} has no {what} of the pool {site.pool} in {provider.region}."]
        parts += [_autoscaler(name, summary) for name, summary in scaled.items()]
        if found.collector_problem:
            parts.append(Caution(f"the pool's side is unknown: {found.collector_problem}"))
        return parts

    if options.watch:
        watch(describe, WATCH_PERIOD_S, in_place=not options.json)
    else:
        show(*describe())


def _annexes(rows: list[Row]) -> list[Part]:
    parts: list[Part] = []
    for name, group in groupby(rows, key=lambda row: row.annex):
        members = list(group)
        states = ", ".join(f"{count} {state}" for state, count in Counter(row.state for row in members).items())
        cost = _cost(total(row.cost for row in members), *members)
        gap = "\n" if parts else ""
        parts.append(f"{gap}Annex {printable(name)}: {states}; cost so far {cost}")
        parts.append(Table(_HEADER, [_cells(row) for row in members]))
    return parts


def _cells(row: Row) -> tuple[str, ...]:
    left_s = NEVER if row.lease_left_s is None else row.lease_left_s
    lease = "-" if row.state is Phase.ENDED else format_duration(left_s)
    return row.id, row.type + " spot" * row.spot, row.state, str(row.jobs), lease, _cost(row.cost, row), row.reason


def _cost(amount: float | None, *rows: Row) -> str:
    return "<=" * (amount is not None and any(row.cost_is_upper_bound for row in rows)) + dollars(amount)


def _autoscaler(name: str, summary: dict[str, Any]) -> str:
    budget = "" if summary["budget"] is None else f" of a {dollars(summary['budget'])} budget"
    looked = f"{format_duration(time.time() - summary['looked_at'])} ago" if summary["looked_at"] else "never"
    lines = [f"\nAutoscaler {name}: last looked {looked}; spent {dollars(summary['spent'])}{budget}"]
    return "\n".join([*lines, *(f"  {count} job(s) wait: {reason}" for reason, count in summary["waiting"].items())])
