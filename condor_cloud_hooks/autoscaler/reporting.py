"""Makes known what an autoscaler does: in its log, in the ledger for `status`, and in the collector."""

import contextlib
import math
import os
import time
from collections import Counter
from collections.abc import Callable

from ..condor import CondorError
from ..ledger.autoscaler_state import AutoscalerState, Condition
from ..pool import autoscaler_ads


class Reporter:
    def __init__(self, state: AutoscalerState, user: str, region: str, log: Callable[[str], None]) -> None:
        self._state, self._where, self.log = state, (user, region), log
        self._said_waiting: dict[str, int] | None = None
        self._advertised: tuple[object, float] = (None, -math.inf)

    def say(self, decision: str, once: bool = False) -> None:
        if not (once and decision in [text for _, text in self._state.decisions()[-5:]]):
            self.log(decision)
            self._state.add_decision(decision)

    def set_waiting(self, why: Counter[str]) -> None:
        if why != self._said_waiting:
            self._state.set_waiting(why)
            self._said_waiting = dict(why)
            for line in [f"{count} job(s) wait: {reason}." for reason, count in why.items()] or ["No annex job waits."]:
                self.log(line)

    def forget_waiting(self) -> None:
        """The queue cannot be read, so the last counts no longer hold."""
        if self._said_waiting is not None or self._state.waiting():
            self._state.set_waiting({})
            self._said_waiting = None

    def advertise(self, is_stopping: bool = False) -> None:
        """An ordinary user may not, and their jobs' reasons have to do."""
        if os.geteuid() or not (summary := self._state.summary()):
            return
        summary |= {"decisions": [], **({"state": Condition.DEAD} if is_stopping else {})}
        news, (last_news, at) = summary | {"looked_at": None}, self._advertised
        if news != last_news or time.monotonic() > at + autoscaler_ads.PERIOD_S:
            self._advertised = news, time.monotonic()
            with contextlib.suppress(CondorError):
                autoscaler_ads.publish(self._state.annex, *self._where, summary)
