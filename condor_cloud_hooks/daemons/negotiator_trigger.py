"""The negotiator trigger, on the central manager: starts a cycle when an annex node gains room while jobs wait.

That room otherwise idles, paid for, until the next cycle. The negotiator still does all the matching.
"""

import signal
import sys
import syslog
import time
from pathlib import Path
from typing import Any

import htcondor2

from .. import atomic, condor

POLL_S = 0.5
QUIET_POLL_S = 2
# On a large pool a query is slow, and the collector has other work.
PAUSE_PER_QUERY_SECOND = 20
# NEGOTIATOR_CYCLE_DELAY would hold the cycle back, so it is shortened for this long after a new slot.
SHORT_DELAY_FOR_S = 30
NEW_FOR_S = 60
# Slots need this long to tell the collector that they were claimed.
SHORTEST_PAUSE_S = 2
SHORT_DELAY_CONFIG = Path("/run/condor-cloud-trigger/short-delay.conf")
_RESCHEDULE = 421
_OPEN_SLOTS = 'IsAnnex =?= true && AnnexState =?= "Open" && DynamicSlot =!= true'


def pause_between_cycles_s(last_cycle_s: float) -> int:
    """Twice as long as a cycle takes, so that a stream of new nodes leaves the negotiator mostly at rest."""
    return max(SHORTEST_PAUSE_S, round(2 * last_cycle_s))


def _has_grown(before: object, cpus: object) -> bool:
    return isinstance(before, int) and isinstance(cpus, int) and cpus > before


class NegotiatorTrigger:
    def __init__(self) -> None:
        self._collector = htcondor2.Collector()
        # When each slot was first seen, and its free CPUs at the last poll.
        self._seen: dict[str, tuple[float, object]] = {}
        self._jobs_seen_until = 0.0
        self._short_delay_until = 0.0
        self._pause_s: int | None = None

    def poll(self) -> float:
        """Trigger a cycle if a slot is new or has more room, and return how long to wait until the next poll."""
        started = time.monotonic()
        if self._pause_s is not None and started > self._short_delay_until:
            self._set_pause(None)
        if started > self._jobs_seen_until:
            if not self._query(htcondor2.AdType.Submitter, "IdleJobs > 0", "Name"):
                return QUIET_POLL_S
            self._jobs_seen_until = started + 5 * QUIET_POLL_S
        ads = self._query(htcondor2.AdType.Startd, _OPEN_SLOTS, "Name", "DaemonStartTime", "Cpus")
        took_s = time.monotonic() - started
        slots = {f"{ad.get('Name')} {ad.get('DaemonStartTime')}": ad.get("Cpus") for ad in ads}
        first_seen = {name: self._seen.get(name, (started,))[0] for name in slots}
        # A cycle gives a partitionable slot to one user only, so a new one that is part full deserves another.
        if any(
            cpus and cpus != self._seen.get(name, (0, None))[1] and started < first_seen[name] + NEW_FOR_S
            for name, cpus in slots.items()
        ):
            self._trigger_cycle()
        elif any(_has_grown(self._seen[name][1], cpus) for name, cpus in slots.items() if name in self._seen):
            self._reschedule(self._query(htcondor2.AdType.Negotiator, "true"))  # At the site's own pace.
        self._seen = {name: (first_seen[name], cpus) for name, cpus in slots.items()}
        return max(POLL_S, PAUSE_PER_QUERY_SECOND * took_s)

    def _trigger_cycle(self) -> None:
        negotiators = self._query(htcondor2.AdType.Negotiator, "true")
        last_cycle_s = max((ad.get("LastNegotiationCycleDuration0", 0) for ad in negotiators), default=0)
        wanted_s = pause_between_cycles_s(last_cycle_s)
        self._short_delay_until = time.monotonic() + SHORT_DELAY_FOR_S
        if self._pause_s is None or wanted_s > self._pause_s:
            self._set_pause(wanted_s)
        self._reschedule(negotiators)

    def _reschedule(self, negotiators: list[Any]) -> None:
        for ad in negotiators:
            htcondor2.send_command(ad, _RESCHEDULE, None)

    def _set_pause(self, pause_s: int | None) -> None:
        if pause_s is None:
            SHORT_DELAY_CONFIG.unlink(missing_ok=True)
        else:
            SHORT_DELAY_CONFIG.parent.mkdir(exist_ok=True)
            atomic.write(SHORT_DELAY_CONFIG, f"CLOUD_ANNEX_SHORT_CYCLE_DELAY = {pause_s}\n")
        condor.run("condor_reconfig", "-negotiator")
        self._pause_s = pause_s

    def restore_delay(self) -> None:
        if SHORT_DELAY_CONFIG.exists():
            self._set_pause(None)

    def _query(self, kind: Any, constraint: str, *attributes: str) -> list[Any]:
        return list(self._collector.query(kind, constraint, list(attributes)))


def main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for ending in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(ending, lambda *_: sys.exit(0))
    trigger, failure, restored = NegotiatorTrigger(), "", False
    try:
        while True:
            try:
                if not restored:  # A crash may have left the delay short.
                    trigger.restore_delay()
                wait_s, failure, restored = trigger.poll(), "", True
            except Exception as error:  # The daemons may be down or starting; nothing is lost but speed.
                if str(error) != failure:
                    syslog.syslog(f"condor-cloud negotiator trigger: {error}")
                wait_s, failure = QUIET_POLL_S, str(error)
            time.sleep(wait_s)
    finally:
        SHORT_DELAY_CONFIG.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
