"""The names of what a launching user keeps in a cloud's storage: bundles, marks, and the build that nodes install."""

import hashlib
from enum import StrEnum
from typing import NamedTuple


class Mark(StrEnum):
    """A short text about an annex, which every machine sees. The value is its folder."""

    # The ledger that keeps the annex's budget.
    KEEPER = "budgets"
    # That its autoscaler is paused, or off.
    HOLD = "holds"


class StoredBundle(NamedTuple):
    url: str
    written_at: float


def annex_folder(pool: str, name: str) -> str:
    return f"{hashlib.sha256(pool.encode()).hexdigest()[:12]}/annex-{name}/"


def bundle_path(pool: str, name: str, expires_at: float, launch_id: str) -> str:
    """The sweeper deletes a bundle after the time in its name."""
    return f"{annex_folder(pool, name)}{expires_at:.0f}-{launch_id}.bundle"


def build_path(content: bytes) -> str:
    return f"builds/{hashlib.sha256(content).hexdigest()}.whl"
