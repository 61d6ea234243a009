"""A job's event log."""

import time
from pathlib import Path
from typing import Any

import htcondor2

_LAST_EVENTS = (htcondor2.JobEventType.JOB_TERMINATED, htcondor2.JobEventType.JOB_ABORTED)


def wait_for_end(log: Path, timeout_s: float) -> Any | None:
    """Return the event with which the log's job left the queue, or None if it has not by then."""
    give_up_at = time.monotonic() + timeout_s
    events = htcondor2.JobEventLog(str(log))
    try:
        while True:
            for event in events.events(stop_after=0):
                if event.type in _LAST_EVENTS:
                    return event
            if time.monotonic() >= give_up_at:
                return None
            time.sleep(0.5)  # Here, and not inside the library, so that Ctrl-C works.
    finally:
        events.close()
