"""How long jobs have run, and for how long money is held back for one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..pool.jobs import Likeness
from .database import Database
from .rows import Run

# For a job of which nothing is known. One that has run for long is taken to need half as long again.
GUESS_S = 3 * 3600
GUESS_OVER_AGE = 1.5
LEARNT_FROM, SEARCHED_FOR_A_BATCH = 20, 500


class RunTime(NamedTuple):
    seconds: float
    # A guess may hold new work back, but never ends a running job.
    is_guess: bool


class PastRuns(NamedTuple):
    """The last completed runs of jobs that look alike."""

    # Shortest first.
    lengths_s: Sequence[float] = ()
    # When the earliest and the latest of them started.
    first_at: float = 0
    last_at: float = 0

    @classmethod
    def of(cls, runs: Collection[tuple[float, float]]) -> "PastRuns":
        """From each one's start and length."""
        return cls(sorted(seconds for _, seconds in runs), min(runs)[0], max(runs)[0]) if runs else cls()


def expected(longest_s: float | None, max_runtime_s: float, age_s: float = 0) -> RunTime:
    """`longest_s` is the longest of the last runs like it, if there were any."""
    known = [seconds for seconds in (longest_s, max_runtime_s) if seconds and seconds > age_s]
    if known:
        return RunTime(min(known), is_guess=False)
    return RunTime(max(GUESS_S, GUESS_OVER_AGE * age_s), is_guess=True)


class RunTimes:
    """Goes by the longest of the owner's last completed runs of the same executable, and by MaxRuntime."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._learnt: dict[tuple[str, str], float | None] = {}

    def of(self, owner: str, command: str, max_runtime_s: float, age_s: float = 0) -> RunTime:
        return expected(self._longest(owner, command), max_runtime_s, age_s)

    def of_run(self, run: Run, now: float) -> RunTime:
        return self.of(run.owner, run.command, run.max_runtime_s, now - run.started_at)

    def past(self, likeness: Likeness) -> PastRuns:
        """A new batch goes by the owner's other runs of its executable, until it has some of its own."""
        recent = self._db.query(
            """SELECT batch, started_at, charged_until - started_at FROM runs
            WHERE owner = ? AND command = ? AND completed = 1 ORDER BY charged_until DESC LIMIT ?""",
            [likeness.owner, likeness.command, SEARCHED_FOR_A_BATCH],
        )
        alike = [row for row in recent if row[0] == likeness.batch] or recent
        return PastRuns.of([row[1:] for row in alike[:LEARNT_FROM]])

    def _longest(self, owner: str, command: str) -> float | None:
        if (owner, command) not in self._learnt:
            self._learnt[owner, command] = self._db.value(
                """SELECT max(1, max(charged_until - started_at)) FROM (SELECT charged_until, started_at FROM runs
                WHERE owner = ? AND command = ? AND completed = 1 ORDER BY charged_until DESC LIMIT ?)""",
                [owner, command, LEARNT_FROM],
            )
        return self._learnt[owner, command]
