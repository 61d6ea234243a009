"""Which ledger keeps an annex's budget. Each login and machine has its own, and only that one may spend on the annex.

It says so in two places: beside itself, for every region, and in the cloud's storage, for every machine.
"""

import contextlib
import os
import socket
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..annex import MAX_TAG_VALUE, AnnexError
from ..clouds.storage import Mark
from ..console import printable
from .database import Database

if TYPE_CHECKING:
    from ..clouds.provider import Provider


class Keeper(NamedTuple):
    id: str
    # HOST:FOLDER
    place: str

    @classmethod
    def of(cls, db: Database) -> "Keeper":
        return cls.parse(printable(f"{db.value('SELECT id FROM ledger')} {socket.gethostname()}:{db.file.parent}"))

    @classmethod
    def parse(cls, text: str) -> "Keeper":
        id, _, place = text[:MAX_TAG_VALUE].partition(" ")
        return cls(id, place)

    def __str__(self) -> str:
        return f"{self.id} {self.place}"

    def stands_for(self, other: "Keeper") -> bool:
        """A shared home shows one ledger on many hosts, and a new ledger succeeds a lost one in its place."""
        return self.id == other.id or self.place == other.place


def private_mode(folder: Path) -> int:
    """The mode of the ledger's files. A site may share the folder within a group."""
    return 0o660 if folder.stat().st_mode & stat.S_IWGRP else 0o600


def mark_folder(db: Database) -> None:
    """List the annexes that have budgets, where other logins can look them up by name. They see nothing else."""
    folder, names = db.file.parent, {name for (name,) in db.query("SELECT annex FROM budgets")}
    if not db.is_saved:
        return
    marks = {_mark(folder, name) for name in names}
    for mark in set(folder.glob(_mark(folder, "*").name)) - marks:
        mark.unlink(missing_ok=True)
    for mark in marks:
        if not mark.exists():
            mark.touch()
    if marks and folder.stat().st_uid == os.geteuid() == 0:
        for file in (*folder.glob("*.sqlite*"), *folder.glob("*.lock")):  # Format 1 relied on the folder's mode.
            file.chmod(private_mode(folder))
        folder.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IXGRP | stat.S_IXOTH)


class Claim:
    """A ledger's right to spend on one user's annex, in one region."""

    def __init__(self, db: Database, neighbours: Iterable[Path], provider: "Provider", user: str, name: str) -> None:
        self._db, self._provider, self._user, self._name = db, provider, user, name
        self._neighbours = [folder for folder in neighbours if folder != db.file.parent]
        self._own = Keeper.of(db)

    def check(self, has_budget: bool) -> bool:
        """Raise unless this ledger may spend on the annex. Return whether the cloud already names it as the keeper."""
        self._check_neighbours()
        keepers = [Keeper.parse(text) for text in self._provider.marks(Mark.KEEPER, self._user, self._name)]
        move = f"`condor_cloud budget {self._name} --move-here --budget DOLLARS`"
        for keeper in keepers:
            if not self._own.stands_for(keeper):
                raise AnnexError(
                    f"the annex {self._name} has a budget in another ledger, {printable(keeper.place)}: run this as "
                    f"that ledger's login on that machine. If that ledger is gone for good, run {move}"
                )
            if keeper.id != self._own.id and not has_budget:
                raise AnnexError(
                    f"the annex {self._name} had a budget, in a ledger that is gone: restore that, or run {move}"
                )
        return [keeper.id for keeper in keepers] == [self._own.id]

    def stake(self, has_budget: bool) -> None:
        """Make the cloud name this ledger as the keeper, or none."""
        self._provider.set_mark(Mark.KEEPER, self._user, self._name, str(self._own) if has_budget else None)

    def take_from_neighbours(self) -> None:
        for folder in self._neighbours:
            with contextlib.suppress(OSError):
                _mark(folder, self._name).unlink()
        self._check_neighbours()

    def _check_neighbours(self) -> None:
        for folder in self._neighbours:
            if os.path.exists(_mark(folder, self._name)):
                how = "without sudo" if os.geteuid() == 0 else "with sudo"
                raise AnnexError(
                    f"the annex {self._name} has a budget in another ledger, {folder}: "
                    f"run this {how}, or use another name"
                )


def _mark(folder: Path, name: str) -> Path:
    return folder / f"annex-{name}.budget"
