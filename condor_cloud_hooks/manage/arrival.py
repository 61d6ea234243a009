"""Watches new instances until each has joined the pool or will not."""

import contextlib
import time
from collections.abc import Collection, Iterator
from itertools import count

from ..annex import BOOT_LIMIT_S, ENDING, JOINED, NOT_IN_POOL
from ..aws import instances
from ..aws.instances import Instance
from ..condor import CondorError
from ..pool import slots
from .consoles import Consoles
from .lease import Annex

POLL_S = 1
POLLS_PER_EC2_LOOK = 5
# How long the console of an instance that has ended itself is waited for.
CONSOLE_WAIT_S = 60


def follow(annex: Annex, ids: Collection[str]) -> Iterator[tuple[str, str, bool | None]]:
    """News of each instance: its id, a message, and whether it joined, or None while that is open."""
    waiting, consoles = dict.fromkeys(ids, ""), Consoles(annex.account)
    give_up_at = dict.fromkeys(ids, time.monotonic() + BOOT_LIMIT_S + 120)
    for poll in count(1):
        with contextlib.suppress(CondorError):
            for id, node in slots.nodes(annex.name).items():
                if id in waiting and node.state:
                    del waiting[id]
                    yield id, JOINED if node.is_open else f"joined, but takes no jobs: {node.reason}", node.is_open
        if waiting and poll % POLLS_PER_EC2_LOOK == 0:
            ended = {each.id: each for each in instances.with_ids(annex.account, waiting) if not each.alive}
            consoles.refresh(sorted(waiting, key=lambda id: id not in ended))
            now = time.monotonic()
            for id, said in list(waiting.items()):
                if id in ended:
                    give_up_at[id] = min(give_up_at[id], now + (CONSOLE_WAIT_S if ended[id].ended_itself else 0))
                message = consoles.latest(id)
                if consoles.last_words(id) or now >= give_up_at[id]:
                    del waiting[id]
                    yield id, f"did not join: {_cause(ended.get(id), consoles, id)}", False
                elif message.startswith((NOT_IN_POOL, "closed")) and message != said:
                    waiting[id] = message
                    yield id, message, None
        if not waiting:
            return
        time.sleep(POLL_S)


def _cause(ended: Instance | None, consoles: Consoles, id: str) -> str:
    if last_words := consoles.last_words(id):
        return ENDING + last_words
    if ended and not ended.ended_itself:
        return f"EC2 says {ended.end_message or ended.end_code or 'that it has ended'}"
    return consoles.latest(id) or (
        "its console shows nothing yet, and EC2 can take many minutes: see `condor_cloud status` later. "
        "If it stays so, check that the image runs cloud-init"
    )
