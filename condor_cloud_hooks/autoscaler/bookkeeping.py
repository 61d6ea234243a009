"""An autoscaler's hold on its ledger: its locks, its budgets, and what to do when the file is gone or full."""

import contextlib
import fcntl
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import tenacity

from ..annex import AnnexError
from ..clouds.errors import CloudError
from ..clouds.provider import Provider
from ..launcher import budgets
from ..ledger import files, keeper, settlement
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.budget import Budget
from ..ledger.ledger import Ledger
from ..pool.site import Site

# The time that an autoscaler of an older release gets to exit, in an upgrade.
HANDOVER_S = 20
CLAIM_PERIOD_S = 60
OTHER_REGIONS_PERIOD_S = 300
# A launch is in the ledger before its call is made, so one that hangs need not be waited for.
TURN_WAIT_S = 20
# `status` holds an autoscaler's lock for an instant, to see whether it runs.
OWN_LOCK_WAIT_S = 1


class Bookkeeping:
    def __init__(self, provider: Provider, site: Site, annex: str, given: Sequence[Budget], dry_run: bool) -> None:
        self._provider, self._user, self._annex, self._given, self._dry_run = provider, site.user, annex, given, dry_run
        self.ledger = Ledger.open(site, scratch=True) if dry_run else _open_once_migrated(site)
        self.state = AutoscalerState(self.ledger.db, annex, provider.region)
        # The lease ends that were granted while the ledger could not be written, by id.
        self.unsaved_ends: dict[str, float] = {}
        self._held = contextlib.ExitStack()
        self._is_enrolled = self._is_staked = False
        self._claim_checked_at = self._others_settled_at = -math.inf
        self._take_own_lock()
        self.check_claim()

    def check_claim(self) -> None:
        """Raise if another ledger has the annex's budget. A cloud that cannot tell stops launches, but not renewals."""
        if time.monotonic() > self._claim_checked_at + CLAIM_PERIOD_S:
            with contextlib.suppress(CloudError):
                self.ledger.claim(self._provider, self._user, self._annex).check(has_budget=True)
            self._claim_checked_at = time.monotonic()

    def follow_file(self) -> bool:
        """Return whether the ledger had been deleted, and was written again."""
        db, inode = self.ledger.db, self.ledger.db.inode
        if was_lost := not self._dry_run and files.follow_file(db):
            keeper.mark_folder(db)
        if db.inode != inode:  # The lock may have gone with the file.
            self._take_own_lock()
        return was_lost

    def catch_up(self) -> None:
        """Write what the ledger lacks: at first the options' budgets, and later the renewals that it could not take."""
        if not self._is_enrolled:
            self.state.update(bid_at=time.time())
            self.ledger.set_budgets(self._annex, self._given)
        if self.unsaved_ends:
            self.ledger.record_promises(self.unsaved_ends)
        if self.ledger.db.is_saved or self._dry_run:
            self._is_enrolled = True
            self.unsaved_ends.clear()

    def stake_claim(self) -> None:
        """Tell other machines whose budget it is."""
        if not (self._is_staked or self._dry_run) and (self._given or self.ledger.budgets(self._annex)):
            budgets.give(self.ledger, self._provider, self._user, self._annex, ())
        self._is_staked = True

    def settle_other_regions(self) -> list[str]:
        """The annex's nodes there hold money too. Return the problems."""
        if time.monotonic() < self._others_settled_at + OTHER_REGIONS_PERIOD_S:
            return []
        self._others_settled_at, problems = time.monotonic(), []
        for place in settlement.open_places(self.ledger, self._annex) - {settlement.place_of(self._provider)}:
            try:
                settlement.settle(self.ledger, settlement.connect(place))
            except AnnexError as error:
                problems.append(settlement.why_unsettled(place, error))
        return problems

    def turn(self) -> contextlib.AbstractContextManager[bool]:
        """Autoscalers take turns at launching, and so see each other's launches."""
        return self._lock(self.ledger.db.file.with_name("pass.lock"), TURN_WAIT_S)

    def _take_own_lock(self) -> None:
        self._held.close()
        if not self._held.enter_context(self._lock(self.state.lock_file, OWN_LOCK_WAIT_S)):
            raise AnnexError(f"another autoscaler is running for the annex {self._annex}: stop that one first")

    @contextlib.contextmanager
    def _lock(self, path: Path, wait_s: float) -> Iterator[bool]:
        if self._dry_run:
            yield True
            return
        # Whoever can open the file can hold the lock.
        mode = keeper.private_mode(path.parent)
        with open(path, "a", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            patience = tenacity.Retrying(
                stop=tenacity.stop_after_delay(wait_s), wait=tenacity.wait_fixed(0.05), reraise=True
            )
            try:
                patience(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True


def _open_once_migrated(site: Site) -> Ledger:
    give_up_at = time.monotonic() + HANDOVER_S
    while not (ledger := Ledger.open(site)).db.is_saved and time.monotonic() < give_up_at:
        ledger.close()
        time.sleep(1)
    ledger.require_saved()
    return ledger
