"""Charging time to leases and to runs, and keeping the sums by day in step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..clouds.market import PriceStep
from .budget import DAY_S
from .database import Database
from .rows import Lease, Run

_ADD_TO_NODES = """INSERT INTO node_charges VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (annex, day, type) DO UPDATE SET
    dollars = dollars + excluded.dollars, unseen_dollars = unseen_dollars + excluded.unseen_dollars,
    job_dollars = job_dollars + excluded.job_dollars"""
_ADD_TO_ANNEX = """INSERT INTO annexes VALUES (?, ?, ?) ON CONFLICT (annex) DO UPDATE SET
    dollars = dollars + excluded.dollars, unseen_dollars = unseen_dollars + excluded.unseen_dollars"""
_ADD_TO_OWNERS = """INSERT INTO owner_charges VALUES (?, ?, ?, ?, ?) ON CONFLICT (annex, day, owner, acct_group)
    DO UPDATE SET dollars = dollars + excluded.dollars"""
_NOTE_USER = """INSERT INTO annex_users VALUES (?, ?, ?) ON CONFLICT (annex, user)
    DO UPDATE SET active_at = max(active_at, excluded.active_at)"""


def by_day(hourly: float, start: float, end: float) -> Iterator[tuple[int, float]]:
    """Split the cost of a stretch of time at each midnight."""
    while start < end:
        day = int(start // DAY_S)
        until = min(end, (day + 1) * DAY_S)
        yield day, hourly * (until - start) / 3600
        start = until


class Charges:
    """Gathers changes to leases and runs. `save` writes them together with their sums, in the caller's transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._leases: dict[str, Lease] = {}
        self._runs: list[Run] = []
        # By annex, day and type.
        self._dollars: defaultdict[tuple[str, int, str], float] = defaultdict(float)
        self._unseen: defaultdict[tuple[str, int, str], float] = defaultdict(float)
        self._of_jobs: defaultdict[tuple[str, int, str], float] = defaultdict(float)
        # By annex, day, owner and group.
        self._of_owners: defaultdict[tuple[str, int, str, str], float] = defaultdict(float)

    def keep(self, lease: Lease) -> Lease:
        self._leases[lease.id] = lease
        return lease

    def charge(self, lease: Lease, until: float, steps: Sequence[PriceStep] = (), unseen: bool = False) -> Lease:
        """Charge a lease up to that time: at its own price, and from each step's time at that step's."""
        until = lease.billed_until(until)
        if lease.price is None:
            return self.keep(lease)
        if until < lease.charged_until:  # A listing showed it alive after its end.
            return self.keep(self._add(lease, -lease.price, until, lease.charged_until)._replace(charged_until=until))
        price = lease.price
        for step in (*(step for step in steps if step.since < until), PriceStep(until, -1)):
            if step.since > lease.charged_until:
                lease = self._add(lease, price, lease.charged_until, step.since, unseen)
                lease = lease._replace(charged_until=step.since, price=price, is_bound=lease.is_bound or unseen)
            price = step.price
        return self.keep(lease)

    def replace_run(self, before: Run | None, after: Run) -> None:
        self._runs.append(after)
        for run, sign in ((before, -1), (after, 1)):
            if run and run.has_ended:
                for day, dollars in by_day(sign * run.price, run.charged_from, run.charged_until):
                    self._of_jobs[run.annex, day, run.type] += dollars
                    self._of_owners[run.annex, day, run.owner, run.acct_group] += dollars

    def save(self) -> None:
        db, leases = self._db, self._leases.values()
        db.save(Lease, leases)
        db.save(Run, self._runs)
        keys = self._dollars.keys() | self._of_jobs.keys()
        db.for_each(_ADD_TO_NODES, [(*key, self._dollars[key], self._unseen[key], self._of_jobs[key]) for key in keys])
        db.for_each(_ADD_TO_ANNEX, [(key[0], self._dollars[key], self._unseen[key]) for key in keys])
        db.for_each(_ADD_TO_OWNERS, [(*key, dollars) for key, dollars in self._of_owners.items()])
        in_order = sorted(leases, key=lambda lease: lease.charged_until)
        active = {(lease.annex, lease.user): lease.charged_until for lease in in_order}
        db.for_each(_NOTE_USER, [(*key, moment) for key, moment in active.items()])

    def _add(self, lease: Lease, hourly: float, start: float, end: float, unseen: bool = False) -> Lease:
        for day, dollars in by_day(hourly, start, end):
            self._dollars[lease.annex, day, lease.type] += dollars
            self._unseen[lease.annex, day, lease.type] += dollars * unseen
        return lease._replace(cost=lease.cost + hourly * (end - start) / 3600)
