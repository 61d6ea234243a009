"""What a new node is told through its tags: whom it waits for, whom it turns away, and how long it may live. Pure."""

from collections import Counter
from collections.abc import Sequence

from ..annex import DEFAULT_VACATE_TIME_S, MAX_TAG_VALUE, NEVER, Tag, format_reservation, format_time, renewed_until
from ..planner import planner
from ..planner.model import Size
from . import sizing
from .nodes import Node
from .snapshot import Match, PlannedLaunch, Snapshot, WaitingJobs

# A node outlives its first jobs' MaxRuntime by this much, so that more like them can follow.
LIFE_OVER_RUNTIME_S = 86400
LONGEST_SHORT_JOB_S = 86400


def is_short(jobs: WaitingJobs) -> bool:
    return 0 < jobs.max_runtime_s <= LONGEST_SHORT_JOB_S


def added_to(planned: PlannedLaunch, snapshot: Snapshot, has_a_day_in_hand: bool, now: float) -> PlannedLaunch:
    """`has_a_day_in_hand` tells whether the budget would pay for the whole annex, for a day past its leases."""
    assert snapshot.prospects
    rules, launch, jobs = snapshot.rules, planned.launch, snapshot.prospects.jobs
    matches = {index: match for index in launch.jobs if isinstance(match := jobs[index].match, Match)}
    sizes: Counter[Size] = Counter()
    for index, match in matches.items():
        sizes[match.size._replace(disk_mib=0)] += 0 if match.fills_slot else launch.jobs[index]
    tags: dict[str, str] = {Tag.RESERVATION: _reservation(+sizes)}
    if rules.max_wait_s and (small := sizing.too_small(launch.candidate, list(sizes), snapshot.prospects.catalog)):
        tags[Tag.TOO_SMALL] = " ".join(f"{cpus}x{memory_mib}" for cpus, memory_mib in small)
    wanted_s = planned.lease_s + LIFE_OVER_RUNTIME_S
    life_s = max(rules.longest_lease_s, min(wanted_s, rules.longest_run_s(snapshot.has_budget)))
    if rules.keeps_running and has_a_day_in_hand and life_s < NEVER:
        # A job of days would be left alone on a node that was bought for jobs of minutes.
        is_for_short_jobs = rules.max_wait_s and all(is_short(jobs[index]) for index in launch.jobs)
        tags[Tag.RENEWED_UNTIL] = format_time(now + (wanted_s if is_for_short_jobs or snapshot.has_budget else life_s))
    return planned._replace(lease_s=min(planned.lease_s, rules.longest_lease_s), life_s=life_s, tags=tags)


def turn_away(node: Node, jobs: WaitingJobs, now: float) -> bool:
    """Whether the node's terms keep out such jobs, and could be lifted."""
    needed_until = now + jobs.max_runtime_s + DEFAULT_VACATE_TIME_S
    is_too_long = (
        node.lease_end < needed_until and 0 < renewed_until(node.instance.tags) < needed_until < node.lease_limit
    )
    return is_too_long or (isinstance(jobs.match, Match) and jobs.match.size.is_among(node.too_small))


def _reservation(sizes: Counter[Size]) -> str:
    """The smallest jobs are left out if the tag is full."""
    in_order: Sequence[tuple[int, int, int, int]] = [
        (*size[:3], sizes[size]) for size in sorted(sizes, key=planner.hardest_first)
    ]
    texts = (format_reservation(in_order[:kept]) for kept in range(len(in_order), -1, -1))
    return next(text for text in texts if len(text) <= MAX_TAG_VALUE)
