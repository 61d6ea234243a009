"""The shadow reaper, on an access point: ends a shadow's wait for a run that is known to be over.

A starter that dies as its node closes reports no exit. Its shadow then waits out the job lease of 40 minutes, if
the node is gone before it can ask. Before HTCondor 24.7 it does so even if the node says that the job is gone.
Before 25.11 a shadow that aborts a file transfer can also hang, on a half-written report of that transfer.
"""

import contextlib
import os
import re
import signal
import subprocess
import syslog
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import condor, tcp
from ..clouds import INSTANCE_ID_PATTERN

PERIOD_S = 0.5
CHECKS_IN_A_ROW = 4
# Before it waits the shadow calls the node, which may take 20 s to fail.
PATIENCE_S = 60
REMEMBERED_JOBS = 20_000
# Only an annex node has an instance id for a private network.
_TOLD_JOB_IS_GONE = re.compile(
    r"\(\d+\.\d+\) \((\d{1,7})\): locateStarter\(\): "
    rf"ClaimId \(<[^>]*&PrivNet={INSTANCE_ID_PATTERN}[&>].* not found$"
)
_LOST_ITS_NODE = re.compile(
    r"\((\d+\.\d+)\) \((\d{1,7})\): (?:Attempting to locate disconnected starter|Failed to kill starter, sleeping)"
)
_ABORTED_A_TRANSFER = re.compile(r"\((\d+\.\d+)\) \((\d{1,7})\): FileTransfer: killing active transfer")
_CLAIM_RELEASED = re.compile(r"\) Got RELEASE_CLAIM from ")
_MATCH_DELETED = re.compile(
    rf"\) Match record \(\S+ <[^>]*&PrivNet=({INSTANCE_ID_PATTERN})[&>].*, (\d+\.\d+)\) deleted$"
)


class Release(NamedTuple):
    """A node has given a claim back, which it does only once the claim's starter has exited."""

    node: str
    at: float


def needlessly_waiting(log_line: str) -> int | None:
    """The process id of a shadow whose node has said that its job is gone."""
    found = _TOLD_JOB_IS_GONE.search(log_line)
    return int(found[1]) if found else None


def reap(pid: int) -> None:
    """Kills the shadow, as it blocks every other signal; the schedd then requeues the job.

    A job can get text into the logs, so they alone are not enough: a shadow with a live run has a connection.
    """
    if _stays(pid, lambda: not tcp.connections(pid)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
            syslog.syslog(f"condor-cloud shadow reaper: ended the shadow {pid}, whose run on an annex node was over")


def _stays(pid: int, holds: Callable[[], bool]) -> bool:
    """Whether, before long, this is true of the shadow for several checks in a row."""
    give_up_at, checks = time.monotonic() + PATIENCE_S, 0
    with contextlib.suppress(OSError):  # It has exited.
        while time.monotonic() < give_up_at and Path(f"/proc/{pid}/comm").read_text() == "condor_shadow\n":
            checks = checks + 1 if holds() else 0
            if checks == CHECKS_IN_A_ROW:
                return True
            time.sleep(PERIOD_S)
    return False


def _reap_if_released(job: str, pid: int, release: Release) -> None:
    """The job may have started again since, on a claim that still stands."""
    if _is_true_of(job, f"ShadowBday <= {release.at} && {condor.runs_on(release.node)}"):
        reap(pid)


def _reap_if_hung(job: str, pid: int) -> None:
    """A sound shadow waits in select(). One that waits on a pipe would neither reconnect nor give the job up."""
    is_hung = _stays(pid, lambda: "pipe" in Path(f"/proc/{pid}/wchan").read_text())
    if is_hung and _is_true_of(job, condor.runs_on(INSTANCE_ID_PATTERN)):
        reap(pid)


def _is_true_of(job: str, expression: str) -> bool:
    try:
        return condor.run("condor_q", job, "-af", expression).strip() == "true"
    except condor.CondorError as error:
        syslog.syslog(f"condor-cloud shadow reaper: {error}")
        return False


class ShadowReaper:
    """Joins what the schedd's log says of claims to what the shadows' log says, in whichever order they come."""

    def __init__(self) -> None:
        self._releases: OrderedDict[str, Release] = OrderedDict()
        self._waiting_shadows: OrderedDict[str, int] = OrderedDict()

    def follow_schedd(self, log: str) -> None:
        released = False
        for line in _follow(log):
            if released and (match := _MATCH_DELETED.search(line)):
                self._note(self._releases, match[2], Release(match[1], time.time()))
            released = bool(_CLAIM_RELEASED.search(line))

    def follow_shadows(self, log: str) -> None:
        for line in _follow(log):
            if pid := needlessly_waiting(line):
                threading.Thread(target=reap, args=(pid,), daemon=True).start()
            elif lost := _LOST_ITS_NODE.search(line):
                self._note(self._waiting_shadows, lost[1], int(lost[2]))
            elif aborted := _ABORTED_A_TRANSFER.search(line):
                threading.Thread(target=_reap_if_hung, args=(aborted[1], int(aborted[2])), daemon=True).start()

    def _note(self, by_job: OrderedDict[str, Any], job: str, value: object) -> None:
        by_job[job] = value
        by_job.move_to_end(job)
        if len(by_job) > REMEMBERED_JOBS:
            by_job.popitem(last=False)
        pid, release = self._waiting_shadows.get(job), self._releases.get(job)
        if pid and release:
            self._waiting_shadows.pop(job, None)
            threading.Thread(target=_reap_if_released, args=(job, pid, release), daemon=True).start()


def _follow(log: str) -> Iterator[str]:
    follow = ("tail", "-F", "--lines=0", f"--pid={os.getpid()}", "--", log)
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True, errors="replace") as tail:
        yield from tail.stdout or ()


def main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    reaper = ShadowReaper()
    schedd_log = condor.read_config("SCHEDD")["SCHEDD_LOG"]
    threading.Thread(target=reaper.follow_schedd, args=(schedd_log,), daemon=True).start()
    reaper.follow_shadows(condor.read_config("SHADOW")["SHADOW_LOG"])


if __name__ == "__main__":
    main()
