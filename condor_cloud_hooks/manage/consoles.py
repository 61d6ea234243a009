"""What nodes have said on their consoles. Each console is a call of its own, and EC2 can show it minutes late."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ..annex import ENDING
from ..aws import instances
from ..aws.account import Account

MAX_CONSOLES = 5


class Consoles:
    """A caller that keeps this and asks again gets to see every console in turn."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._messages: dict[str, list[str]] = {}
        self._asked_at: dict[str, float] = {}

    def refresh(self, ids: Sequence[str]) -> None:
        """Reads a few of these, the first ones first, and forgets all others."""
        self._messages = {id: self._messages[id] for id in ids if id in self._messages}
        self._asked_at = {id: self._asked_at.get(id, 0) for id in ids}
        unfinished = [id for id in ids if not self.last_words(id)]
        due = sorted(unfinished, key=self._asked_at.__getitem__)[:MAX_CONSOLES]
        with ThreadPoolExecutor() as threads:
            replies = threads.map(lambda id: instances.console_messages(self._account, id), due)
            for id, messages in zip(due, replies, strict=True):
                self._messages[id], self._asked_at[id] = messages or self.messages(id), time.monotonic()

    def messages(self, id: str) -> list[str]:
        return self._messages.get(id, [])

    def latest(self, id: str) -> str:
        return next(reversed(self.messages(id)), "")

    def last_words(self, id: str) -> str:
        """Why the node ended, once its console says so."""
        return next((said.removeprefix(ENDING) for said in self.messages(id) if said.startswith(ENDING)), "")
