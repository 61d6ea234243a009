"""What a node says on its console, for both the node that writes it and the launcher that reads it.

Nodes of every release run at once, so the wording of a message's start never changes.
"""

import re
from enum import StrEnum
from typing import NamedTuple

PREFIX = "condor-cloud"
# How the details start that a reader acts on.
TOKEN_REFUSED = "the collector does not accept this node's token"
IDLE_FOR = "idle for"


class Event(StrEnum):
    """The words that a message starts with."""

    REGISTERED = "registered in annex "
    CLOSED = "closed to jobs: "
    RETRYING = "closed to jobs, and retrying: "
    JOINED = "joined the pool"
    NOT_IN_POOL = "not in the pool: "
    ENDING = "ending: "
    # Anything else. It comes last, because every message starts with it.
    NOTE = ""


class Message(NamedTuple):
    event: Event
    detail: str = ""

    def __str__(self) -> str:
        return self.event + self.detail

    @property
    def line(self) -> str:
        return f"{PREFIX}: {printable(str(self))}"

    @property
    def keeps_jobs_out(self) -> bool:
        return self.event in (Event.CLOSED, Event.RETRYING, Event.NOT_IN_POOL)

    @property
    def is_token_refusal(self) -> bool:
        return self.event is Event.NOT_IN_POOL and self.detail.startswith(TOKEN_REFUSED)

    @property
    def is_idle_end(self) -> bool:
        return self.event is Event.ENDING and self.detail.startswith(IDLE_FOR)


def parse(output: str) -> list[Message]:
    """Find our messages among a console's other output, oldest first."""
    messages = []
    for text in re.findall(rf"{PREFIX}: ([ -~]+)", output):
        event = next(event for event in Event if text.startswith(event))
        messages.append(Message(event, text.removeprefix(event)))
    return messages


def printable(text: str) -> str:
    """Replace all but printable ASCII with spaces, so that the text stays on one line."""
    return re.sub(r"[^ -~]", " ", text)
