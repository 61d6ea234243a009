"""How a startd cron talks to the startd."""

import threading
import time
from collections.abc import Mapping

from .. import condor
from .log import log

Attributes = Mapping[str, str | float | None]
NUDGE_TIMEOUT_S = 10
NUDGE_RETRY_S = 30


class Expression(str):
    """ClassAd code of our own making, as opposed to text."""


def publish(attributes: Attributes, ad_name: str = "") -> None:
    """Put the attributes in every slot ad. They replace those that this cron last published under that name."""
    code = {
        name: value if isinstance(value, Expression) else condor.literal(value) for name, value in attributes.items()
    }
    lines = [f"{name} = {value}" for name, value in code.items()]
    print(*lines, f"-{ad_name} update:true", sep="\n", flush=True)


class Nudger(threading.Thread):
    """Makes the startd act on new attributes at once.

    A cron's output never makes it evaluate its policy, and in 23.9 to 25.0 does not reach the collector
    until the next periodic update. This command does both. It has a thread, as the startd may hang.
    """

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.wanted = threading.Event()

    def run(self) -> None:
        while self.wanted.wait():
            self.wanted.clear()
            try:
                stamp = f"AnnexUpdatedAt = {time.time():.0f}\n\n"
                condor.run("condor_update_machine_ad", stdin=stamp, timeout_s=NUDGE_TIMEOUT_S)
            except condor.CondorError as error:
                log(f"the startd will act only at its next poll: {error}")
                self.wanted.wait(NUDGE_RETRY_S)
                self.wanted.set()
