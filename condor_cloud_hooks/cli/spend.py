"""spend."""

import contextlib
import csv
import json
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..annex import NEVER, AnnexError, format_time
from ..ledger import files, runs, settlement, spend_socket, statement
from ..ledger.budget import ALL_TIME, Span, Standing
from ..ledger.ledger import Ledger
from ..ledger.statement import NO_JOB, VIEWS, VIEWS_OF_NODES, SpendQuery, Statement, StatementLine
from ..pool.site import Site
from .common import load_site
from .output import Table, say, show, standing_line, warn

NOT_COUNTED = "data transfer, checkpoint storage, image fees, pool hosts and tax"
_CSV_DIGITS, _JSON_DIGITS = 4, 6
_RUNS_FRESH_S = 2


def spend(options: Namespace) -> None:
    query = SpendQuery(options.by, _span(options), options.name)
    found, standings = _gather(load_site(optional=True), query)
    lines = sorted(found.lines, key=lambda line: _order(query.by, line))
    if options.json:
        say(json.dumps(_as_json(query, replace(found, lines=lines), standings)))
    elif sys.stdout.isatty():
        _show_table(query, lines)
        for annex, standing in standings:
            say(f"Annex {annex}. {standing_line(standing)}")
        say(f"Not counted: {NOT_COUNTED}.")
    else:
        _write_csv(query, lines)
    if round(found.unseen_dollars, _CSV_DIGITS):
        warn(
            f"the total is an upper bound: ${found.unseen_dollars:,.4f} of it is for time in which no one saw the node"
        )
    if found.unpriced_nodes:
        warn(f"{found.unpriced_nodes} node(s) are not counted, as their price is unknown")


def _span(options: Namespace) -> Span:
    if options.month and (options.since or options.until):
        raise AnnexError("--month says both when to start and when to end: leave out --since and --until")
    span: Span = options.month or Span((options.since or ALL_TIME).start, (options.until or ALL_TIME).end)
    if span.end <= span.start:
        raise AnnexError("--until is not after --since: swap them")
    return span


def _gather(site: Site, query: SpendQuery) -> tuple[Statement, list[tuple[str, Standing]]]:
    """Add up this login's own ledger and, for an ordinary user, their jobs in the site's."""
    found, standings, is_known = Statement([]), [], False
    if Ledger.exists(site):
        with contextlib.closing(Ledger.open(site)) as ledger:
            for problem in (*settlement.settle_everywhere(ledger), *runs.refresh(ledger, site, _RUNS_FRESH_S)):
                warn(problem)
            now, is_known = time.time(), bool(query.annex and ledger.knows(query.annex))
            found = statement.draw_up(ledger, query, now)
            names = [name for name in ledger.annexes_with_budgets() if query.annex in (None, name)]
            standings = [(name, ledger.standing(name, now)) for name in names]
    if os.geteuid() and files.own_folder(site) != files.site_folder(site):
        if own := spend_socket.ask(query):
            found = replace(found, lines=statement.merge([*found.lines, *own.lines]))
            standings, is_known = [*standings, *own.standings], True
        elif os.path.exists(files.site_folder(site)):
            warn("the site's annexes are left out, as the accountant does not run here: tell the pool's admin")
    if query.annex and not is_known:
        raise AnnexError(f"this login's ledger has no annex {query.annex}: check the name, and whether it needs sudo")
    return found, standings


def _order(by: str, line: StatementLine) -> tuple[object, ...]:
    """Days and annexes go in their own order, the rest dearest first, and the time without a job last."""
    first = line.names[0] if by in ("", "annex", "day") else ""
    return first, NO_JOB in line.names, -line.dollars, line.names


def _rounded(amounts: Iterable[float], digits: int) -> Iterator[float]:
    """Round so that the parts add up to the rounded whole."""
    exact, shown, unit = 0.0, 0, 10**digits
    for amount in amounts:
        exact += amount
        step = max(0, round(exact * unit) - shown)
        shown += step
        yield step / unit


def _rows(
    query: SpendQuery, lines: Sequence[StatementLine], digits: int
) -> Iterator[tuple[tuple[str, ...], tuple[float, ...]]]:
    """Each line's names, and its figures as `_figure_names` lists them."""
    columns = [_rounded((line.dollars for line in lines), digits)]
    if query.by in VIEWS_OF_NODES:
        columns.insert(0, _rounded((line.no_job_dollars for line in lines), digits))
    return zip((line.names for line in lines), zip(*columns, strict=True), strict=True)


def _figure_names(query: SpendQuery) -> tuple[str, ...]:
    return ("no_job_dollars", "dollars") if query.by in VIEWS_OF_NODES else ("dollars",)


def _write_csv(query: SpendQuery, lines: Sequence[StatementLine]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*VIEWS[query.by], *_figure_names(query)])
    for names, figures in _rows(query, lines, _CSV_DIGITS):
        writer.writerow([*map(_as_text, names), *(f"{figure:.{_CSV_DIGITS}f}" for figure in figures)])


def _as_text(cell: str) -> str:
    """A spreadsheet would take it for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _show_table(query: SpendQuery, lines: Sequence[StatementLine]) -> None:
    total, no_job = sum(line.dollars for line in lines), sum(line.no_job_dollars for line in lines)
    digits, columns = 2 if total >= 10 else _CSV_DIGITS, VIEWS[query.by]
    width = len(f"${total:,.{digits}f}")
    rows = list(_rows(query, lines, digits))
    rows.append((("Total", *[""] * (len(columns) - 1)), (no_job, total)[-len(_figure_names(query)) :]))
    header = [name.removesuffix("_dollars").replace("_", " ").upper() for name in (*columns, *_figure_names(query))]
    cells = [[*names, *(f"${figure:,.{digits}f}".rjust(width) for figure in figures)] for names, figures in rows]
    start, end = query.span
    if query.span != ALL_TIME:
        say(f"From {format_time(start) if start else 'the start'} to {'now' if end == NEVER else format_time(end)}")
    show(Table(header, cells))
    if no_job:
        say(f"No job: boot time, idle time and unused CPUs, {no_job / total:.0%} of the total.")


def _as_json(query: SpendQuery, found: Statement, standings: Sequence[tuple[str, Standing]]) -> dict[str, object]:
    keys, (start, end) = (*VIEWS[query.by], *_figure_names(query)), query.span
    rows = _rows(query, found.lines, _JSON_DIGITS)
    return {
        "since": format_time(start) if start else None,
        "until": None if end == NEVER else format_time(end),
        "rows": [dict(zip(keys, (*names, *figures), strict=True)) for names, figures in rows],
        "total": round(sum(line.dollars for line in found.lines), _JSON_DIGITS),
        "no_job_dollars": round(sum(line.no_job_dollars for line in found.lines), _JSON_DIGITS),
        "unseen_dollars": round(found.unseen_dollars, _JSON_DIGITS),
        "is_upper_bound": bool(round(found.unseen_dollars, _JSON_DIGITS)),
        "unpriced_nodes": found.unpriced_nodes,
        "budgets": [
            {"annex": annex, "holder": each.budget.holder or None, **each.as_json()} for annex, each in standings
        ],
        "not_counted": NOT_COUNTED,
    }
