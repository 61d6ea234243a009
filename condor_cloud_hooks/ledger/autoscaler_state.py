"""What an autoscaler remembers between passes and across restarts. It is kept in the ledger."""

import time
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..annex import Hold
from . import files
from .autoscaler_rows import AutoscalerMemory, Bid, Brake, LearnedAd, Prediction, WatchedNode, WorkflowDelay
from .database import Database

KEPT_DECISIONS = 20
# A process that has not finished a pass for this long hangs.
HUNG_AFTER_S = 10 * 60
_OWN = "annex = ? AND region = ?"
_Row = TypeVar("_Row", WatchedNode, Prediction, Brake, Bid, WorkflowDelay)
# Each table, and how many of its first columns are the key.
_TABLES: dict[type, tuple[str, int]] = {
    WatchedNode: ("watched_nodes", 1),
    Prediction: ("predictions", 2),
    Brake: ("brakes", 2),
    Bid: ("bids", 1),
    WorkflowDelay: ("workflow_delays", 1),
}


class Condition(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    OFF = "off"
    DEAD = "dead"


class Health(NamedTuple):
    looked_at: float | None = None
    # When it last published its bids, or started.
    bid_at: float = 0
    # As the cloud's storage had it at the last look.
    hold: str = Hold.NONE
    # What keeps it from launching at all.
    problem: str = ""


class AutoscalerState:
    def __init__(self, db: Database, annex: str, region: str) -> None:
        self._db, self.annex, self._own = db, annex, (annex, region)

    @property
    def lock_file(self) -> Path:
        """Its process holds this for as long as it runs."""
        return self._db.file.with_name(f"{self._own[1]}-{self.annex}.lock")

    def exists(self) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM autoscalers WHERE {_OWN}", self._own))

    def others(self) -> list["AutoscalerState"]:
        rows = self._db.query(f"SELECT annex, region FROM autoscalers WHERE NOT ({_OWN})", self._own)
        return [AutoscalerState(self._db, *row) for row in rows]

    def health(self) -> Health:
        found = self._db.query(f"SELECT {', '.join(Health._fields)} FROM autoscalers WHERE {_OWN}", self._own)
        return Health._make(found[0]) if found else Health()

    def update(self, **health: Any) -> None:
        with self._db.transaction():
            row = [*self._own, *self.health()._replace(**health)]
            self._db.query("INSERT OR REPLACE INTO autoscalers VALUES (?, ?, ?, ?, ?, ?)", row)

    def memory(self) -> AutoscalerMemory:
        with self._db.transaction(writes=False):
            return AutoscalerMemory(
                {each.id: each for each in self._rows(WatchedNode)},
                {(each.node, each.kind): each for each in self._rows(Prediction)},
                {(each.falls_on, each.name): each for each in self._rows(Brake)},
                {each.workflow: each for each in self._rows(WorkflowDelay)},
                self._db.value(f"SELECT seconds FROM boot_times WHERE {_OWN}", self._own) or 0,
            )

    def remember(self, before: AutoscalerMemory, after: AutoscalerMemory) -> None:
        """Write only the changes, so that a `resume` in between is not undone."""
        with self._db.transaction():
            self._change(WatchedNode, before.nodes.values(), after.nodes.values())
            self._change(Prediction, before.predictions.values(), after.predictions.values())
            self._change(Brake, before.brakes.values(), after.brakes.values())
            self._change(WorkflowDelay, before.delays.values(), after.delays.values())
            if after.boot_s != before.boot_s:
                self._db.query("INSERT OR REPLACE INTO boot_times VALUES (?, ?, ?)", [*self._own, after.boot_s])

    def forget_failures(self) -> None:
        with self._db.transaction():
            self._db.query(f"DELETE FROM brakes WHERE {_OWN}", self._own)
            ended = "SELECT id FROM leases WHERE ended_at IS NOT NULL AND id = node"
            self._db.query(f"DELETE FROM predictions WHERE {_OWN} AND EXISTS ({ended})", self._own)
            self._db.query("UPDATE learned_ads SET seen_at = 0 WHERE annex = ?", [self.annex])

    def bids(self) -> dict[str, Bid]:
        return {each.kind: each for each in self._rows(Bid)}

    def set_bids(self, bids: Iterable[Bid], now: float) -> None:
        with self._db.transaction():
            self._change(Bid, self._rows(Bid), bids)
            self.update(bid_at=now)

    def waiting(self) -> dict[str, int]:
        return dict(self._db.query(f"SELECT reason, jobs FROM waiting WHERE {_OWN} ORDER BY rowid", self._own))

    def set_waiting(self, jobs_by_reason: Mapping[str, int]) -> None:
        with self._db.transaction():
            self._db.query(f"DELETE FROM waiting WHERE {_OWN}", self._own)
            self._db.for_each(
                "INSERT INTO waiting VALUES (?, ?, ?, ?)", [(*self._own, *x) for x in jobs_by_reason.items()]
            )

    def decisions(self) -> list[tuple[float, str]]:
        return self._db.query(f"SELECT at, text FROM decisions WHERE {_OWN} ORDER BY rowid", self._own)

    def add_decision(self, text: str) -> None:
        newest = f"SELECT rowid FROM decisions WHERE {_OWN} ORDER BY rowid DESC LIMIT {KEPT_DECISIONS}"
        with self._db.transaction():
            self._db.query("INSERT INTO decisions VALUES (?, ?, ?, ?)", [*self._own, time.time(), text])
            self._db.query(f"DELETE FROM decisions WHERE {_OWN} AND rowid NOT IN ({newest})", self._own * 2)

    def learned_ads(self, image: str) -> dict[str, LearnedAd]:
        """By type, the last seen last."""
        wanted = "SELECT type, ad, seen_at FROM learned_ads WHERE annex = ? AND image = ? ORDER BY seen_at, type"
        return {name: LearnedAd(*rest) for name, *rest in self._db.query(wanted, [self.annex, image])}

    def learn_ad(self, image: str, name: str, ad: LearnedAd) -> None:
        self._db.query("INSERT OR REPLACE INTO learned_ads VALUES (?, ?, ?, ?, ?)", [self.annex, image, name, *ad])

    def schedds(self) -> dict[str, str]:
        """Each one's address as the collector last gave it, by name."""
        return dict(self._db.query("SELECT name, address FROM schedds"))

    def set_schedds(self, addresses: Mapping[str, str]) -> None:
        with self._db.transaction():
            self._db.query("DELETE FROM schedds")
            self._db.for_each("INSERT INTO schedds VALUES (?, ?)", addresses.items())

    def told_events(self) -> set[str]:
        return {event for (event,) in self._db.query(f"SELECT event FROM alerts WHERE {_OWN}", self._own)}

    def set_told(self, event: str, is_told: bool) -> None:
        statement = (
            "INSERT OR IGNORE INTO alerts VALUES (?, ?, ?)"
            if is_told
            else f"DELETE FROM alerts WHERE {_OWN} AND event = ?"
        )
        self._db.query(statement, [*self._own, event])

    def summary(self) -> dict[str, Any] | None:
        """For `status` and the page. None if the annex has never been autoscaled in this region."""
        if not self.exists():
            return None
        health = self.health()
        hangs = time.time() > max(health.looked_at or 0, health.bid_at) + HUNG_AFTER_S
        is_alive = files.is_locked(self.lock_file) and not hangs
        return {
            "state": Condition(health.hold or Condition.RUNNING) if is_alive else Condition.DEAD,
            "hold": health.hold or None,
            "problem": health.problem,
            "looked_at": health.looked_at,
            "waiting": self.waiting(),
            "decisions": self.decisions(),
        }

    def _rows(self, kind: type[_Row]) -> list[_Row]:
        columns, (table, _) = ", ".join(kind._fields), _TABLES[kind]
        return [kind._make(row) for row in self._db.query(f"SELECT {columns} FROM {table} WHERE {_OWN}", self._own)]

    def _change(self, kind: type[_Row], before: Iterable[_Row], after: Iterable[_Row]) -> None:
        table: str = _TABLES[kind][0]
        key: tuple[str, ...] = kind._fields[: _TABLES[kind][1]]
        old: set[Any] = set(before)
        new: set[Any] = set(after)
        by_key = "".join(f" AND {column} = ?" for column in key)
        self._db.for_each(
            f"DELETE FROM {table} WHERE {_OWN}{by_key}", [self._own + row[: len(key)] for row in old - new]
        )
        marks = ", ?" * len(kind._fields)
        self._db.for_each(
            f"INSERT OR REPLACE INTO {table} VALUES (?, ?{marks})", [self._own + row for row in new - old]
        )
