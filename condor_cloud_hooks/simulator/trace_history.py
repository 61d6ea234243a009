"""A trace from the output of `condor_history -json`."""

import functools
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from ..annex import AnnexError
from ..planner import fit, queue_file
from ..pool import requirements
from ..pool.classads import number, text
from ..pool.jobs import NOT_IN_A_SLOT, PARALLEL, JobGroup, Likeness, workflow_of
from .job_filter import JobFilter
from .trace import LONGEST_S, MAX_JOBS, UNDATED_START, Needs, Trace, TraceJob

_TOOL = "condor_history"
_OF_NEEDS = (*queue_file.NEEDS, "User", "Owner", "Cmd", "JobBatchName", "DAGManJobId", "MaxRuntime")
_OF_A_RUN = """ClusterId ProcId GlobalJobId JobUniverse QDate CommittedTime JobCurrentStartDate CompletionDate
    RemoteWallClockTime DAGNodeName DAGParentNodeNames""".split()  # noqa: SIM905
# A longer gap after a job's parents came from a throttle or an outage of the real pool.
_LONGEST_LAG_S = 30


class _Entry(NamedTuple):
    job: TraceJob
    node: str
    parent_nodes: list[str]
    completed_at: float


def read(file: Path, served: JobFilter) -> Trace:
    needs_of = functools.lru_cache(10_000)(lambda attributes: _needs(queue_file.ad_of(attributes, file, _TOOL)))
    entries: dict[int | str, _Entry] = {}
    left_out, seen = Counter[str](), set()
    for ad in queue_file.ads(file, _TOOL, (*_OF_NEEDS, *_OF_A_RUN)):
        id = f"{number(ad, 'clusterid', 0.0):.0f}.{number(ad, 'procid', 0.0):.0f}"
        submitted_at, runtime_s = number(ad, "qdate", None), _runtime_s(ad)
        if submitted_at is None or not 0 <= submitted_at < 2 * UNDATED_START:
            raise AnnexError(f"{file}: job {id} has no QDate: write it again with `{_TOOL} -json`, and no -attributes")
        if (whole_id := text(ad, "globaljobid")) and whole_id in seen:
            left_out["they are in the file twice"] += 1
        elif ad.get("jobuniverse") in (*NOT_IN_A_SLOT, PARALLEL):
            left_out["their universe runs on no annex"] += 1
        elif runtime_s is None:
            left_out["they never ran"] += 1
        elif reason := served.why_not(ad):
            left_out[reason] += 1
        elif isinstance(needs := needs_of(queue_file.significant(ad, _OF_NEEDS)), str):
            left_out[needs] += 1
        else:
            id = f"{id}#{len(entries)}" if id in entries else id  # It is of another access point.
            parent_nodes = text(ad, "dagparentnodenames").replace(",", " ").split()
            job = TraceJob(id, submitted_at, runtime_s, needs)
            entries[id] = _Entry(job, text(ad, "dagnodename"), parent_nodes, number(ad, "completiondate", 0.0))
        seen.add(whole_id)
        if len(entries) > MAX_JOBS:
            raise AnnexError(f"{file} has over {MAX_JOBS:,} jobs: split it by time")
    return _linked(sorted(entries.values(), key=_order_of_submission), left_out)


def _order_of_submission(entry: _Entry) -> tuple[float, ...]:
    return entry.job.submit_s, *map(int, str(entry.job.id).partition("#")[0].split("."))


def _runtime_s(ad: dict[str, Any]) -> float | None:
    """The work that counted, without the runs that were lost."""
    started_at, ended_at = number(ad, "jobcurrentstartdate", 0.0), number(ad, "completiondate", 0.0)
    last_run_s = ended_at - started_at if started_at and ended_at else 0
    known = (number(ad, "committedtime", 0.0), last_run_s, number(ad, "remotewallclocktime", 0.0))
    return next((seconds for seconds in known if 0 < seconds <= LONGEST_S), 0 if started_at else None)


def _needs(ad: Any) -> Needs | str:
    """Or else why the job has none that a node could meet."""
    group = JobGroup(ad, 1)
    if problem := fit.request_problem(group):
        return problem
    size = fit.size_of(group) or fit.least_size_of(group)
    max_runtime_s = max(0, group.number("MaxRuntime"))
    return Needs(size, Likeness.of(ad), max_runtime_s, workflow_of(ad), requirements.architectures(ad))


def _linked(entries: list[_Entry], left_out: Counter[str]) -> Trace:
    """A workflow's job follows its parents, and not the time at which it followed them in the real pool."""
    start = entries[0].job.submit_s if entries else 0
    jobs, of_node = [], defaultdict[tuple[str, str], list[_Entry]](list)
    for entry in entries:
        job, workflow = entry.job, entry.job.needs.workflow
        if parents := [each for name in entry.parent_nodes for each in of_node[workflow, name] if workflow]:
            lag_s = min(_LONGEST_LAG_S, max(0, job.submit_s - max(each.completed_at for each in parents)))
            jobs.append(job._replace(submit_s=0, parents=[each.job.id for each in parents], lag_s=lag_s))
        else:
            jobs.append(job._replace(submit_s=job.submit_s - start))
        of_node[workflow, entry.node].append(entry)
    # Leases are written as dates, which have to be plausible.
    return Trace(jobs, start if start > 1e9 else UNDATED_START, left_out)
