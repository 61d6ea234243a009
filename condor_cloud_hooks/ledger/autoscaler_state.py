"""What an autoscaler remembers between passes and across restarts. It is kept in the ledger."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from .database import Database

KEPT_DECISIONS = 20
_OWN = "annex = ? AND region = ?"


class Health(NamedTuple):
    looked_at: float | None
    # Why launches are stopped, if they are.
    halted: str
    # How many nodes in a row did no work, and when the last of them was launched.
    useless: int
    last_useless_launch: float


class WatchedNode(NamedTuple):
    id: str
    joined: bool = False
    busy: bool = False
    worked: bool = False
    # Whether jobs that it could take were waiting.
    passed_over: bool = True


class AutoscalerState:
    def __init__(self, db: Database, annex: str, region: str) -> None:
        self._db, self._annex, self._own = db, annex, (annex, region)

    def enrol(self) -> None:
        self._db.query("INSERT OR IGNORE INTO autoscalers (annex, region) VALUES (?, ?)", self._own)

    def health(self) -> Health:
        found = self._db.query(f"SELECT {', '.join(Health._fields)} FROM autoscalers WHERE {_OWN}", self._own)
        return Health._make(found[0]) if found else Health(None, "", 0, 0)

    def set_health(self, health: Health) -> None:
        self._db.query("INSERT OR REPLACE INTO autoscalers VALUES (?, ?, ?, ?, ?, ?)", [*self._own, *health])

    def resume(self) -> None:
        with self._db.transaction():
            self.set_health(self.health()._replace(halted="", useless=0))
            self._db.query(f"DELETE FROM cooling WHERE {_OWN}", self._own)

    def watched(self) -> dict[str, WatchedNode]:
        rows = self._db.query(f"SELECT {', '.join(WatchedNode._fields)} FROM watched_nodes WHERE {_OWN}", self._own)
        return {row[0]: WatchedNode._make(row) for row in rows}

    def watch(self, nodes: Iterable[WatchedNode]) -> None:
        with self._db.transaction():
            rows = [(*self._own, *node) for node in nodes]
            self._db.for_each("INSERT OR REPLACE INTO watched_nodes VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def forget(self, ids: Iterable[str]) -> None:
        with self._db.transaction():
            self._db.for_each(f"DELETE FROM watched_nodes WHERE {_OWN} AND id = ?", [(*self._own, id) for id in ids])

    def cooling(self) -> set[str]:
        """The types that are not to be launched for now."""
        rows = self._db.query(f"SELECT type FROM cooling WHERE {_OWN} AND until > ?", [*self._own, time.time()])
        return {name for (name,) in rows}

    def cool(self, types: Collection[str], until: float) -> None:
        with self._db.transaction():
            rows = [(*self._own, name, until) for name in types]
            self._db.for_each("INSERT OR REPLACE INTO cooling VALUES (?, ?, ?, ?)", rows)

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

    def seen_ads(self, image: str) -> dict[str, str]:
        return dict(self._db.query("SELECT type, ad FROM seen_ads WHERE annex = ? AND image = ?", [self._annex, image]))

    def remember_ad(self, image: str, kind: str, ad: str) -> None:
        self._db.query("INSERT OR REPLACE INTO seen_ads VALUES (?, ?, ?, ?)", [self._annex, image, kind, ad])

    def summary(self) -> dict[str, object] | None:
        """For `status` and the page. None if the annex has never been autoscaled in this region."""
        if not self._db.value(f"SELECT 1 FROM autoscalers WHERE {_OWN}", self._own):
            return None
        waiting = dict(self._db.query(f"SELECT reason, jobs FROM waiting WHERE {_OWN} ORDER BY rowid", self._own))
        return {"looked_at": self.health().looked_at, "waiting": waiting, "decisions": self.decisions()}
