"""What nodes have said on their consoles. Each console is a call of its own, and a cloud can show it minutes late."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .. import console
from ..clouds.provider import Provider
from ..console import Event, Message

MAX_CONSOLES = 5


class Consoles:
    """Reads a few consoles at a time. A caller that keeps it, and refreshes it, sees them all in turn."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._messages: dict[str, list[Message]] = {}
        self._asked_at: dict[str, float] = {}

    def refresh(self, ids: Sequence[str]) -> None:
        """Read the few of these consoles that were read longest ago, first ones first. Forget any that is not named."""
        self._messages = {id: self._messages[id] for id in ids if id in self._messages}
        self._asked_at = {id: self._asked_at.get(id, 0) for id in ids}
        unfinished = [id for id in ids if not self.ending(id)]
        due = sorted(unfinished, key=self._asked_at.__getitem__)[:MAX_CONSOLES]
        with ThreadPoolExecutor() as threads:
            replies = threads.map(lambda id: console.parse(self.provider.console(id)), due)
            for id, messages in zip(due, replies, strict=True):
                self._messages[id], self._asked_at[id] = messages or self.messages(id), time.monotonic()

    def messages(self, id: str) -> list[Message]:
        return self._messages.get(id, [])

    def latest(self, id: str) -> Message | None:
        return next(reversed(self.messages(id)), None)

    def ending(self, id: str) -> Message | None:
        """The message that says why the node ended, once its console shows it."""
        return next((message for message in self.messages(id) if message.event is Event.ENDING), None)
