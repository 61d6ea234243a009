"""Watches new instances until each has joined the pool or will not."""

import contextlib
import time
from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

from ..annex import BOOT_LIMIT_S
from ..clouds.instance import Instance
from ..condor import CondorError
from ..console import Event
from ..pool import slots
from .consoles import Consoles
from .lease import Annex

POLL_S = 1
POLLS_PER_LISTING = 5
# How long the console of an instance that has ended itself is waited for.
CONSOLE_WAIT_S = 60


class News(NamedTuple):
    id: str
    text: str
    # None while that is still open.
    joined: bool | None


def follow(annex: Annex, ids: Collection[str]) -> Iterator[News]:
    """Yield news of the instances, until each has had its last."""
    last_said, consoles = dict.fromkeys(ids, ""), Consoles(annex.provider)
    give_up_at = dict.fromkeys(ids, time.monotonic() + BOOT_LIMIT_S + 120)
    for poll in count(1):
        with contextlib.suppress(CondorError):
            for id, node in slots.nodes(annex.name).items():
                if id in last_said and node.state:
                    del last_said[id]
                    text = Event.JOINED if node.is_open else f"joined, but takes no jobs: {node.reason}"
                    yield News(id, text, node.is_open)
        if last_said and poll % POLLS_PER_LISTING == 0:
            ended = {each.id: each for each in annex.provider.instances_by_id(last_said) if not each.alive}
            consoles.refresh(sorted(last_said, key=lambda id: id not in ended))
            now = time.monotonic()
            for id in list(last_said):
                if id in ended:
                    wait_s = CONSOLE_WAIT_S if ended[id].ended_itself else 0
                    give_up_at[id] = min(give_up_at[id], now + wait_s)
                message = consoles.latest(id)
                if consoles.ending(id) or now >= give_up_at[id]:
                    del last_said[id]
                    cause = _cause(id, ended.get(id), consoles, annex.provider.cloud.platform)
                    yield News(id, f"did not join: {cause}", False)
                elif message and message.keeps_jobs_out and str(message) != last_said[id]:
                    last_said[id] = str(message)
                    yield News(id, str(message), None)
        if not last_said:
            return
        time.sleep(POLL_S)


def _cause(id: str, ended: Instance | None, consoles: Consoles, platform: str) -> str:
    if ending := consoles.ending(id):
        return str(ending)
    if ended and not ended.ended_itself:
        return f"{platform} says {ended.end_message or 'that it has ended'}"
    if latest := consoles.latest(id):
        return str(latest)
    return (
        f"its console shows nothing yet, and {platform} can take many minutes: see `condor_cloud status` later. "
        "If it stays so, check that the image runs cloud-init"
    )
