"""Keeps the node listed in its pool, and says on the console why it is not. Needs root.

A restarted collector has forgotten the node, and the daemons would tell it again only after 5 minutes.
"""

import contextlib
import random
import time

from .. import condor, tcp
from ..console import Event
from . import joining, registration, system
from .log import announce, log

PERIOD_S = 5
# While the node is out, each attempt costs the collector a query, so they come ever more slowly.
LONGEST_PAUSE_S = 60
# Connections that stay as they are prove nothing about an ad that was deleted.
RECHECK_S = 900
# With no connection to watch, as when updates go by UDP.
UNCONNECTED_RECHECK_S = 20
QUICK_RETRIES = 3


def keep() -> None:
    """Check the node's listing whenever it may have changed, for ever."""
    has_joined = False
    while True:
        _wait_until_listed(has_joined)
        has_joined = True
        _wait_for_a_change()


def _wait_until_listed(has_joined: bool) -> None:
    said = "" if has_joined else None
    pause_s = 0 if has_joined else PERIOD_S
    misses = 0
    while True:
        time.sleep(pause_s)
        node = registration.load()
        if not node or not node.instance or node.unfinished:
            pause_s = PERIOD_S
            continue
        problem = joining.problem(node.instance.id, with_master=has_joined)
        misses = misses + 1 if problem == joining.NOT_LISTED else 0
        # Daemons that are only starting get some time first.
        if misses > (0 if has_joined else 1):
            _remind_daemons()
        # It can take several reminders: an update that uses the old security session is lost.
        retrying = 0 < misses <= QUICK_RETRIES
        if problem != said and not retrying:
            announce(Event.NOT_IN_POOL if problem else Event.JOINED, problem)
            said = problem
        if not problem:
            return
        soon = retrying or problem.startswith(joining.UNREACHABLE)
        pause_s = PERIOD_S if soon else min(max(PERIOD_S, 2 * pause_s), LONGEST_PAUSE_S)


def _wait_for_a_change() -> None:
    """The master's only lasting connections are those to the collectors."""
    master = system.daemons("condor_master").get("condor_master", 0)
    with contextlib.suppress(OSError):  # The master has gone.
        before = tcp.connections(master)
        recheck_s = RECHECK_S * random.uniform(1, 1.5) if before else UNCONNECTED_RECHECK_S
        give_up_at = time.monotonic() + recheck_s
        while time.monotonic() < give_up_at and tcp.connections(master) == before:
            time.sleep(PERIOD_S)
    # The nodes of a large annex should not all ask at once.
    time.sleep(random.uniform(1, PERIOD_S))


def _remind_daemons() -> None:
    """After a reconfig every daemon sends its ads at once."""
    try:
        condor.run("condor_reconfig", timeout_s=joining.TIMEOUT_S)
    except condor.CondorError as error:
        log(f"the daemons will update the collector only in their own time: {error}")
