"""Runs an autoscaler's passes, one after another, for ever."""

import contextlib
import time

from ..annex import AnnexError
from ..condor import CondorError
from . import refusals
from .autoscaler import Autoscaler

PERIOD_S = 1
# On a large pool a look is slow, and the schedds have other work.
PAUSE_PER_LOOK_SECOND = 3
LONGEST_PAUSE_S = 20
RETRY_S = 15


def run(autoscaler: Autoscaler) -> None:
    try:
        _repeat(autoscaler)
    finally:
        with contextlib.suppress(AnnexError):
            autoscaler.reporter.advertise(is_stopping=True)


def _repeat(autoscaler: Autoscaler) -> None:
    said = ""
    while True:
        has_failed = False
        problem: Exception | None
        try:
            problem = autoscaler.run_pass()
        except (AnnexError, OSError) as error:
            problem, has_failed = error, True
        with contextlib.suppress(AnnexError):  # The ledger may be the problem.
            if has_failed:
                autoscaler.state.update(problem=str(problem))
            autoscaler.reporter.advertise()
        if problem and _is_hopeless(autoscaler, problem):
            raise problem
        if problem and str(problem) != said:
            autoscaler.reporter.log(f"Trying again: {problem}.")
        pause_s = min(PAUSE_PER_LOOK_SECOND * autoscaler.look_took_s, LONGEST_PAUSE_S)
        time.sleep(RETRY_S if has_failed else max(PERIOD_S, pause_s))
        said = str(problem or "")


def _is_hopeless(autoscaler: Autoscaler, problem: Exception) -> bool:
    """Whether its options or credentials are at fault, and it has no node to look after."""
    purchaser = autoscaler.purchaser
    may_pass = refusals.passes_by_itself(problem) or isinstance(problem, CondorError)
    return problem is purchaser.problem and not (purchaser.stock or may_pass or autoscaler.has_nodes)
