"""A workload to simulate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..planner.model import Size
from ..pool.jobs import Likeness

MAX_JOBS = 1_000_000
# For a submission and for a run.
LONGEST_S = 10 * 366 * 86400
# A trace without dates starts here, on the first of a month that is also a Monday.
UNDATED_START = 1_861_920_000


class Needs(NamedTuple):
    """All that an autoscaler can know of a job before it has run."""

    size: Size
    likeness: Likeness
    max_runtime_s: float = 0
    workflow: str = ""
    archs: tuple[str, ...] = ("x86_64",)


class TraceJob(NamedTuple):
    id: int | str
    # The earliest time. A job with parents is submitted when the last of them has ended.
    submit_s: float
    runtime_s: float
    needs: Needs
    parents: Sequence[int | str] = ()
    # How long after their end.
    lag_s: float = 0


@dataclass(frozen=True)
class Trace:
    jobs: Sequence[TraceJob]
    # The Unix time of second 0.
    start: float = UNDATED_START
    # How many of the file's jobs are not among these, by the reason.
    left_out: Counter[str] = field(default_factory=Counter)
