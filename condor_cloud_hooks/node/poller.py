"""Follows the metadata service on a thread of its own, so that a slow answer delays no deadline."""

import itertools
import threading
import time

from .log import log
from .platforms.platform import MetadataError, NoticePoll, Platform
from .policy import Notices
from .settings import POLLED_TAGS, update_tags

PERIOD_S = 1.0


class Poller(threading.Thread):
    """`tags` and `notices` always hold the last good answers."""

    def __init__(self, platform: Platform, tags: dict[str, str], notices: Notices) -> None:
        super().__init__(daemon=True)
        self.tags, self.notices = tags, notices
        self.problems: list[str] = []
        self.changed = threading.Event()
        self.first_round_done = threading.Event()
        self.polled_at = time.monotonic()
        self._platform = platform
        self._failing: set[NoticePoll] = set()

    def run(self) -> None:
        slow = [self._poll_tags, *self._platform.other_notices()]
        self._attempt_each([*self._platform.urgent_notices(), *slow])
        self.first_round_done.set()
        # One slow poll a round, so that one that times out cannot hold an urgent notice up for long.
        for poll in itertools.cycle(slow):
            time.sleep(PERIOD_S)
            self._attempt_each([*self._platform.urgent_notices(), poll])

    def _attempt_each(self, polls: list[NoticePoll]) -> None:
        for poll in polls:
            before = (self.tags, self.notices, self.problems)
            try:
                self.notices = poll(self.notices)
                self._failing.discard(poll)
            except MetadataError as error:
                if not self._failing:
                    log(f"{error}; going by its last good answers")
                self._failing.add(poll)
            self.polled_at = time.monotonic()
            if before != (self.tags, self.notices, self.problems):
                self.changed.set()

    def _poll_tags(self, notices: Notices) -> Notices:
        self.tags, self.problems = update_tags(self.tags, self._platform.tags(POLLED_TAGS))
        return notices
