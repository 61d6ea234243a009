"""How long a job is expected to run, so that money is held back for it."""

from typing import NamedTuple

from .database import Database
from .rows import Run

# For a job of which nothing is known. One that has run for long is taken to need half as long again.
GUESS_S = 3 * 3600
GUESS_OVER_AGE = 1.5
LEARNT_FROM = 20


class RunTime(NamedTuple):
    seconds: float
    # A guess may hold new work back, but never ends a running job.
    is_guess: bool


class RunTimes:
    """Goes by the longest of the owner's last completed runs of the same executable, and by MaxRuntime."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._learnt: dict[tuple[str, str], float | None] = {}

    def of(self, owner: str, command: str, max_runtime_s: float, age_s: float = 0) -> RunTime:
        known = [seconds for seconds in (self._longest(owner, command), max_runtime_s) if seconds and seconds > age_s]
        if known:
            return RunTime(min(known), is_guess=False)
        return RunTime(max(GUESS_S, GUESS_OVER_AGE * age_s), is_guess=True)

    def of_run(self, run: Run, now: float) -> RunTime:
        return self.of(run.owner, run.command, run.max_runtime_s, now - run.started_at)

    def _longest(self, owner: str, command: str) -> float | None:
        if (owner, command) not in self._learnt:
            self._learnt[owner, command] = self._db.value(
                """SELECT max(1, max(charged_until - started_at)) FROM (SELECT charged_until, started_at FROM runs
                WHERE owner = ? AND command = ? AND completed = 1 ORDER BY charged_until DESC LIMIT ?)""",
                [owner, command, LEARNT_FROM],
            )
        return self._learnt[owner, command]
