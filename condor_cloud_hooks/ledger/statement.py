"""What was spent in a span of time, by annex, owner, group, type, day or job. Every view has the same total."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..annex import NEVER, format_time
from . import runs
from .budget import ALL_TIME, DAY_S, Span
from .charges import by_day
from .ledger import Ledger, is_unseen
from .rows import Lease, Run

NO_JOB, NO_GROUP = "(no job)", "(no group)"
# The columns of each view. The first is the default.
VIEWS = {
    "": ("annex", "owner"),
    "annex": ("annex",),
    "owner": ("owner",),
    "group": ("group",),
    "type": ("type",),
    "day": ("day",),
    "job": ("job", "access_point", "owner"),
}
# In these, the time that ran no job is a part of each line. In the others it is a line of its own.
VIEWS_OF_NODES = ("annex", "type", "day")
_LAST_DAY = 10**6


class SpendQuery(NamedTuple):
    by: str = ""
    span: Span = ALL_TIME
    annex: str | None = None
    # Only what this owner's jobs cost.
    owner: str | None = None


class StatementLine(NamedTuple):
    names: tuple[str, ...]
    dollars: float
    # The part of that which paid for boot time, idle time and unused CPUs.
    no_job_dollars: float = 0


@dataclass(frozen=True)
class Statement:
    lines: list[StatementLine]
    # The part of the total that is for time in which no one saw whether a node ran, or at what price.
    unseen_dollars: float = 0
    # These are in no line.
    unpriced_nodes: int = 0


class _NodeCharge(NamedTuple):
    annex: str
    day: int
    type: str
    dollars: float
    unseen_dollars: float
    job_dollars: float


def draw_up(ledger: Ledger, query: SpendQuery, now: float) -> Statement:
    with ledger.db.transaction(writes=False):
        reader = _Reader(ledger, query, now)
        node_charges = list(reader.node_charges())
        job_charges = [] if query.by in VIEWS_OF_NODES and not query.owner else list(reader.job_charges())
        unpriced = reader.count_unpriced()
    cost: defaultdict[str, float] = defaultdict(float)
    of_jobs: defaultdict[str, float] = defaultdict(float)
    for charge in node_charges:
        cost[charge.annex] += charge.dollars
        of_jobs[charge.annex] += charge.job_dollars
    # Where nodes offer more CPUs than they have, the jobs' shares add up to more than the whole.
    scale = {annex: min(1, cost[annex] / dollars) for annex, dollars in of_jobs.items() if dollars > 0}
    lines = [StatementLine(names, dollars * scale.get(annex, 1)) for annex, names, dollars in job_charges]
    if query.owner:
        return Statement(merge(lines))
    if query.by in VIEWS_OF_NODES:
        for each in node_charges:
            name = _date(each.day) if query.by == "day" else getattr(each, query.by)
            lines.append(
                StatementLine((name,), each.dollars, each.dollars - each.job_dollars * scale.get(each.annex, 1))
            )
    else:
        for annex, dollars in cost.items():
            rest = max(0, dollars - of_jobs[annex])
            names = (annex, NO_JOB) if not query.by else (NO_JOB, "", "")[: len(VIEWS[query.by])]
            lines.append(StatementLine(names, rest, rest))
    return Statement(merge(lines), sum(each.unseen_dollars for each in node_charges), unpriced)


def merge(lines: Sequence[StatementLine]) -> list[StatementLine]:
    """Add up the lines that have the same names."""
    merged: dict[tuple[str, ...], StatementLine] = {}
    for line in lines:
        if same := merged.get(line.names):
            line = StatementLine(line.names, same.dollars + line.dollars, same.no_job_dollars + line.no_job_dollars)
        merged[line.names] = line
    return list(merged.values())


class _Reader:
    """Whole days come from the sums by day. Parts of days, and what still runs, come from the leases and runs."""

    def __init__(self, ledger: Ledger, query: SpendQuery, now: float) -> None:
        self._ledger, self._db, self._query, self._now = ledger, ledger.db, query, now
        start, end = query.span
        first, last = math.ceil(start / DAY_S), _LAST_DAY if end == NEVER else math.floor(end / DAY_S)
        edges = [Span(start, first * DAY_S), Span(last * DAY_S, min(end, (last + 1) * DAY_S))]
        self._edges = (
            [query.span] if first > last else [edge for edge in edges if edge.start < min(edge.end, now + DAY_S)]
        )
        self._values = {"first": first, "last": last, "start": start, "end": end, **query._asdict(), "span": None}
        self._of_annex = "annex = :annex" if query.annex else "true"
        self._of_owner = "owner = :owner" if query.owner else "true"
        self._open_runs = runs.open_runs(ledger.db, query.annex)
        self._runs_at_edges = [(edge, run) for edge in self._edges for run in self._ended_runs(edge)]

    def node_charges(self) -> Iterator[_NodeCharge]:
        key = {"day": "day", "type": "type"}.get(self._query.by, "annex")
        sums = f"""SELECT annex, day, type, total(dollars), total(unseen_dollars), total(job_dollars) FROM node_charges
            WHERE {self._of_annex} AND day >= :first AND day < :last GROUP BY annex, {key}"""
        yield from map(_NodeCharge._make, self._db.query(sums, self._values))
        for edge in self._edges:
            # A lease is charged for its first minute even if it ends sooner.
            overlaps = f"{self._of_annex} AND (ended_at IS NULL OR ended_at > :start - 3600) AND started_at < :end"
            for lease in self._db.select(Lease, overlaps, self._values | edge._asdict()):
                for day, dollars in _within(edge, lease.mean_price, lease.started_at, lease.charged_until):
                    yield _NodeCharge(lease.annex, day, lease.type, dollars, dollars * lease.is_bound, 0)
        for lease in self._ledger.open_leases(self._query.annex):
            until, unseen = lease.spent_until(self._now), is_unseen(lease, self._now)
            for day, dollars in _within(self._query.span, lease.price or 0, lease.charged_until, until):
                yield _NodeCharge(lease.annex, day, lease.type, dollars, dollars * unseen, 0)
        for run, day, dollars in self._unsummed_run_charges():
            yield _NodeCharge(run.annex, day, run.type, 0, 0, dollars)

    def job_charges(self) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Each has the annex, the line's names and the dollars."""
        by, wanted = self._query.by, f"{self._of_annex} AND {self._of_owner}"
        if by == "job" or (by == "type" and self._query.owner):  # The sums by day do not tell these.
            clipped = "price * (min(charged_until, :end) - max(charged_from, :start)) / 3600"
            each_run = f"""SELECT annex, {by}, access_point, owner, {clipped} FROM runs
                WHERE {wanted} AND has_ended IN (0, 1) AND charged_until > :start AND charged_from < :end"""
            for annex, name, point, owner, dollars in self._db.query(each_run, self._values):
                yield annex, (name, point, owner) if by == "job" else (name,), dollars
            return
        keys = "annex, owner, acct_group" + ", day" * (by == "day")
        sums = f"""SELECT annex, day, owner, acct_group, total(dollars) FROM owner_charges
            WHERE {wanted} AND day >= :first AND day < :last GROUP BY {keys}"""
        rows: list[Any] = self._db.query(sums, self._values)
        for run, day, dollars in self._unsummed_run_charges():
            if self._query.owner in (None, run.owner):
                rows.append((run.annex, day, run.owner, run.acct_group, dollars))
        for annex, day, owner, group, dollars in rows:
            named = {"annex": annex, "owner": owner, "group": group or NO_GROUP, "day": _date(day)}
            yield annex, tuple(named[column] for column in VIEWS[by]), dollars

    def count_unpriced(self) -> int:
        count = f"""SELECT count(*) FROM leases INDEXED BY unpriced_leases
            WHERE price IS NULL AND {self._of_annex} AND started_at < :end AND coalesce(ended_at, :end) > :start"""
        return int(self._db.value(count, self._values))

    def _unsummed_run_charges(self) -> Iterator[tuple[Run, int, float]]:
        for span, run in (*self._runs_at_edges, *((self._query.span, run) for run in self._open_runs)):
            for day, dollars in _within(span, run.price, run.charged_from, run.charged_until):
                yield run, day, dollars

    def _ended_runs(self, edge: Span) -> list[Run]:
        overlaps = f"has_ended = 1 AND charged_until > :start AND charged_from < :end AND {self._of_annex}"
        return self._db.select(Run, overlaps, self._values | edge._asdict())


def _within(span: Span, hourly: float, start: float, end: float) -> Iterator[tuple[int, float]]:
    return by_day(hourly, max(start, span.start), min(end, span.end))


def _date(day: int) -> str:
    return format_time(day * DAY_S)[:10]
