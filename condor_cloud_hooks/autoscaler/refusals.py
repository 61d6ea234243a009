"""What a launch that the cloud refused, wholly or in part, means for the next ones. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ..annex import AnnexError
from ..clouds.errors import Broken, CloudError, Denied, NoCapacity, OverQuota, Throttled
from ..ledger.autoscaler_rows import AutoscalerMemory
from . import brakes, predictions
from .snapshot import PlannedLaunch, Prospects

FIRST_WAIT_S, LONGEST_WAIT_S = 2, 30
REFUSED = "the launch was refused"


class Pause(NamedTuple):
    """After a refusal that any launch would have met."""

    until: float = 0
    reason: str = ""
    in_a_row: int = 0

    def after(self, error: AnnexError, now: float) -> "Pause":
        wait_s = min(LONGEST_WAIT_S, FIRST_WAIT_S * 2 ** min(self.in_a_row, 10))
        return Pause(now + wait_s, f"{REFUSED}: {error}", self.in_a_row + 1)


def passes_by_itself(error: Exception) -> bool:
    return isinstance(error, Throttled | Broken)


def record(
    memory: AutoscalerMemory,
    planned: PlannedLaunch,
    prospects: Prospects,
    errors: Sequence[AnnexError],
    was_raised: bool,
    now: float,
) -> AnnexError | None:
    """Brake the type or the jobs that were refused. Return the error instead, if it says nothing about either."""
    telling = [error for error in errors if not passes_by_itself(error)]
    if errors and not telling:
        return errors[0]
    if was_raised and (isinstance(errors[0], Denied) or not isinstance(errors[0], CloudError)):
        return errors[0]
    types, cause = prospects.catalog.market.types, "; ".join(map(str, telling)) or "it gave no reason"
    refused = types[planned.launch.candidate.type]
    if any(isinstance(error, OverQuota) for error in telling):  # Anything as large is over it too.
        alike = (each for each in types.values() if each.cpus >= refused.cpus and bool(each.gpus) == bool(refused.gpus))
        brakes.cool(memory, (each.name for each in alike), cause, now)
    elif was_raised and not isinstance(errors[0], NoCapacity):
        predictions.record_refusal(memory, planned, prospects.jobs, f"{REFUSED}: {cause}", now)
    else:
        brakes.cool(memory, [refused.name], cause, now)
    return None
