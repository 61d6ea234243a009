"""A workflow's waits add up, stage by stage, so it has one allowance of delay for them all. Pure."""

import math
from collections.abc import Collection

from ..annex import NEVER
from ..ledger.autoscaler_rows import AutoscalerMemory, WorkflowDelay

# As multiples of --max-wait. Past the first, its jobs wait only for a slot that should be free before a new node would.
# Past the second they wait for none.
ALLOWANCE, UTMOST = 1.3, 1.4
# So many seconds of one slot are spent on booting, to end a workflow a second sooner.
WORTH_OF_A_SECOND = 7
FORGOTTEN_AFTER_S = 3600


def time_left_s(memory: AutoscalerMemory, workflow: str, max_wait_s: float) -> float:
    if not workflow:
        return NEVER
    return max(0, ALLOWANCE * max_wait_s - _delayed_s(memory, workflow))


def may_wait(memory: AutoscalerMemory, workflow: str, max_wait_s: float) -> bool:
    return _delayed_s(memory, workflow) < UTMOST * max_wait_s


def slots_worth_having(work_s: float, boot_s: float) -> int:
    """The number at which one more slot's boot costs as much as the time it saves. So small stages use little delay."""
    return math.ceil(math.sqrt(WORTH_OF_A_SECOND * work_s / max(1, boot_s)))


def note_active(memory: AutoscalerMemory, workflow: str, now: float) -> None:
    before = memory.delays.get(workflow, WorkflowDelay(workflow))
    delayed_s = before.delayed_s + (max(0, now - before.seen_at) if before.is_delayed else 0)
    memory.delays[workflow] = before._replace(delayed_s=delayed_s, seen_at=now)


def record(memory: AutoscalerMemory, active: Collection[str], delayed: Collection[str], now: float) -> None:
    for name in active:
        note_active(memory, name, now)
    kept = (each for each in memory.delays.values() if now < each.seen_at + FORGOTTEN_AFTER_S)
    memory.delays = {each.workflow: each._replace(is_delayed=each.workflow in delayed) for each in kept}


def _delayed_s(memory: AutoscalerMemory, workflow: str) -> float:
    return memory.delays[workflow].delayed_s if workflow in memory.delays else 0
