"""How many of the waiting jobs need a new slot now, if all are to start within --max-wait. Pure.

The others follow in slots that come free. A forecast may be wrong, so it is made afresh at each pass.
"""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..annex import NEVER
from ..ledger.autoscaler_rows import AutoscalerMemory
from ..ledger.run_times import LEARNT_FROM
from ..planner.model import Size
from . import terms, watching, workflows
from .experience import Experiences
from .nodes import JobOnNode
from .selection import Selection
from .snapshot import ABSORBED, FOLLOWING, Snapshot

# Of --max-wait, this share is kept for a late boot and for the negotiator.
MARGIN = 0.08
# Jobs that came within this share of --max-wait have one deadline.
_DEADLINE_STEP = 0.05
# From one job's end to the next one's start in the same slot.
TURNOVER_S = 1
# Of jobs whose run time is unknown, so many start at once at least. They show how long the others will take.
FIRST_TRIED = 4
# By their holder and size: each one's node, and its job.
_BusySlots = defaultdict[tuple[str, Size], list[tuple[str, JobOnNode]]]


class Cohort(NamedTuple):
    deadline: float
    # How many jobs, and how long each is expected to hold a slot.
    size: int
    seconds: float
    is_known: bool


class LineSlots(NamedTuple):
    # When each is expected to be free, soonest first.
    free_at: list[float]
    # So many of them are sure to be: they are free or booting.
    coming: int

    @property
    def busy(self) -> int:
        return len(self.free_at) - self.coming

    def free_by(self, moment: float) -> int:
        return bisect.bisect_right(self.free_at, moment)


class Pacing:
    """Jobs go by their index. A line is one owner's jobs of one size, which take over each other's slots."""

    def __init__(
        self, snapshot: Snapshot, memory: AutoscalerMemory, selection: Selection, known: Experiences, now: float
    ) -> None:
        assert snapshot.prospects
        self._rules, self._prospects, self._jobs = snapshot.rules, snapshot.prospects, snapshot.prospects.jobs
        self._memory, self._selection, self._known, self._now = memory, selection, known, now
        self._nodes = {node.id: node for node in snapshot.nodes}
        self._boot_s = watching.boot_s(memory, self._rules.max_wait_s)
        self._ready_at = now + self._boot_s
        self.due_at = NEVER

    def set_aside_what_can_wait(self, taken: Mapping[str, Counter[int]]) -> None:
        """`taken` has the jobs that each free or booting slot will take."""
        placed: defaultdict[int, list[float]] = defaultdict(list)
        for name, counts in taken.items():
            for index, count in counts.items():
                placed[index] += [self._opens_at(name)] * count
        lines, busy = self._lines(), self._busy_slots()
        waiting_owners = {self._jobs[line[0]].owner for line in lines}
        for line in lines:
            if any(self._selection.left[index] for index in line):
                coming = [at for index in line for at in placed[index]]
                slots = LineSlots(sorted(coming + self._take_slots(line, busy, waiting_owners)), len(coming))
                cohorts = sorted(cohort for index in line for cohort in self._cohorts(index))
                wanted = self._to_start_in_time(line, cohorts, slots), self._to_get_going(line, cohorts, slots)
                self._keep(line, max(wanted))

    def _lines(self) -> list[list[int]]:
        """The hardest to place come first. Short jobs have nodes of their own, so they are a line apart."""
        selection, lines = self._selection, defaultdict(list)
        for index, match in selection.matches.items():
            jobs, is_waiting = self._jobs[index], selection.left[index] or selection.why[index][ABSORBED]
            if is_waiting and workflows.may_wait(self._memory, jobs.workflow, self._rules.max_wait_s):
                lines[match.size[:3], not terms.is_short(jobs), jobs.owner, match.possible_types].append(index)
        return [lines[key] for key in sorted(lines, key=lambda key: key[:2], reverse=True)]

    def _opens_at(self, name: str) -> float:
        node = self._nodes.get(name)
        return max(self._now, node.instance.launched_at + self._boot_s) if node and not node.has_ad else self._now

    def _busy_slots(self) -> _BusySlots:
        busy: _BusySlots = defaultdict(list)
        for node in self._nodes.values():
            for job in node.jobs if node.has_ad and not node.draining else ():
                busy[job.likeness.owner, job.size].append((node.id, job))
        return busy

    def _take_slots(self, line: Sequence[int], busy: _BusySlots, waiting: set[str]) -> list[float]:
        """When the busy slots that the line could use come free. An owner who has jobs waiting keeps their own."""
        first = max(line, key=lambda index: self._jobs[index].max_runtime_s)
        owner, size, ends = self._jobs[first].owner, self._selection.matches[first].size, []
        for (holder, slot), jobs in busy.items():
            if (holder == owner or holder not in waiting) and size._replace(disk_mib=0).copies_in(slot):
                usable = {
                    id
                    for id in {id for id, _ in jobs}
                    if not size.is_among(self._nodes[id].too_small) and self._prospects.suits(id, first)
                }
                ends += [self._known.end_of(job) for id, job in jobs if id in usable]
                jobs[:] = [(id, job) for id, job in jobs if id not in usable]
        return ends

    def _to_start_in_time(self, line: Sequence[int], cohorts: Sequence[Cohort], slots: LineSlots) -> int:
        """How many new slots it takes for each cohort, and those ahead of it, to start by its deadline."""
        buy = jobs = 0
        work_s = 0.0
        for cohort in cohorts:
            jobs, work_s = jobs + cohort.size, work_s + cohort.size * cohort.seconds
            each_s, by = work_s / jobs, max(cohort.deadline, self._ready_at)
            turns = 1 + (by - self._ready_at) // each_s
            if turns > 1 and not cohort.is_known and not self._rules.is_single_pass:
                # They may be short, and those that run will soon tell.
                self.due_at = min(self.due_at, by - self._boot_s)
            elif jobs > slots.coming + buy * turns:
                started = sum([1 + (by - at) // each_s for at in slots.free_at[: slots.free_by(by)]])
                needed = math.ceil((jobs - max(slots.coming, started)) / turns)
                has_time = turns == 1 and by > self._ready_at
                if held := self._hoping_for_gaps(line, needed, slots.busy) if has_time else 0:
                    self.due_at = min(self.due_at, by - self._boot_s)
                buy = max(buy, needed - held)
        return buy

    def _to_get_going(self, line: Sequence[int], cohorts: Sequence[Cohort], slots: LineSlots) -> int:
        """How many new slots it gets whatever its deadlines: to have any, to learn run times, or for a workflow."""
        untried = sum(cohort.size for cohort in cohorts if not cohort.is_known)
        least = 0 if slots.busy else FIRST_TRIED if untried else 1
        if self._is_of_a_workflow(line):
            work_s = sum(cohort.size * cohort.seconds for cohort in cohorts)
            least = max(least, workflows.slots_worth_having(work_s, self._boot_s))
        has = len(slots.free_at) if untried else slots.free_by(self._now + self._rules.max_wait_s)
        wanted = min(least, sum(cohort.size for cohort in cohorts)) - has
        if untried > FIRST_TRIED**2:  # Slots that other jobs will hold for long teach nothing of these.
            likenesses = {self._jobs[index].likeness for index in line}
            on_trial = sum(len(each.ages_s) for each in map(self._known.of, likenesses) if not each.is_known)
            sample = min(LEARNT_FROM, max(FIRST_TRIED, math.ceil(math.sqrt(untried) / 2)))
            wanted = max(wanted, sample - on_trial - max(slots.coming, slots.free_by(self._ready_at)))
        return wanted

    def _hoping_for_gaps(self, line: Sequence[int], needed: int, busy_slots: int) -> int:
        """Long jobs that share nodes leave gaps as they end. So one waits for each busy slot, and any odd ones too."""
        match = self._selection.matches[line[0]]
        if needed <= 0 or match.fills_slot or self._rules.is_single_pass or self._is_of_a_workflow(line):
            return 0
        cheapest = self._prospects.catalog.cheapest(match.packed_size, match.possible_types)
        per_node = match.packed_size.copies_in(cheapest[0].size) if cheapest else 1
        return needed - max(0, needed - busy_slots) // per_node * per_node if per_node > 1 else 0

    def _is_of_a_workflow(self, line: Sequence[int]) -> bool:
        return any(self._jobs[index].workflow for index in line)

    def _cohorts(self, index: int) -> Iterator[Cohort]:
        jobs, rules, selection = self._jobs[index], self._rules, self._selection
        known = self._known.of(jobs.likeness)
        longest_s = min(rules.max_wait_s, jobs.max_runtime_s or NEVER)
        seconds = TURNOVER_S + (known.mean_s(longest_s) if known.is_known or not rules.is_single_pass else longest_s)
        latest = self._ready_at + workflows.time_left_s(self._memory, jobs.workflow, rules.max_wait_s)
        left, since = selection.left[index] + selection.why[index][ABSORBED], -NEVER
        sizes: dict[float, int] = {}
        for at, count in jobs.arrivals or [(0, left)]:
            if count := min(count, left):
                since = at if at > since + _DEADLINE_STEP * rules.max_wait_s else since
                sizes[since], left = sizes.get(since, 0) + count, left - count
        for since, size in sizes.items():
            deadline = since + rules.burst_after_s + (1 - MARGIN) * rules.max_wait_s
            yield Cohort(min(deadline, latest), size, seconds, known.is_known)

    def _keep(self, line: Sequence[int], slots: int) -> None:
        """Leave so many jobs to be bought for, from the groups that have waited longest."""
        selection = self._selection
        for index in sorted(line, key=lambda index: min(self._jobs[index].arrivals, default=(0, 0))):
            kept = min(slots, selection.left[index])
            selection.set_aside(index, FOLLOWING, selection.left[index] - kept)
            slots -= kept
