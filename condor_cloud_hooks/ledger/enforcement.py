"""Holding owners and groups to their budgets, on any annex. Jobs that have to leave go back to the queue."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..condor import CondorError
from ..pool import access_points, job_runs
from ..pool.access_points import AccessPoint
from ..pool.classads import number, text
from ..pool.jobs import IDLE, RUNNING
from ..pool.site import Site
from ..pool.start_limits import StartLimit
from .allowances import VACATE_AHEAD_S, Allowances, IdleJobs, price_per_cpu
from .budget import Scope
from .ledger import Ledger
from .rows import Lease, Run
from .run_times import RunTimes

_ATTRIBUTES = ("JobStatus", "User", "AcctGroup", "AccountingGroup", "Cmd", "MaxRuntime", "RequestCpus")
_IDLE_ANNEX_JOBS = f"JobStatus == {IDLE} && (MayUseAWS =?= true || TargetAnnexName =!= undefined)"


class _Queues(NamedTuple):
    # Grouped ads, each with its access point.
    idle: list[tuple[str, Any]]
    # All running jobs, by access point and user.
    running: Counter[tuple[str, str]]


def annexes_to_enforce(ledger: Ledger) -> list[str]:
    return [name for (name,) in ledger.db.query("SELECT DISTINCT annex FROM budgets WHERE scope != ?", [Scope.ANNEX])]


def enforce(
    ledger: Ledger, site: Site, put_in_force: Callable[[list[StartLimit]], None], say: Callable[[str], None]
) -> None:
    """The limits come first, or a job that is sent back would start again at once."""
    now, limits, leaving = time.time(), [], []
    running = {name: leases for name in annexes_to_enforce(ledger) if (leases := ledger.open_leases(name))}
    points = access_points.find(site)[0] if running else []
    queues = _read_queues(points)
    for annex, leases in running.items():
        allowances = Allowances(ledger, annex, now)
        leaving += [(annex, allowance, *allowance.to_vacate(now)) for allowance in allowances.all()]
        limits += _limits(annex, leases, allowances, queues, RunTimes(ledger.db), now)
    try:
        put_in_force(limits)
    finally:
        for annex, allowance, asked, killed in leaving:
            if asked or killed:
                budget = allowance.budget
                say(f"{len(asked + killed)} job(s) leave {annex}: the {budget.scope} {budget.holder} has {budget}")
                _vacate(points, asked, fast=False)
                _vacate(points, killed, fast=True)


def _read_queues(points: Sequence[AccessPoint]) -> _Queues:
    queues = _Queues([], Counter())
    for point in points:
        from ..pool import queue  # Late: most pools have no such budgets, and need no ClassAds here.

        with contextlib.suppress(CondorError):  # Its limited users then start nothing.
            for ad in queue.job_ads(
                _IDLE_ANNEX_JOBS, [*_ATTRIBUTES, "MayUseAWS", "TargetAnnexName"], point.address, "-group-by"
            ):
                queues.idle.append((point.machine, ad))
            for ad in queue.job_ads(f"JobStatus == {RUNNING}", ["JobStatus", "User"], point.address, "-group-by"):
                queues.running[point.machine, text(ad, "User")] += ad["JobCount"]
    return queues


def _limits(
    annex: str, leases: Sequence[Lease], allowances: Allowances, queues: _Queues, times: RunTimes, now: float
) -> list[StartLimit]:
    per_cpu = price_per_cpu(leases)
    wanting = [(machine, ad) for machine, ad in queues.idle if text(ad, "TargetAnnexName") in ("", annex)]
    idle = [
        IdleJobs.of(ad, ad["JobCount"], per_cpu * max(1, number(ad, "RequestCpus", 1.0)), times) for _, ad in wanting
    ]
    # No more can start than the annex has CPUs, however long the queue is.
    cpus = sum(max(1, lease.cpus) for lease in leases)
    admitted = allowances.admit([jobs._replace(amount=min(jobs.amount, cpus)) for jobs in idle])
    tight = {allowance.budget for _, allowance in admitted if allowance}
    # Jobs that are submitted before the next pass could take the whole annex.
    flood = sum(lease.price or 0 for lease in leases) * VACATE_AHEAD_S / 3600
    limits = []
    for allowance in allowances.all():
        budget = allowance.budget
        if budget in tight or allowance.standing(now).left < flood:
            owner, group = (budget.holder, "") if budget.scope is Scope.OWNER else ("", budget.holder)
            limit, may_start = StartLimit(annex, owner, group, {}), Counter[tuple[str, str]]()
            for (machine, _), jobs, (count, _) in zip(wanting, idle, admitted, strict=True):
                if count and limit.applies_to(jobs.owner, jobs.acct_group):
                    may_start[machine, jobs.owner] += count
            for (machine, user), count in sorted(may_start.items()):
                limit.most_running.setdefault(machine, {})[user] = queues.running[machine, user] + count
            limits.append(limit)
    return limits


def _vacate(points: Sequence[AccessPoint], leaving: Sequence[Run], fast: bool) -> None:
    jobs = defaultdict(list)
    for run in leaving:
        jobs[run.access_point].append(run.job)
    for point in points:
        with contextlib.suppress(CondorError):  # A job may have left by itself. The next pass tries again.
            job_runs.vacate(point, jobs[point.machine], fast)
