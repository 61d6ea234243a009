"""From an older format to the current one. Both steps run in one transaction."""

import json
import shutil
import time
from collections import defaultdict
from contextlib import closing

from .. import clouds
from ..annex import SWEEP_LAG_S, Tag
from . import keeper
from .autoscaler_rows import WatchedNode
from .budget import DAY_S
from .charges import Charges, by_day
from .database import Database, LedgerError
from .rows import UNKNOWN_TYPE, EndReason, Lease, Location, PendingLaunch, Run

# Format 1 kept only a sum for each owner.
EARLIER_JOBS = "(earlier jobs)"
# By format, the tables that have changed since.
_TABLES = {
    1: ("annexes", "leases", "usage", "seen_ads"),
    2: ("autoscalers", "watched_nodes", "cooling", "seen_ads"),
    3: (),
}
_BATCH = 20_000


def set_aside(db: Database, version: int) -> None:
    if db.is_saved:
        backup = db.file.with_name(f"ledger-format-{version}.sqlite")
        try:
            backup.touch(0o600)
            # Through another connection, as this one is in the middle of writing.
            with closing(Database(db.file)) as source, closing(Database(backup)) as copy:
                source.save_over(copy)
            shutil.copymode(db.file, backup)
        except OSError as error:
            raise LedgerError(f"the ledger cannot be copied to {backup} ({error.strerror}): mend that") from None
    for table in _TABLES[version]:
        db.query(f"ALTER TABLE {table} RENAME TO old_{table}")


def convert(db: Database, version: int) -> None:
    """Stopped launches and types without capacity are not carried over, as back-off finds their cause again."""
    if version == 1:
        _from_format_1(db)
    else:
        db.query("ALTER TABLE runs ADD COLUMN batch TEXT NOT NULL DEFAULT ''")
    if version == 2:
        _from_format_2(db)
    for table in _TABLES[version]:
        db.query(f"DROP TABLE old_{table}")


def _from_format_2(db: Database) -> None:
    db.query("INSERT INTO autoscalers (annex, region, looked_at) SELECT annex, region, looked_at FROM old_autoscalers")
    db.query("INSERT INTO learned_ads SELECT *, 0 FROM old_seen_ads")
    for annex, region, id, joined, worked in db.query(
        "SELECT annex, region, id, joined, worked FROM old_watched_nodes"
    ):
        _watch(db, [annex, region], WatchedNode(id, joined=joined, worked=worked))


def _watch(db: Database, own: list[str], node: WatchedNode) -> None:
    db.query(f"INSERT OR REPLACE INTO watched_nodes VALUES (?, ?{', ?' * len(node)})", [*own, *node])


def _from_format_1(db: Database) -> None:
    now = time.time()
    db.query("UPDATE ledger SET runs_count_from = ?", [now])
    _convert_annexes(db)
    for first in range(0, (db.value("SELECT max(rowid) FROM old_leases") or 0) + 1, _BATCH):
        _convert_leases(db, first)
    _convert_usage(db, now)
    for key, *rest in db.query("SELECT * FROM old_seen_ads"):
        db.query("INSERT OR REPLACE INTO learned_ads VALUES (?, ?, ?, ?, 0)", [_split(key)[0], *rest])
    keeper.mark_folder(db)


def _split(key: str) -> tuple[str, Location]:
    pool, region, user, annex = key.rsplit(" ", 3)
    return annex, Location(clouds.DEFAULT.name, "", region, pool, user)


def _convert_annexes(db: Database) -> None:
    """Annexes of one name now share a budget, which is the smallest that any of them had."""
    for key, budget, text in db.query("SELECT * FROM old_annexes ORDER BY budget DESC"):
        (annex, where), notes = _split(key), json.loads(text)
        own = [annex, where.region]
        if budget is not None:
            db.query("INSERT OR REPLACE INTO budgets VALUES (?, 'annex', '', ?, '')", [annex, budget])
        db.query("INSERT OR IGNORE INTO annex_users VALUES (?, ?, ?)", [annex, where.user, notes.get("looked_at", 0)])
        db.query(
            "INSERT OR REPLACE INTO autoscalers (annex, region, looked_at) VALUES (?, ?, ?)",
            [*own, notes.get("looked_at")],
        )
        for id, node in notes.get("nodes", {}).items():
            _watch(db, own, WatchedNode(id, joined=bool(node.get("joined")), worked=bool(node.get("worked"))))
        waiting = [(*own, *item) for item in notes.get("waiting", {}).items()]
        db.for_each("INSERT OR REPLACE INTO waiting VALUES (?, ?, ?, ?)", waiting)
        db.for_each("INSERT INTO decisions VALUES (?, ?, ?, ?)", [(*own, *each) for each in notes.get("decisions", [])])


def _convert_leases(db: Database, first_rowid: int) -> None:
    """Format 1 has one price, which for spot is the on-demand one."""
    charges = Charges(db)
    rows = db.query("SELECT * FROM old_leases WHERE rowid >= ? AND rowid < ?", [first_rowid, first_rowid + _BATCH])
    for id, key, kind, price, started_at, lease_end, ended_at, text in rows:
        (annex, where), tags = _split(key), json.loads(text)
        if not kind and ended_at is None:
            db.save(
                PendingLaunch, [PendingLaunch(id, annex, *where, UNKNOWN_TYPE, {}, 1, price, started_at, lease_end)]
            )
            continue
        lease = Lease(id, annex, *where, kind or UNKNOWN_TYPE, started_at, lease_end, started_at)
        lease = lease._replace(price=price, highest_price=price)
        is_spot = price is not None and tags.get(Tag.HOURLY_PRICE, f"{price:.6f}") != f"{price:.6f}"
        if ended_at is None:
            charges.keep(lease._replace(spot=is_spot, tags=tags))
        else:
            lease = lease._replace(spot=is_spot, ended_at=ended_at, end_reason=EndReason.NOT_RECORDED)
            is_bound = is_spot or ended_at >= lease_end + SWEEP_LAG_S
            charges.charge(lease, min(ended_at, lease_end + SWEEP_LAG_S), unseen=is_bound)
    charges.save()


def _convert_usage(db: Database, now: float) -> None:
    """Spread each owner's sum over the days, as the annex's cost is spread."""
    usage: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for key, owner, dollars in db.query("SELECT * FROM old_usage"):
        usage[_split(key)[0]][owner] += dollars
    charges = Charges(db)
    for annex, by_owner in usage.items():
        weights = _cost_by_day_and_type(db, annex, now) or {(int(now // DAY_S), UNKNOWN_TYPE): 1}
        total = sum(weights.values())
        for (day, kind), weight in weights.items():
            start = day * DAY_S
            end = min(start + DAY_S, max(now, start + 1))
            for owner, dollars in by_owner.items():
                price = dollars * weight / total * 3600 / (end - start)
                node = f"{annex} {owner} {kind}"  # It only has to be unique.
                run = Run(EARLIER_JOBS, start, "", node, annex, kind, owner, "", "", 0, price, start, end, True)
                charges.replace_run(None, run)
    charges.save()


def _cost_by_day_and_type(db: Database, annex: str, now: float) -> dict[tuple[int, str], float]:
    cost: defaultdict[tuple[int, str], float] = defaultdict(float)
    for day, kind, dollars in db.query("SELECT day, type, dollars FROM node_charges WHERE annex = ?", [annex]):
        cost[day, kind] += dollars
    for lease in db.select(Lease, "ended_at IS NULL AND annex = ?", [annex]):
        for day, dollars in by_day(lease.price or 0, lease.started_at, lease.spent_until(now)):
            cost[day, lease.type] += dollars
    return {key: dollars for key, dollars in cost.items() if dollars > 0}
