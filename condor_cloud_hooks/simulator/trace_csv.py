"""A trace from a CSV file."""

import functools
import graphlib
import re
from collections import Counter
from pathlib import Path
from typing import Any

from ..annex import AnnexError
from ..planner import csv_file
from ..planner.csv_file import whole
from ..planner.model import Size
from ..pool.jobs import Likeness
from .job_filter import JobFilter
from .trace import LONGEST_S, MAX_JOBS, Needs, Trace, TraceJob

COLUMNS = ("job", "submit_s", "runtime_s", "cpus", "memory_mib")
OPTIONAL = ("owner", "batch", "max_runtime_s", "parents")
MAX_FILE_BYTES = 128 * 2**20
# condor_submit always asks for some disk.
_DISK_KIB = 1024


def read(file: Path, served: JobFilter) -> Trace:
    text = csv_file.text_of(file, MAX_FILE_BYTES, "which is too much to simulate: split it by time")
    if text.count("\n") > 2 * MAX_JOBS or len(jobs := csv_file.read(text, file, COLUMNS, _job, OPTIONAL)) > MAX_JOBS:
        raise AnnexError(f"{file} has over {MAX_JOBS:,} jobs: split it by time")
    _check_parents(jobs, file)
    # The file names no workflows, so an owner's jobs that have parents or children count as one.
    linked = {id for job in jobs if job.parents for id in (job.id, *job.parents)}
    why_not = functools.cache(lambda needs: served.why_not(_ad(needs)))
    left_out = {job.id: reason for job in jobs if (reason := why_not(job.needs))}
    kept = [
        job._replace(
            needs=job.needs._replace(workflow=f"of {job.needs.likeness.owner}"),
            parents=[id for id in job.parents if id not in left_out],
        )
        if job.id in linked
        else job
        for job in jobs
        if job.id not in left_out
    ]
    return Trace(kept, left_out=Counter(left_out.values()))


def _ad(needs: Needs) -> dict[str, Any]:
    (owner, _, batch), size = needs.likeness, needs.size
    requests = {"requestcpus": size.cpus, "requestmemory": size.memory_mib, "requestgpus": 0}
    return {"owner": owner, "user": owner, "jobbatchname": batch, "maxruntime": needs.max_runtime_s or None, **requests}


def _job(row: dict[str, str], separator: str) -> TraceJob:
    def seconds(column: str, if_empty: str = "") -> float:
        value = csv_file.decimal(row[column] or if_empty, column, separator)
        if value is None or value > LONGEST_S:
            raise ValueError(f"{column} is {row[column][:40]!a}: write a number of seconds, from 0 to ten years")
        return value

    if not re.fullmatch(r"(\d{1,9}([ ;]+|$))*", row["parents"], re.ASCII):
        raise ValueError(f"parents is {row['parents'][:40]!a}: write job numbers, with spaces between them")
    parents = tuple(dict.fromkeys(map(int, row["parents"].replace(";", " ").split())))
    size = Size.requested(whole(row, "cpus", 1), whole(row, "memory_mib", 0), 0, _DISK_KIB)
    needs = Needs(size, Likeness(row["owner"], batch=row["batch"]), seconds("max_runtime_s", "0"))
    return TraceJob(
        whole(row, "job", 0), seconds("submit_s", "0" if parents else ""), seconds("runtime_s"), needs, parents
    )


def _check_parents(jobs: list[TraceJob], file: Path) -> None:
    ids = Counter(job.id for job in jobs)
    for job in jobs:
        if ids[job.id] > 1:
            raise AnnexError(f"{file} has job {job.id} twice: give each job a number of its own")
        if missing := [parent for parent in job.parents if parent not in ids]:
            raise AnnexError(
                f"{file} has no job {missing[0]}, a parent of job {job.id}: add it, or correct the parents"
            )
    try:
        graphlib.TopologicalSorter({job.id: job.parents for job in jobs if job.parents}).prepare()
    except graphlib.CycleError as error:
        raise AnnexError(f"{file}: job {error.args[1][0]} is its own ancestor: correct the parents") from None
