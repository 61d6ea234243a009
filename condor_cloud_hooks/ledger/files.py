"""Where a login's ledger is, and opening it: making it, migrating it, and putting it back if it was deleted."""

import contextlib
import fcntl
import os
import secrets
from pathlib import Path

from ..annex import Knob
from ..pool.site import Site
from . import keeper, migration, schema
from .database import Database, LedgerError

FILE_NAME = "ledger.sqlite"
ROOTS_FOLDER = Path("/var/lib/condor-cloud-ledger")
UNDER_HOME = ".local/state/condor-cloud"


def site_folder(site: Site) -> Path:
    return Path(site.config.get(Knob.STATE_DIR, ROOTS_FOLDER))


def own_folder(site: Site) -> Path:
    """The site's folder for whoever may write to it, and else one in the home."""
    shared = site_folder(site)
    nearest = next(path for path in (shared / FILE_NAME, shared, *shared.parents) if os.path.exists(path))
    may_use = os.geteuid() == 0 or (Knob.STATE_DIR in site.config and os.access(nearest, os.R_OK | os.W_OK))
    return shared if may_use else Path.home() / UNDER_HOME


def open_file(folder: Path) -> Database:
    db = Database(_make_file(folder))
    # An older autoscaler needs the old tables to renew its nodes.
    if 0 < _version(db) < schema.FORMAT_VERSION and _old_autoscaler_runs(folder):
        db.use_copy()
    _bring_up_to_date(db)
    return db


def open_copy(folder: Path) -> Database:
    """Open a copy in memory, and leave the folder as it is."""
    if not (folder / FILE_NAME).exists():
        return open_empty(folder)
    db = Database(folder / FILE_NAME)
    db.use_copy()
    _bring_up_to_date(db)
    return db


def open_empty(folder: Path) -> Database:
    db = Database(folder / FILE_NAME, in_memory=True)
    _bring_up_to_date(db)
    return db


def follow_file(db: Database) -> bool:
    """Go over to a file that has replaced the open one. If it was deleted, write it again and return True."""
    with contextlib.suppress(FileNotFoundError):
        if db.file.stat().st_ino == db.inode:
            return False
    with contextlib.closing(open_file(db.file.parent)) as found:
        # One with another id was started at $0, by a command that found none. One with ours is a backup.
        if was_lost := keeper.Keeper.of(found).id != keeper.Keeper.of(db).id:
            db.save_over(found)
    db.reopen()
    return was_lost


def _make_file(folder: Path) -> Path:
    file = folder / FILE_NAME
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(0o600)
            file.chmod(keeper.private_mode(folder))
    except OSError as error:
        raise LedgerError(
            f"the ledger {file} cannot be made ({error.strerror}): mend that, or set {Knob.STATE_DIR}"
        ) from None
    return file


def _version(db: Database) -> int:
    version = int(db.value("PRAGMA user_version"))
    if version > schema.FORMAT_VERSION:
        raise LedgerError(f"{db.file} has format {version}, from a newer release: upgrade this package")
    return version


def _bring_up_to_date(db: Database) -> None:
    if _version(db) == schema.FORMAT_VERSION:
        return
    with db.transaction():
        version = _version(db)  # Another process may have been first.
        if version == schema.FORMAT_VERSION:
            return
        if version:
            migration.set_aside(db, version)
        if version < 2:
            for statement in schema.MONEY_TABLES:
                db.query(statement)
            db.query("INSERT INTO ledger VALUES (?, 0, 0)", [secrets.token_hex(6)])
        for statement in (*(schema.AUTOSCALER_TABLES if version < 3 else ()), *schema.PACING_TABLES):
            db.query(statement)
        if version:
            migration.convert(db, version)
        db.query(f"PRAGMA user_version = {schema.FORMAT_VERSION}")


def is_locked(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), open(path) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _old_autoscaler_runs(folder: Path) -> bool:
    return any(map(is_locked, folder.glob("*.lock")))
