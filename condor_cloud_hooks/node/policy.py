"""What a node should do now. Pure: the watchdog observes and acts."""

from dataclasses import dataclass
from enum import Enum, auto

from ..annex import NEVER, State, Stop, format_duration, format_time, lease_notice_s
from ..console import IDLE_FOR
from .settings import Settings

# Jobs that have not left are killed this early, so that the access point hears of it. One that is killed in
# mid-transfer reports no exit, and its shadow may have to ask twice, 8 s apart. A short notice cannot spare that long.
SHORTEST_KILL_MARGIN_S, KILL_MARGIN_S = 5, 15
# A job that has not finished its last checkpoint by this long before the end is evicted without it.
LAST_CALL_S = 21
SHORTEST_EVICTION_S = 10
# A live autoscaler keeps a busy node's lease further ahead than this.
RENEWALS_TRUSTED_S = 25 * 60


class PowerOff(Enum):
    NO = auto()
    ONCE_EMPTY = auto()
    NOW = auto()


@dataclass(frozen=True)
class Notices:
    spot_interruption_at: float | None = None
    maintenance_at: float | None = None
    group_termination: bool = False
    rebalance: bool = False


@dataclass(frozen=True)
class Facts:
    settings: Settings
    notices: Notices
    launched_at: float
    # None while a job runs, or while that is unknown.
    idle_for_s: float | None
    # When the node first saw what eviction_order() names.
    ordered_at: float | None = None
    closed: str = ""
    evicting_since: float | None = None


@dataclass(frozen=True)
class Deadline:
    vacate_at: float
    end: float
    reason: str


@dataclass(frozen=True)
class Decision:
    state: State
    reason: str
    power_off: PowerOff
    vacate_at: float
    kill_at: float
    end: float
    # A job starts only if its MaxRuntime ends before this.
    finish_by: float


def eviction_order(settings: Settings, notices: Notices) -> str:
    """The reason to evict that comes without a time of its own, if any."""
    if notices.group_termination:
        return "the Auto Scaling group is terminating this instance"
    return "told to stop (htcondor:Stop = evict)" if settings.stop is Stop.EVICT else ""


def decide(facts: Facts, now: float) -> Decision:
    settings, order = facts.settings, eviction_order(facts.settings, facts.notices)
    deadlines = _deadlines(facts, order, now)
    last = min(deadlines, key=lambda deadline: deadline.end)
    first = min(deadlines, key=lambda deadline: deadline.vacate_at)
    vacate_at = min(first.vacate_at, last.end - SHORTEST_KILL_MARGIN_S)
    kill_at = _kill_time(max(vacate_at, facts.evicting_since or now), last.end)

    if order:
        leaving = order
    elif settings.stop is Stop.DRAIN:
        leaving = "told to stop (htcondor:Stop = drain)"
    elif facts.notices.rebalance and settings.drain_on_rebalance:
        leaving = "the cloud recommends rebalancing"
    elif facts.idle_for_s is not None and facts.idle_for_s >= settings.idle_timeout_s:
        leaving = f"{IDLE_FOR} {format_duration(settings.idle_timeout_s)}"
    else:
        leaving = ""
    # An evicted node with no reason to leave waits for its end: its lease may yet be extended,
    # and a spot instance that EC2 itself ends in its first hour is free.
    power_off = PowerOff.ONCE_EMPTY if leaving else PowerOff.NO

    closed = facts.closed or settings.closed
    if now >= last.end:
        state, reason, power_off = State.EVICTING, last.reason, PowerOff.NOW
    elif now >= vacate_at:
        state, reason = State.EVICTING, order or first.reason
    elif leaving or closed:
        state, reason = State.DRAINING, "; ".join(filter(None, (leaving, closed)))
    else:
        state, reason = State.OPEN, ""
    is_renewed = len(deadlines) == 1 and settings.lease_end > now + RENEWALS_TRUSTED_S
    finish_by = max(vacate_at, settings.renewed_until - settings.vacate_time_s) if is_renewed else vacate_at
    return Decision(state, reason, power_off, vacate_at, kill_at, last.end, finish_by)


def _kill_time(evicting_since: float, end: float) -> float:
    if end == NEVER:
        return NEVER
    return end - min(KILL_MARGIN_S, max(SHORTEST_KILL_MARGIN_S, (end - evicting_since) / 4))


def _deadlines(facts: Facts, order: str, now: float) -> list[Deadline]:
    settings, notices = facts.settings, facts.notices

    def lease(end: float, what: str) -> Deadline:
        notice_s = lease_notice_s(end - facts.launched_at, settings.vacate_time_s)
        return Deadline(NEVER if end == NEVER else end - notice_s, end, f"{what} at {format_time(end)}")

    deadlines = [lease(settings.lease_end, "the lease ends")]
    if notices.maintenance_at is not None:
        deadlines.append(lease(notices.maintenance_at, "scheduled maintenance"))
    if (at := notices.spot_interruption_at) is not None:
        deadlines.append(Deadline(0, at, f"spot interruption at {format_time(at)}"))
    if order:
        ordered_at = now if facts.ordered_at is None else facts.ordered_at
        deadlines.append(Deadline(0, ordered_at + max(settings.vacate_time_s, SHORTEST_EVICTION_S), order))
    return deadlines
