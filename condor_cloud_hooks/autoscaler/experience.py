"""How long jobs are expected to run, by the finished and the running jobs that look like them. Pure."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..ledger.run_times import LEARNT_FROM, PastRuns
from ..pool.jobs import Likeness
from .nodes import JobOnNode

# A job that has outlasted all like it counts for the first multiple of its age in their mean. Its slot is counted on
# only from the second.
OVERTIME, LONG_OVERTIME = 1.3, 3
# A slot is counted on once this share of the jobs like its own would have ended.
LIKELY = 0.75
# The spread of jobs of which nothing is known, and how many runs that guess is worth.
USUAL_SPREAD, GUESS_WEIGHT = 0.8, 3


class Experience(NamedTuple):
    """What is known of one likeness of job."""

    # Of the finished runs, shortest first.
    lengths_s: Sequence[float]
    # Of those that still run.
    ages_s: Sequence[float]

    @property
    def is_known(self) -> bool:
        return bool(self.lengths_s)

    def mean_s(self, longest_s: float) -> float:
        """No run counts for more than `longest_s`. Until one has finished, the oldest's age is all that is known."""
        if not self.lengths_s:
            return min(longest_s, max(self.ages_s, default=0))
        running = [_length_s(self.lengths_s, age_s, 0.5) or OVERTIME * age_s for age_s in self.ages_s]
        lengths_s = [each if each < longest_s else longest_s for each in (*self.lengths_s, *running)]
        return sum(lengths_s) / len(lengths_s)

    @property
    def spread(self) -> float:
        """The run times' standard deviation, as a share of their mean."""
        count, total = len(self.lengths_s), sum(self.lengths_s)
        if count < GUESS_WEIGHT or not total:
            return USUAL_SPREAD
        seen = math.sqrt(max(0, count * sum(each * each for each in self.lengths_s) / total**2 - 1))
        return (GUESS_WEIGHT * USUAL_SPREAD + count * seen) / (GUESS_WEIGHT + count)


class Experiences:
    def __init__(self, past: Callable[[Likeness], PastRuns], running: Iterable[JobOnNode], now: float) -> None:
        self._past, self._now = past, now
        self._starts: defaultdict[Likeness, list[float]] = defaultdict(list)
        for job in sorted(running, key=lambda job: job.started_at):
            self._starts[job.likeness].append(job.started_at)

    def of(self, likeness: Likeness) -> Experience:
        """Long jobs pile up among the running. Only those that began with the finished ones are a fair sample."""
        lengths_s, first_at, last_at = self._past(likeness)
        starts = [at for at in self._starts[likeness] if at >= first_at]
        newer = starts[bisect.bisect_right(starts, last_at) :]
        if newer and lengths_s and self._now - newer[0] > LONG_OVERTIME * max(1, lengths_s[-1]):
            lengths_s, starts = (), newer  # None has finished since, so today's jobs are not like those.
        return Experience(lengths_s, [max(0, self._now - at) for at in starts[:LEARNT_FROM]])

    def end_of(self, job: JobOnNode) -> float:
        age_s = self._now - job.started_at
        length_s = _length_s(self._past(job.likeness).lengths_s, age_s, LIKELY)
        oldest_s = self._now - self._starts[job.likeness][0]
        return job.started_at + (length_s or max(LONG_OVERTIME * max(1, age_s), oldest_s))


def _length_s(lengths_s: Sequence[float], age_s: float, share: float) -> float | None:
    """Of the runs that got past that age, the length within which this share ended. None if there were none."""
    first = bisect.bisect_right(lengths_s, age_s)
    return lengths_s[first + int(share * (len(lengths_s) - first))] if first < len(lengths_s) else None
