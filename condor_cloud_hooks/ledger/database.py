"""The connection to a ledger: transactions, typed rows, and SQLite's errors in our words."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..annex import AnnexError
from .rows import Lease, PendingLaunch, Run

_Row = TypeVar("_Row", Lease, PendingLaunch, Run)
_Values = Sequence[object] | Mapping[str, object]
_TABLES: dict[type, str] = {Lease: "leases", PendingLaunch: "launches", Run: "runs"}
BUSY_WAIT_S = 60
_MENDS = {
    sqlite3.SQLITE_BUSY: "another command holds it, so try again",
    sqlite3.SQLITE_CORRUPT: "restore it, or move it away to start at $0",
    sqlite3.SQLITE_NOTADB: "restore it, or move it away to start at $0",
}

sqlite3.register_converter("TAGS", json.loads)


class LedgerError(AnnexError):
    """The ledger cannot be read or written."""


class LedgerBusy(LedgerError):
    """Another process keeps it locked."""


class Database:
    _connection: sqlite3.Connection
    # Of the file that is open. None for a copy in memory.
    inode: int | None

    def __init__(self, file: Path, in_memory: bool = False) -> None:
        """With `in_memory`, it is an empty stand-in for the file."""
        self.file = file
        self._connect(in_memory)

    def use_copy(self) -> None:
        """From now on, change only a copy in memory."""
        self._switch_to_copy().close()

    @contextlib.contextmanager
    def copy_in_use(self) -> Iterator[None]:
        """Change a copy for a while, and then drop it. The file stays open, as it may have been deleted."""
        inode, source = self.inode, self._switch_to_copy()
        try:
            yield
        finally:
            self.close()
            self._connection, self.inode = source, inode

    def reopen(self) -> None:
        self.close()
        self._connect(in_memory=False)

    @property
    def is_saved(self) -> bool:
        return self.inode is not None

    def save_over(self, other: "Database") -> None:
        with self._errors():
            self._connection.backup(other._connection)

    def close(self) -> None:
        self._connection.close()

    def query(self, statement: str, values: _Values = ()) -> list[Any]:
        with self._errors():
            return self._connection.execute(statement, values).fetchall()

    def value(self, statement: str, values: _Values = ()) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.query(statement, values)), None)

    def for_each(self, statement: str, rows: Iterable[_Values]) -> None:
        with self._errors():
            self._connection.executemany(statement, rows)

    def select(self, kind: type[_Row], condition: str = "true", values: _Values = ()) -> list[_Row]:
        found = self.query(f"SELECT {', '.join(kind._fields)} FROM {_TABLES[kind]} WHERE {condition}", values)
        return [kind._make(row) for row in found]

    def save(self, kind: type[_Row], rows: Iterable[_Row]) -> None:
        columns, marks = ", ".join(kind._fields), ", ".join("?" * len(kind._fields))
        plain = ([json.dumps(cell) if isinstance(cell, dict) else cell for cell in row] for row in rows)
        self.for_each(f"INSERT OR REPLACE INTO {_TABLES[kind]} ({columns}) VALUES ({marks})", plain)

    @contextlib.contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """All of it happens, or none. Inside another transaction it is part of that one."""
        if self._connection.in_transaction:
            yield
            return
        self.query("BEGIN IMMEDIATE" if writes else "BEGIN")
        with self._errors(), self._connection:
            yield

    def _switch_to_copy(self) -> sqlite3.Connection:
        source, copy = self._connection, Database(self.file, in_memory=True)
        self.save_over(copy)
        self._connection, self.inode = copy._connection, None
        return source

    def _connect(self, in_memory: bool) -> None:
        with self._errors():
            self._connection = sqlite3.connect(
                ":memory:" if in_memory else self.file,
                timeout=BUSY_WAIT_S,
                isolation_level=None,
                detect_types=sqlite3.PARSE_DECLTYPES,
            )
            self.inode = None if in_memory else self.file.stat().st_ino
        # A write-ahead log does not work on a network file system, where homes often are.
        self.query("PRAGMA journal_mode = PERSIST")
        self.query(f"PRAGMA journal_size_limit = {2**22}")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            mend = _MENDS.get(code, "make room on its disk, and check that you may write there")
            kind = LedgerBusy if code == sqlite3.SQLITE_BUSY else LedgerError
            raise kind(f"the ledger {self.file} cannot be used ({error}): {mend}") from error
