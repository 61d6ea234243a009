"""Which waiting jobs are worth a launch on any machine. It goes by their ads alone."""

import math

from ..annex import BOOT_LIMIT_S, DEFAULT_VACATE_TIME_S
from ..pool.jobs import HELD, IDLE, NOT_IN_A_SLOT, PARALLEL, JobGroup

# A job that was started this often and is idle again fails at once, or outlives its lease.
MAX_STARTS, MAX_STARTS_WITH_CHECKPOINTS = 4, 50
LEASE_OVER_RUNTIME_S = BOOT_LIMIT_S + DEFAULT_VACATE_TIME_S
RUNTIME_TOO_LONG = "their MaxRuntime does not fit --max-duration"


def waits_for_a_slot(group: JobGroup) -> bool:
    return group.number("JobStatus") in (IDLE, HELD) and group.number("JobUniverse") not in NOT_IN_A_SLOT


def lease_for(max_runtime_s: float) -> float:
    """The shortest lease on which such a job can start."""
    return max_runtime_s + LEASE_OVER_RUNTIME_S if max_runtime_s > 0 else 0


def obstacle(group: JobGroup, now: float, longest_lease_s: float = math.inf) -> str:
    """Why nothing is bought for the jobs. Empty if something may be."""
    if group.number("JobStatus") == HELD:
        return "they are held"
    if group.number("JobUniverse") == PARALLEL:
        return "they are of the parallel universe, and annex nodes serve no dedicated scheduler"
    if group.number("DeferralTime") - group.number("DeferralPrepTime", 300) > now:
        return "they are deferred"
    most = MAX_STARTS_WITH_CHECKPOINTS if "SuccessCheckpointExitCode" in group.ad else MAX_STARTS
    if group.number("NumShadowStarts") >= most:
        return f"they were started {most} times or more, so they fail at once or outlive their lease"
    if lease_for(group.number("MaxRuntime")) > longest_lease_s:
        return RUNTIME_TOO_LONG
    return ""
