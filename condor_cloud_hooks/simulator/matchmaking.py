"""A model of HTCondor's queue, its negotiator and its reuse of claims, at their default settings."""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..annex import NEVER
from .machine import Machine, Stay
from .trace import Needs, TraceJob

CLAIM_WORKLIFE_S = 1200
# The claim of a job that has children is kept for so long, for them.
DAGMAN_HOLD_CLAIM_TIME_S = 20


class Waiting(NamedTuple):
    # Its place in the order of submission.
    number: int
    since: float
    job: TraceJob


class Matchmaker:
    def __init__(self, on_start: Callable[[Stay], None]) -> None:
        self._on_start, self._numbers = on_start, itertools.count()
        # By owner, and then by what the jobs need.
        self.queue: defaultdict[str, dict[Needs, deque[Waiting]]] = defaultdict(dict)
        # By owner, the last run in each claim that is being kept.
        self._held: defaultdict[str, dict[Stay, None]] = defaultdict(dict)
        self._cpus_in_use: Counter[str] = Counter()

    def submit(self, job: TraceJob, now: float) -> None:
        own = self.queue[job.needs.likeness.owner]
        own.setdefault(job.needs, deque()).append(Waiting(next(self._numbers), now, job))
        held = self._held[job.needs.likeness.owner]
        if last := next((last for last in held if self.reuse_claim(last, now)), None):
            del held[last]

    def negotiate(self, machines: Iterable[Machine], now: float) -> bool:
        """The owner with the fewest CPUs is served next, oldest job first. Return whether any job started."""
        by_rank = sorted((each for each in machines if each.free.cpus and each.has_joined), key=_rank)
        if not by_rank:
            return False
        oldest_first = {
            owner: sorted((jobs[0].number, needs, 0) for needs, jobs in own.items())
            for owner, own in self.queue.items()
        }
        turns, has_matched = sorted((self._cpus_in_use[owner], owner) for owner in oldest_first), False
        while turns:
            _, owner = heapq.heappop(turns)
            _, needs, first = heapq.heappop(oldest_first[owner])
            for at in range(first, len(by_rank)):
                if by_rank[at].has_room_for(needs.size, now) and by_rank[at].admits(needs, now):
                    by_rank[at].claim(needs.size)
                    self._cpus_in_use[owner] += needs.size.cpus
                    self._start(Stay(self._take(needs), by_rank[at], needs.size, now, now))
                    has_matched = True
                    if jobs := self.queue.get(owner, {}).get(needs):
                        heapq.heappush(oldest_first[owner], (jobs[0].number, needs, at))
                    break
            if oldest_first[owner]:
                heapq.heappush(turns, (self._cpus_in_use[owner], owner))
        return has_matched

    def hold_claim(self, last: Stay) -> None:
        self._held[last.job.needs.likeness.owner][last] = None

    def release_claim(self, last: Stay) -> bool:
        """Return whether it was still held."""
        owner = last.job.needs.likeness.owner
        if was_held := last in self._held[owner]:
            del self._held[owner][last]
            last.machine.claim(last.slot, -1)
            self._cpus_in_use[owner] -= last.slot.cpus
        return was_held

    def reuse_claim(self, last: Stay, now: float) -> bool:
        """The schedd gives the slot to the same owner's oldest job that fits it, without the negotiator."""
        own = self.queue.get(last.job.needs.likeness.owner)
        if not own or now > last.claimed_at + CLAIM_WORKLIFE_S:
            return False
        for needs in sorted(own, key=lambda needs: own[needs][0].number):
            if (needs.size == last.slot or needs.size.copies_in(last.slot)) and last.machine.admits(needs, now):
                self._start(Stay(self._take(needs), last.machine, last.slot, last.claimed_at, now))
                return True
        return False

    def _take(self, needs: Needs) -> TraceJob:
        own = self.queue[needs.likeness.owner]
        job = own[needs].popleft().job
        if not own[needs]:
            del own[needs]
        if not own:
            del self.queue[needs.likeness.owner]
        return job

    def _start(self, run: Stay) -> None:
        run.machine.start(run)
        self._on_start(run)


def _rank(machine: Machine) -> tuple[int, float]:
    """HTCondor's default NEGOTIATOR_PRE_JOB_RANK, which is best fit; then our NEGOTIATOR_POST_JOB_RANK."""
    oldest_claim = min((run.claimed_at for run in machine.runs), default=NEVER)
    return 100_000 * machine.free.cpus + machine.free.memory_mib, oldest_claim
