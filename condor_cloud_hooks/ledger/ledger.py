"""The ledger: what each autoscaled annex has spent and promised. SQLite, format 1.

Every lease is reserved at its highest price, with the sweeper's lag, before the call that starts or extends it.
What was not used comes back when the cloud says that the instance has ended.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import clouds
from ..annex import SWEEP_LAG_S, AnnexError, Knob, Tag
from ..clouds.instance import Instance
from ..pool.site import Site

FORMAT_VERSION = 1
# This format records no cloud.
_MINIMUM_BILLED_S = clouds.DEFAULT.billing.minimum_billed_s
# A launch that is not listed by then started nothing. After an hour the cloud may have forgotten one that did.
LISTED_WITHIN_S, FORGOTTEN_AFTER_S = 60, 3000
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS annexes (annex TEXT PRIMARY KEY, budget REAL, notes TEXT NOT NULL DEFAULT '{{}}');
CREATE TABLE IF NOT EXISTS leases (
    id TEXT PRIMARY KEY,  -- An instance's id; or a launch's, until its instances are known.
    annex TEXT NOT NULL, type TEXT NOT NULL, price REAL, launched_at REAL NOT NULL, lease_end REAL NOT NULL,
    ended_at REAL, tags TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS open_leases ON leases (ended_at);
CREATE TABLE IF NOT EXISTS usage (annex TEXT, owner TEXT, dollars REAL NOT NULL, PRIMARY KEY (annex, owner));
CREATE TABLE IF NOT EXISTS seen_ads (
    annex TEXT, image TEXT, type TEXT, ad TEXT NOT NULL, PRIMARY KEY (annex, image, type)
);
PRAGMA user_version = {FORMAT_VERSION};
"""


class OverBudget(AnnexError):
    """The annex's budget does not cover this."""


@dataclass(frozen=True)
class Lease:
    id: str
    # Empty while it stands for a whole launch.
    type: str
    price: float | None
    launched_at: float
    lease_end: float
    tags: Mapping[str, str] = field(default_factory=dict)


def folder(site: Site) -> Path:
    if Knob.STATE_DIR in site.config:
        return Path(site.config[Knob.STATE_DIR])
    return Path("/var/lib/condor-cloud-ledger") if os.geteuid() == 0 else Path.home() / ".local/state/condor-cloud"


def _connect(file: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=60, isolation_level=None)


def _copy_in_memory(file: Path) -> sqlite3.Connection:
    copy = _connect(":memory:")
    if file.exists():
        with contextlib.closing(_connect(file)) as saved:
            saved.backup(copy)
    return copy


class Ledger:
    """One annex's part of the file. Annexes of one user, pool and region share `scope`."""

    def __init__(self, db: sqlite3.Connection, scope: str, name: str) -> None:
        self._db, self._scope, self.name, self._annex = db, scope, name, scope + name

    @classmethod
    def open(cls, site: Site, region: str, user: str, name: str, scratch: bool = False) -> "Ledger":
        """Open an annex's ledger, or with `scratch` a copy of it that is never saved."""
        file = folder(site) / "ledger.sqlite"
        try:
            if scratch:
                db = _copy_in_memory(file)
            else:
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                db = _connect(file)
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise AnnexError(f"{file} has format {version}, from a newer release: upgrade this package")
            if not version:
                db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise AnnexError(
                f"the ledger {file} cannot be opened ({error}): restore it, or move it away to start at $0"
            ) from None
        return cls(db, f"{site.pool} {region} {user} ", name)

    @classmethod
    def all_of(cls, site: Site, region: str, user: str) -> dict[str, "Ledger"]:
        """The annexes that have ever been autoscaled, by name."""
        if not (folder(site) / "ledger.sqlite").exists():
            return {}
        file = cls.open(site, region, user, "")
        annexes = (annex for (annex,) in file._db.execute("SELECT annex FROM annexes"))
        names = [annex.removeprefix(file._scope) for annex in annexes if annex.startswith(file._scope)]
        return {name: cls(file._db, file._scope, name) for name in names}

    def enrol(self, budget: float | None) -> None:
        """Enter the annex, and set its budget. One that is not given stays as it was."""
        self._db.execute("INSERT OR IGNORE INTO annexes (annex) VALUES (?)", [self._annex])
        self._db.execute("UPDATE annexes SET budget = coalesce(?, budget) WHERE annex = ?", [budget, self._annex])

    @property
    def budget(self) -> float:
        return float(self._one("SELECT coalesce(budget, 9e999) FROM annexes WHERE annex = :annex"))

    @property
    def notes(self) -> dict[str, Any]:
        return dict(json.loads(self._one("SELECT notes FROM annexes WHERE annex = :annex")))

    def note(self, **notes: Any) -> None:
        self._db.execute("UPDATE annexes SET notes = ? WHERE annex = ?", [json.dumps(self.notes | notes), self._annex])

    def spent(self, now: float) -> float:
        return self._total("min(coalesce(ended_at, :now), lease_end + :lag)", now)

    def committed(self) -> float:
        """Add up what is spent and reserved. Infinite while a lease has no known price."""
        unknown = self._one("SELECT count(*) FROM leases WHERE annex = :annex AND price IS NULL AND ended_at IS NULL")
        return float("inf") if unknown else self._total("coalesce(ended_at, lease_end + :lag)")

    def left(self) -> float:
        return self.budget if self.budget == float("inf") else self.budget - self.committed()

    def summary(self) -> dict[str, Any]:
        notes, budget = self.notes, self.budget
        shown = {
            "looked_at": notes.get("looked_at"),
            "waiting": notes.get("waiting", {}),
            "decisions": notes.get("decisions", []),
        }
        return {"budget": None if budget == float("inf") else budget, "spent": self.spent(time.time()), **shown}

    def open_leases(self, of_all_annexes: bool = False) -> list[Lease]:
        rows = self._db.execute(
            "SELECT annex, id, type, price, launched_at, lease_end, tags FROM leases WHERE ended_at IS NULL"
        )
        wanted = (row for row in rows if (row[0].startswith(self._scope) if of_all_annexes else row[0] == self._annex))
        return [Lease(id, kind, price, start, end, json.loads(tags)) for _, id, kind, price, start, end, tags in wanted]

    def reserve(self, launch: Lease) -> None:
        with self._within_budget():
            self._insert(launch)

    def settle_launch(self, launch_id: str, started: Sequence[Lease]) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM leases WHERE id = ?", [launch_id])
            for lease in started:
                self._insert(lease)

    def reserve_until(self, ends: Mapping[str, float]) -> None:
        """Reserve leases up to their new ends, by id. A shortened one stays reserved, as the node may not see it."""
        with self._within_budget():
            self._db.executemany(
                "UPDATE leases SET lease_end = max(lease_end, ?) WHERE id = ?", [(ends[id], id) for id in ends]
            )

    def adopt(self, listed: Sequence[Instance], prices: Mapping[str, float | None]) -> None:
        """Enter those that were launched without the ledger, or whose launcher died."""
        for each in listed:
            self._insert(Lease(each.id, each.type, prices[each.id], each.launched_at, each.lease_end, each.tags))

    def reconcile(self, listed: Sequence[Instance], prices: Mapping[str, float | None]) -> list[Instance]:
        """Bring the ledger in line with a listing of this annex, and return the instances that have just ended."""
        now, by_id, ended = time.time(), {instance.id: instance for instance in listed}, []
        with self._transaction():
            self.adopt(listed, prices)
            launches = {instance.tags.get(Tag.LAUNCH_ID) for instance in listed}
            for lease in self.open_leases():
                instance, age_s = by_id.get(lease.id), now - lease.launched_at
                if instance and instance.exists:
                    update = "UPDATE leases SET lease_end = max(lease_end, ?), price = coalesce(price, ?) WHERE id = ?"
                    self._db.execute(update, [instance.lease_end, prices[lease.id], lease.id])
                elif not lease.type and age_s > LISTED_WITHIN_S and (lease.id in launches or age_s < FORGOTTEN_AFTER_S):
                    self._db.execute("DELETE FROM leases WHERE id = ?", [lease.id])
                elif instance or now > lease.lease_end + SWEEP_LAG_S:
                    at = (instance and instance.ended_at) or min(now, lease.lease_end + SWEEP_LAG_S)
                    self._db.execute("UPDATE leases SET ended_at = ? WHERE id = ?", [at, lease.id])
                    ended += [instance] if instance else []
        return ended

    def charge(self, dollars_by_owner: Mapping[str, float]) -> None:
        add = "INSERT INTO usage VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET dollars = dollars + excluded.dollars"
        with self._transaction():
            self._db.executemany(add, [(self._annex, owner, dollars) for owner, dollars in dollars_by_owner.items()])

    def usage(self) -> dict[str, float]:
        return dict(self._db.execute("SELECT owner, dollars FROM usage WHERE annex = ? ORDER BY owner", [self._annex]))

    def seen_ads(self, image: str) -> dict[str, str]:
        return dict(
            self._db.execute("SELECT type, ad FROM seen_ads WHERE annex = ? AND image = ?", [self._annex, image])
        )

    def remember_ad(self, image: str, kind: str, ad: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO seen_ads VALUES (?, ?, ?, ?)", [self._annex, image, kind, ad])

    def _insert(self, lease: Lease) -> None:
        row = [
            lease.id,
            self._annex,
            lease.type,
            lease.price,
            lease.launched_at,
            lease.lease_end,
            json.dumps(lease.tags),
        ]
        self._db.execute("INSERT OR IGNORE INTO leases VALUES (?, ?, ?, ?, ?, ?, NULL, ?)", row)

    def _total(self, until: str, now: float = 0) -> float:
        total = f"SELECT total(price * max(:minimum, {until} - launched_at)) / 3600 FROM leases WHERE annex = :annex"
        return float(self._one(total, now=now, lag=SWEEP_LAG_S, minimum=_MINIMUM_BILLED_S))

    def _one(self, query: str, **values: float) -> Any:
        return self._db.execute(query, {"annex": self._annex, **values}).fetchone()[0]

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextlib.contextmanager
    def _within_budget(self) -> Iterator[None]:
        with self._transaction():
            before = self.left()
            yield
            if self.left() == -float("inf"):
                raise OverBudget(f"the annex {self.name} has a budget, and a price is unknown: use types that have one")
            if self.left() < min(0, before):
                raise OverBudget(
                    f"this needs ${before - self.left():,.2f}, and ${max(0, before):,.2f} is left: "
                    f"raise the budget with `condor_cloud autoscale {self.name} --budget`"
                )
