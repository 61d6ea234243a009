"""Reads a trace in either form, and leaves out the jobs that the annex would not serve."""

from collections.abc import Collection
from pathlib import Path

from ..annex import AnnexError
from . import trace_csv, trace_history
from .job_filter import JobFilter
from .trace import Trace


def read(file: Path, constraint: str = "", owners: Collection[str] = ()) -> Trace:
    if file.exists() and not file.is_file():
        raise AnnexError(f"{file} is not a file: save the trace as one, as with `condor_history -json > FILE`")
    with open(file, encoding="utf-8-sig", errors="replace") as opened:
        is_json = opened.read(4096).lstrip()[:1] in ("[", "{", "")
    read_form = trace_history.read if is_json else trace_csv.read
    trace = read_form(file, JobFilter(constraint, owners, file))
    if not trace.jobs:
        why = "".join(f"; {count:,} are left out, as {reason}" for reason, count in trace.left_out.most_common())
        raise AnnexError(f"{file} has no job to simulate{why}")
    return trace
