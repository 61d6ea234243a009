"""Whether jobs run here. Every job, from its first input file to its last output, has a folder in EXECUTE."""

import os
from collections.abc import Iterable
from pathlib import Path

from .. import condor

QUERY_TIMEOUT_S = 5


def has_jobs(execute_dirs: Iterable[str]) -> bool:
    """Whether a job has a folder here. True also where that cannot be told: unknown is not idle."""
    try:
        return any(_is_live_sandbox(name) for folder in execute_dirs for name in os.listdir(folder))
    except OSError:
        return True


def change_marks(execute_dirs: Iterable[str]) -> list[int]:
    """These differ after any job has come or gone, however short it was."""
    return [os.stat(folder).st_mtime_ns for folder in execute_dirs if os.path.exists(folder)]


def closed_and_empty(startd_address_file: str) -> bool:
    """One reply of the startd, which has one thread, shows both: no job can start between them."""
    try:
        address = Path(startd_address_file).read_text().partition("\n")[0]
    except OSError as error:
        raise condor.CondorError(f"the startd's address is unknown ({error.strerror})") from None
    query = ("condor_status", "-direct", address, "-af", "AnnexState", "Activity")
    slots = [line.split() for line in condor.run(*query, timeout_s=QUERY_TIMEOUT_S).splitlines()]
    if not slots or any(len(slot) != 2 for slot in slots):
        raise condor.CondorError("the startd's list of slots is unreadable")
    return all(state != "Open" and activity in ("Idle", "Benchmarking") for state, activity in slots)


def _is_live_sandbox(name: str) -> bool:
    starter = name.removeprefix("dir_")
    if starter == name or not starter.isdecimal():
        return False
    try:
        os.kill(int(starter), 0)
    except ProcessLookupError:
        return False  # Left behind by a crash.
    except PermissionError:
        pass
    return True
