"""The watchdog: a startd cron that observes the node, asks the policy, and acts."""

import contextlib
import json
import os
import time
from dataclasses import asdict, dataclass, field, replace

from .. import atomic
from ..annex import NEVER, AnnexError, State
from ..condor import CondorError
from . import activity, cron, paths, registration, reservation, settings
from .log import log
from .policy import LAST_CALL_S, Decision, Facts, Notices, PowerOff, decide, eviction_order
from .poller import Poller
from .registration import Registration
from .system import uptime_s

TICK_S = 0.5
FIRST_POLL_WAIT_S = 2
POLLER_STUCK_S = 60
# With no job folder for this long after the gate shut, the node is empty even if the startd will not say so.
UNCONFIRMED_EMPTY_S = 10
# A job that is evicted in mid-transfer reports no exit, so the startd stays this long for its shadow to ask.
LINGER_S = 1


@dataclass(frozen=True)
class Memory:
    """What outlasts a restart of the watchdog, or of HTCondor."""

    tags: dict[str, str]
    notices: Notices = field(default_factory=Notices)
    opened_s: float = field(default_factory=uptime_s)
    ordered_at: float | None = None
    evicting_since: float | None = None
    idle_since_uptime_s: float | None = None
    idle_since: float | None = None
    change_marks: list[int] = field(default_factory=list)


class Watchdog:
    def __init__(self, node: Registration) -> None:
        self._registered_at = 0
        self._node = node
        self._memory = self._saved = _recall() or Memory(node.tags)
        self._poller = Poller(node.platform(), self._memory.tags, self._memory.notices)
        self._nudger = cron.Nudger()
        self._published: cron.Attributes = {}
        self._closing_since_s: float | None = None
        self._resolved: tuple[object, settings.Settings] | None = None

    def run(self) -> None:
        self._poller.start()
        self._nudger.start()
        self._poller.first_round_done.wait(FIRST_POLL_WAIT_S)
        paths.HEARTBEAT.touch()
        while time.monotonic() - self._poller.polled_at < POLLER_STUCK_S:
            os.utime(paths.HEARTBEAT)
            self._poller.changed.clear()
            facts = self._observe()
            decision = decide(facts, time.time())
            self._act(facts, decision)
            left_s = decision.end - time.time()
            self._poller.changed.wait(left_s if 0 < left_s < TICK_S else TICK_S)
        raise AnnexError("the watchdog no longer hears from the metadata service's poller; starting afresh")

    def _observe(self) -> Facts:
        if (registered_at := paths.REGISTRATION.stat().st_mtime_ns) != self._registered_at:  # A reconfig.
            self._registered_at, self._node = registered_at, registration.load() or self._node
        node, tags, notices = self._node, self._poller.tags, self._poller.notices
        chosen = self._settings(tags)
        ordered_at = (self._memory.ordered_at or time.time()) if eviction_order(chosen, notices) else None
        self._memory = replace(self._track_idleness(), tags=tags, notices=notices, ordered_at=ordered_at)
        since_s = self._memory.idle_since_uptime_s
        idle_for_s = None if since_s is None else uptime_s() - since_s
        closed = node.unfinished or node.closed
        return Facts(chosen, notices, node.launched_at, idle_for_s, ordered_at, closed, self._memory.evicting_since)

    def _settings(self, tags: dict[str, str]) -> settings.Settings:
        node = self._node
        if self._resolved is None or self._resolved[0] != (node, tags):
            chosen = settings.resolve(tags, node.knobs, node.launched_at)
            if not node.named:  # It may yet turn out to be dormant.
                chosen = replace(chosen, idle_timeout_s=NEVER, lease_end=NEVER)
            self._resolved = (node, tags), chosen
        return self._resolved[1]

    def _track_idleness(self) -> Memory:
        memory, marks = self._memory, activity.change_marks(self._node.execute_dirs)
        if activity.has_jobs(self._node.execute_dirs):
            return replace(memory, idle_since_uptime_s=None, idle_since=None)
        if memory.idle_since_uptime_s is None or marks != memory.change_marks:
            return replace(memory, idle_since_uptime_s=uptime_s(), idle_since=time.time(), change_marks=marks)
        return memory

    def _act(self, facts: Facts, decision: Decision) -> None:
        since = (self._memory.evicting_since or time.time()) if decision.state is State.EVICTING else None
        self._memory = replace(self._memory, evicting_since=since)
        self._publish(facts, decision)
        if self._memory != self._saved:
            self._saved = self._memory
            with contextlib.suppress(OSError):  # A full /run must not stop the timers.
                atomic.write(paths.WATCHDOG_STATE, json.dumps(asdict(self._memory)))
        if decision.power_off is not PowerOff.ONCE_EMPTY or facts.idle_for_s is None:
            self._closing_since_s = None
        if not self._node.named or decision.power_off is PowerOff.NO or paths.POWER_OFF_REQUEST.exists():
            return
        if decision.power_off is PowerOff.NOW or ((facts.idle_for_s or 0) >= LINGER_S and self._is_empty()):
            atomic.write(paths.POWER_OFF_REQUEST, decision.reason)

    def _publish(self, facts: Facts, decision: Decision) -> None:
        reasons = dict.fromkeys((decision.reason, *self._poller.problems, *facts.settings.problems))
        reserved = facts.settings.reservation if uptime_s() < self._memory.opened_s + reservation.LASTS_S else ()
        attributes: cron.Attributes = {
            "AnnexState": decision.state,
            "AnnexReason": "; ".join(filter(None, reasons)),
            "AnnexLeaseExpires": decision.end,
            "AnnexVacateAt": decision.vacate_at,
            "AnnexFinishBy": decision.finish_by,
            "AnnexEvictingSince": self._memory.evicting_since,
            "AnnexLastCall": time.time() >= decision.end - LAST_CALL_S,
            "AnnexKilling": time.time() >= decision.kill_at,
            "AnnexIdleSince": self._memory.idle_since,
            "AnnexIdleTimeout": facts.settings.idle_timeout_s,
            "AnnexRebalanceRecommended": facts.notices.rebalance,
            "AnnexReservation": cron.Expression(reservation.expression(reserved, facts.settings.too_small)),
        }
        if attributes != self._published:
            if any(attributes[name] != self._published.get(name) for name in ("AnnexState", "AnnexReason")):
                log(f"{decision.state}. {attributes['AnnexReason']}")
            cron.publish(attributes)
            with contextlib.suppress(OSError):
                if attributes["AnnexLastCall"] and decision.state is State.EVICTING:
                    paths.LAST_CALL.touch()
                else:
                    paths.LAST_CALL.unlink()
            self._nudger.wanted.set()
            self._published = attributes

    def _is_empty(self) -> bool:
        """Called once the gate is shut: a job that slipped in before that has to be seen, and finish."""
        self._closing_since_s = self._closing_since_s or uptime_s()
        try:
            return activity.closed_and_empty(self._node.startd_address_file)
        except CondorError as error:
            log(f"cannot confirm that no job runs: {error}")
            waited_s = uptime_s() - self._closing_since_s
            return waited_s >= UNCONFIRMED_EMPTY_S and not activity.has_jobs(self._node.execute_dirs)


def _recall() -> Memory | None:
    try:
        fields = json.loads(paths.WATCHDOG_STATE.read_text())
        return Memory(**fields | {"notices": Notices(**fields["notices"])})
    except (OSError, ValueError, TypeError):
        return None


def main() -> None:
    node = registration.load()
    if node is None or node.dormant:
        raise AnnexError("the watchdog runs only on an annex node that the master hook has registered")
    try:
        Watchdog(node).run()
    except Exception as error:
        log(f"the watchdog failed: {error!r}")  # The startd does not log a cron's errors.
        raise


if __name__ == "__main__":
    main()
