"""The operating system's tools and processes."""

import contextlib
import os
import pwd
import re
import signal
import subprocess
import time
from pathlib import Path

from ..annex import AnnexError

TIMEOUT_S = 20


class SystemToolError(AnnexError):
    """A tool of the operating system is missing or failed."""


def run(*command: str, stdin: str = "", timeout_s: float = TIMEOUT_S) -> str:
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout_s)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SystemToolError(f"{command[0]} cannot be run: {error}") from None
    if done.returncode:
        raise SystemToolError(f"{' '.join(command)} failed: {' '.join(done.stderr.split())[:300]}")
    return done.stdout.strip()


def firmware(path: str) -> str:
    """Read a file under /sys. Empty if it is missing, or only for root."""
    file = Path("/sys", path)
    return file.read_text(errors="replace").strip() if os.access(file, os.R_OK) else ""


def uptime_s() -> float:
    """Read a clock that never steps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def condor_uid() -> int:
    return pwd.getpwnam("condor").pw_uid


def name_of(pid: int) -> str:
    return _read(pid, "comm").strip()


def daemons(*names: str) -> dict[str, int]:
    """Find process ids by name. A job can take any name, so only root's and condor's processes count."""
    return {name: pid for pid in _pids() if (name := name_of(pid)) in names and _uid(pid) in (0, condor_uid())}


def kill_condor_processes(module: str) -> bool:
    """Kills the condor user's processes that run this Python module. False if there were none."""
    pids = [pid for pid in _pids() if module in _read(pid, "cmdline").split("\0") and _uid(pid) == condor_uid()]
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(pids)


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _uid(pid: int) -> int | None:
    real = re.search(r"^Uid:\s+(\d+)", _read(pid, "status"), re.MULTILINE)
    return int(real[1]) if real else None


def _read(pid: int, file: str) -> str:
    """Read a file of a process. Empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except OSError:
        return ""
