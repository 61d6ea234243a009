"""The options that `autoscale` and `simulate` share, as the autoscaler's rules."""

import math
from argparse import Namespace

from ..autoscaler.snapshot import Rules
from ..clouds.request import Request
from .plan import limits

# Without --max-duration, a node may live this long for a job whose MaxRuntime asks for it.
LONGEST_LIFE_S = 90 * 86400


def rules_of(options: Namespace, request: Request) -> Rules:
    return Rules(
        limits(options),
        math.inf if options.total_cpus is None else options.total_cpus,
        options.burst_after,
        options.constraint,
        request.duration_s,
        is_shared=len(request.owners) != 1,
        max_wait_s=options.max_wait,
        releases=options.idle is None,
        longest_lease_s=request.limit_s,
        longest_life_s=request.max_duration_s or max(LONGEST_LIFE_S, request.limit_s),
    )
