"""Charging each run of a job for its share of its node, by CPUs."""

import time
from collections.abc import Sequence

from ..annex import SWEEP_LAG_S
from ..clouds import INSTANCE_ID_PATTERN
from ..condor import CondorError
from ..pool import access_points, job_runs
from ..pool.job_runs import JobRun
from ..pool.site import Site
from .charges import Charges
from .database import Database
from .ledger import Ledger
from .rows import Lease, Run

# Shadows write their records side by side, and a remote clock may differ.
OVERLAP_S = 60
# A job outlasts a vanished node by its job lease, and only then leaves a record.
JOB_LEASE_S = 3600
_BY_KEY = "instance = ? AND job = ? AND started_at = ? AND access_point = ?"


def refresh(ledger: Ledger, site: Site, unless_within_s: float = 0) -> list[str]:
    """Enter what every access point knows of jobs on the ledger's nodes, and return the problems."""
    db, now = ledger.db, time.time()
    is_fresh = 0 <= now - (db.value("SELECT max(read_until) FROM access_points") or 0) < unless_within_s
    if is_fresh or not _may_have_news(db):
        return []
    points, problems = access_points.find(site)
    for point in points:
        since = db.value("SELECT read_until FROM access_points WHERE name = ?", [point.machine])
        if since is None:
            since = db.value("SELECT max(runs_count_from, (SELECT min(started_at) FROM leases)) FROM ledger")
        try:
            found = job_runs.read(point, INSTANCE_ID_PATTERN, since - OVERLAP_S)
        except CondorError as error:
            problems.append(f"the jobs of {point.machine} are not charged up to now, because {str(error).rstrip('.')}")
        else:
            record(ledger, point.machine, found, now)
    if not problems:
        db.query("UPDATE ledger SET runs_read_at = ?", [now])
    return problems


def record(ledger: Ledger, access_point: str, found: Sequence[JobRun], now: float) -> None:
    """Enter an access point's running jobs, and the runs that have ended since it was last read."""
    db = ledger.db
    with ledger.charging() as charges:
        read_until = db.value("SELECT read_until FROM access_points WHERE name = ?", [access_point]) or 0
        if now < read_until <= time.time():  # Another process has read it since.
            return
        count_from = db.value("SELECT runs_count_from FROM ledger")
        leases = ledger.leases({each.instance for each in found})
        running = {_key(run): run for run in open_runs(db) if run.access_point == access_point}
        # A run that is both in the queue and in the history has ended.
        latest = {_key(each): each for each in sorted(found, key=lambda each: each.ended_at is not None)}
        for key, each in latest.items():
            before = running.pop(key, None) or next(iter(db.select(Run, _BY_KEY, [*key, access_point])), None)
            if each.instance in leases and not (before and before.completed is not None):
                charges.replace_run(before, _charged(each, access_point, leases[each.instance], count_from, now))
        for run in running.values():  # Its shadow left no record, so it pays up to when it was last seen.
            charges.replace_run(run, run._replace(has_ended=True))
        db.query("INSERT OR REPLACE INTO access_points VALUES (?, ?)", [access_point, now])


def end_with_nodes(db: Database, charges: Charges, ended: Sequence[Lease]) -> None:
    """No run pays for time after its node's end."""
    for lease in ended:
        end = lease.latest_end
        for run in db.select(Run, "instance = ? AND (NOT has_ended OR charged_until > ?)", [lease.id, end]):
            until = max(run.charged_from, min(run.charged_until, end))
            charges.replace_run(run, run._replace(charged_until=until, has_ended=True))


def open_runs(db: Database, annex: str | None = None) -> list[Run]:
    return db.select(Run, "has_ended = 0 AND annex = coalesce(?, annex)", [annex])


def owners_on(db: Database, instance: str) -> set[str]:
    return {owner for (owner,) in db.query("SELECT DISTINCT owner FROM runs WHERE instance = ?", [instance])}


def _key(run: Run | JobRun) -> tuple[str, str, float]:
    return run.instance, run.job, run.started_at


def _charged(run: JobRun, access_point: str, lease: Lease, count_from: float, now: float) -> Run:
    start = max(run.started_at, lease.started_at, count_from)
    until = min(run.ended_at or now, now, lease.latest_end)
    return Run(
        job=run.job,
        started_at=run.started_at,
        access_point=access_point,
        instance=lease.id,
        annex=lease.annex,
        type=lease.type,
        owner=run.owner,
        acct_group=run.acct_group,
        command=run.command,
        max_runtime_s=run.max_runtime_s,
        price=lease.mean_price * min(1, run.cpus / max(1, lease.cpus)),
        charged_from=start,
        charged_until=max(start, until),
        has_ended=run.ended_at is not None or lease.ended_at is not None,
        completed=None if run.ended_at is None else run.completed,
        batch=run.batch,
    )


def _may_have_news(db: Database) -> bool:
    read_at = db.value("SELECT runs_read_at FROM ledger")
    last_end = db.value("SELECT max(ended_at) FROM leases") or 0
    last_lease_end = db.value("SELECT max(max(lease_end, coalesce(seen_at, 0))) FROM leases WHERE ended_at IS NULL")
    latest = max(last_end, last_lease_end + SWEEP_LAG_S if last_lease_end else 0)
    return bool(latest and read_at < latest + JOB_LEASE_S)
