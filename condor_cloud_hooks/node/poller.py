"""Follows the metadata service on a thread of its own, so that a slow answer delays no deadline."""

import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .log import log
from .metadata import Metadata, MetadataError
from .policy import Notices
from .settings import POLLED_TAGS, update_tags

PERIOD_S = 1.0


class Poller(threading.Thread):
    """`tags` and `notices` always hold the last good answers."""

    def __init__(self, metadata: Metadata, tags: dict[str, str], notices: Notices) -> None:
        super().__init__(daemon=True)
        self.tags, self.notices = tags, notices
        self.problems: list[str] = []
        self.changed = threading.Event()
        self.first_round_done = threading.Event()
        self.polled_at = time.monotonic()
        self._metadata = metadata
        self._in_group = False
        self._failing: set[str] = set()

    def run(self) -> None:
        slow = (self._poll_tags, self._poll_maintenance, self._poll_rebalance, self._poll_group)
        for poll in (self._poll_spot, *slow):
            self._attempt(poll)
        self.first_round_done.set()
        # One slow poll a round, so that one that times out cannot hold a spot notice up for long.
        for poll in itertools.cycle(slow):
            time.sleep(PERIOD_S)
            self._attempt(self._poll_spot)
            if self._in_group:
                self._attempt(self._poll_group)
            self._attempt(poll)

    def _attempt(self, poll: Callable[[], None]) -> None:
        before = (self.tags, self.notices, self.problems)
        try:
            poll()
            self._failing.discard(poll.__name__)
        except MetadataError as error:
            if not self._failing:
                log(f"{error}; going by its last good answers")
            self._failing.add(poll.__name__)
        self.polled_at = time.monotonic()
        if before != (self.tags, self.notices, self.problems):
            self.changed.set()

    def _poll_tags(self) -> None:
        self.tags, self.problems = update_tags(self.tags, self._metadata.tags(POLLED_TAGS))

    def _poll_spot(self) -> None:
        self._note(spot_interruption_at=self._metadata.spot_interruption_at())

    def _poll_maintenance(self) -> None:
        self._note(maintenance_at=self._metadata.maintenance_at())

    def _poll_rebalance(self) -> None:
        self._note(rebalance=self._metadata.rebalance_recommended())

    def _poll_group(self) -> None:
        state = self._metadata.group_state()
        self._in_group = state is not None
        self._note(group_termination=state in ("Terminated", "Warmed:Terminated"))

    def _note(self, **notices: Any) -> None:
        self.notices = replace(self.notices, **notices)
