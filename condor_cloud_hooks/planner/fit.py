"""Whether a job fits a machine. `plan`, the autoscaler and `create`'s warnings all go by this."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..pool import requirements
from ..pool.jobs import JobGroup
from .model import Candidate, Size

# In the order of Size's fields.
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestGpus", "RequestDisk")
# A partitionable slot takes no job that leaves one of these out.
_NEEDED_REQUESTS = {"RequestCpus": "request_cpus", "RequestMemory": "request_memory", "RequestDisk": "request_disk"}
_LARGEST_REQUEST = 1e15


class Fit(NamedTuple):
    size: Size
    # The instance types that the job's requirements match; None for all.
    types: frozenset[str] | None


def size_of(group: JobGroup) -> Size | None:
    """What one of the jobs takes. None where a request is not a number by itself, as when it refers to the slot."""
    requests = [group.number(name, math.nan) if name in group.ad else 0 for name in _REQUESTS]
    return Size.requested(*requests) if all(0 <= request < _LARGEST_REQUEST for request in requests) else None


def least_size_of(group: JobGroup) -> Size:
    """What one of the jobs takes by those of its requests that are numbers."""
    return Size.requested(*(min(max(0, group.number(name)), _LARGEST_REQUEST) for name in _REQUESTS))


def request_problem(group: JobGroup) -> str:
    """Why no slot of any size would take the jobs. Empty if one would."""
    for name, command in _NEEDED_REQUESTS.items():
        if name not in group.ad or group.number(name) < 0:
            return f"their {command} is undefined or negative"
    if group.number("RequestGpus") % 1:
        return "their request_gpus is not a whole number"
    return ""


def with_room(size: Size | None, candidates: Iterable[Candidate]) -> list[Candidate]:
    """The candidates that hold one such job. A job of no size of its own takes what the slot has."""
    return [each for each in candidates if size is None or size.copies_in(each.size)]


class ArchitectureMatcher:
    """Matches jobs to machines of which only the size and the architecture are known."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._candidates = candidates
        self._types: dict[tuple[str, ...], frozenset[str]] = {}

    def types_for(self, group: JobGroup) -> frozenset[str]:
        archs = requirements.architectures(group.ad)
        if archs not in self._types:
            self._types[archs] = frozenset(each.type for each in self._candidates if each.arch in archs)
        return self._types[archs]

    def match(self, group: JobGroup) -> Fit | str:
        """Return the jobs' fit, or the reason why they have none."""
        if problem := request_problem(group):
            return problem
        if size := size_of(group):
            return Fit(size, self.types_for(group))
        return "their requests are negative, or not numbers by themselves"
