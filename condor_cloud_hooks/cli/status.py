"""status."""

import json
import sys
import time
from argparse import Namespace
from collections import Counter
from itertools import groupby
from typing import Any

from ..annex import NEVER, format_duration
from ..manage import status
from ..manage.consoles import Consoles
from ..manage.ledger import Ledger
from .common import connect, load_site
from .output import dollars, printable, say, table, warn

WATCH_PERIOD_S = 10
_HEADER = ("INSTANCE", "TYPE", "STATE", "JOBS", "LEASE", "COST", "REASON")


def show(options: Namespace) -> None:
    site = load_site()
    account, user = connect(options, site), options.user or site.user
    consoles = Consoles(account)
    while True:
        report = status.report(account, site.pool, user, options.name, consoles)
        ledgers = Ledger.all_of(site, account.region, user)
        scaled = {name: ledger.summary() for name, ledger in ledgers.items() if options.name in (None, name)}
        if options.json:
            rows = [vars(row) for row in report.rows]
            say(json.dumps({"instances": rows, "autoscalers": scaled, "collector_problem": report.collector_problem}))
        else:
            if options.watch and sys.stdout.isatty():
                print("\033[H\033[2J", end="")
            what = f"annex {options.name}" if options.name else "annex"
            say(_table(report.rows) or f"{user} has no {what} of the pool {site.pool} in {account.region}.")
            for name, summary in scaled.items():
                say(_autoscaler(name, summary))
            if report.collector_problem:
                warn(f"the pool's side is unknown: {report.collector_problem}")
        if not options.watch:
            return
        time.sleep(WATCH_PERIOD_S)


def _table(rows: list[status.Row]) -> str:
    blocks = []
    for name, group in groupby(rows, key=lambda row: row.annex):
        members = list(group)
        states = ", ".join(f"{count} {state}" for state, count in Counter(row.state for row in members).items())
        total = _cost(status.total(row.cost for row in members), *members)
        blocks.append(f"Annex {printable(name)}: {states}; cost so far {total}\n{table(_HEADER, map(_cells, members))}")
    return "\n\n".join(blocks)


def _cells(row: status.Row) -> tuple[str, ...]:
    left_s = NEVER if row.lease_left_s is None else row.lease_left_s
    lease = "-" if row.state is status.Phase.ENDED else format_duration(left_s)
    return row.id, row.type + " spot" * row.spot, row.state, str(row.jobs), lease, _cost(row.cost, row), row.reason


def _cost(amount: float | None, *rows: status.Row) -> str:
    return "<=" * (amount is not None and any(row.cost_is_upper_bound for row in rows)) + dollars(amount)


def _autoscaler(name: str, summary: dict[str, Any]) -> str:
    budget = "" if summary["budget"] is None else f" of a {dollars(summary['budget'])} budget"
    looked = f"{format_duration(time.time() - summary['looked_at'])} ago" if summary["looked_at"] else "never"
    lines = [f"\nAutoscaler {name}: last looked {looked}; spent {dollars(summary['spent'])}{budget}"]
    return "\n".join([*lines, *(f"  {count} job(s) wait: {reason}" for reason, count in summary["waiting"].items())])
