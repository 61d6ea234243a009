"""Which waiting jobs are worth a launch, and on which types. It goes by their ads alone."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ..annex import BOOT_LIMIT_S, DEFAULT_VACATE_TIME_S
from ..pool.jobs import HELD, IDLE, NOT_IN_A_SLOT, RUNNING, JobGroup
from .fit import Fit
from .model import Demand

# A job that was started this often and is idle again fails at once, or outlives its lease.
MAX_STARTS, MAX_STARTS_WITH_CHECKPOINTS = 4, 50
LEASE_OVER_RUNTIME_S = BOOT_LIMIT_S + DEFAULT_VACATE_TIME_S


@dataclass
class Waiting:
    """`groups` and `demands` go in step."""

    groups: list[JobGroup] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)
    # How many jobs launch nothing, by the reason.
    excluded: Counter[str] = field(default_factory=Counter)


def sort_out(
    groups: Sequence[JobGroup],
    match: Callable[[JobGroup], Fit | str],
    now: float,
    limit_of: Callable[[str], float] = lambda name: math.inf,
    longest_lease_s: float = math.inf,
) -> Waiting:
    """Turn the groups that could run into demands. `match` gives a group's fit, or the reason why it has none."""
    waiting, in_use = Waiting(), _limits_in_use(groups)
    for group in groups:
        if group.number("JobStatus") not in (IDLE, HELD) or group.number("JobUniverse") in NOT_IN_A_SLOT:
            continue
        matched = _obstacle(group, now, longest_lease_s) or match(group)
        if isinstance(matched, str):
            waiting.excluded[matched] += group.count
            continue
        takes = group.concurrency_limits()
        room_in_limits = [(limit_of(name) - in_use[name]) / amount for name, amount in takes.items()]
        count = int(max(0, min([group.count, *room_in_limits])))
        in_use.update({name: count * amount for name, amount in takes.items()})
        if count < group.count:
            waiting.excluded[f"they are over the concurrency limit {', '.join(takes)}"] += group.count - count
        if count:
            waiting.groups.append(group)
            waiting.demands.append(Demand(matched.size, count, matched.types))
    return waiting


def lease_for(groups: Iterable[JobGroup], usual_s: float) -> float:
    runtime_s = max(group.number("MaxRuntime") for group in groups)
    return max(usual_s, runtime_s + LEASE_OVER_RUNTIME_S) if runtime_s else usual_s


def _obstacle(group: JobGroup, now: float, longest_lease_s: float) -> str:
    if group.number("JobStatus") == HELD:
        return "they are held"
    if group.young:
        return "they are younger than --burst-after"
    if group.number("DeferralTime") - group.number("DeferralPrepTime", 300) > now:
        return "they are deferred"
    most = MAX_STARTS_WITH_CHECKPOINTS if "SuccessCheckpointExitCode" in group.ad else MAX_STARTS
    if group.number("NumShadowStarts") >= most:
        return f"they were started {most} times or more, so they fail at once or outlive their lease"
    if lease_for([group], 0) > longest_lease_s:
        return "their MaxRuntime does not fit --max-duration"
    return ""


def _limits_in_use(groups: Sequence[JobGroup]) -> Counter[str]:
    in_use: Counter[str] = Counter()
    for group in groups:
        if group.number("JobStatus") == RUNNING:
            in_use.update({name: group.count * amount for name, amount in group.concurrency_limits().items()})
    return in_use
