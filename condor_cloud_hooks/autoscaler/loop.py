"""Runs an autoscaler's passes, one after another, for ever."""

import math
import time
from collections.abc import Callable

from ..annex import AnnexError
from .autoscaler import Autoscaler

PERIOD_S = 1
# On a large pool a pass is slow, and the schedds have other work.
PAUSE_PER_PASS_SECOND = 4
LONGEST_PAUSE_S = 20
RETRY_S = 15


def run(autoscaler: Autoscaler, log: Callable[[str], None]) -> None:
    last_problem, last_took_s = "", math.inf
    while True:
        started, problem = time.monotonic(), ""
        try:
            autoscaler.run_pass()
        except (AnnexError, OSError) as error:
            problem = str(error)
            if problem != last_problem:
                log(f"Trying again: {problem}.")
        took_s = time.monotonic() - started
        # A pass that launched was slow for another reason, so the quicker of the last two counts.
        pause_s = min(PAUSE_PER_PASS_SECOND * min(took_s, last_took_s), LONGEST_PAUSE_S)
        time.sleep(RETRY_S if problem else max(PERIOD_S, pause_s))
        last_problem, last_took_s = problem, took_s
