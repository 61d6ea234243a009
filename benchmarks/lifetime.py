"""From the boot hook to the first job, and from the idle deadline to the power-off.

Each sample has a pool of its own, with HTCondor's default timers, and boots its node at another point of the
negotiator's cycle.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from .figures import Rows, ratio, require_promise, spread
from .products import Ours, Product, Upstream

SAMPLES = 6
CYCLE_S = 60
UPDATE_INTERVAL_S = 300


@dataclass(frozen=True)
class Sample:
    hook_s: float
    calls: int
    first_job_s: float
    past_idle_s: float


def measure() -> Rows:
    # No two nodes boot at once: each group takes its own turns in a later cycle.
    groups: dict[str, list[Product]] = {
        "ours": [Ours() for _ in range(SAMPLES)],
        "upstream": [Upstream() for _ in range(SAMPLES)],
        "ours25": [Ours("25") for _ in range(SAMPLES)],
        "attach25": [Upstream("25", direct_attach=True) for _ in range(SAMPLES)],
    }
    with ExitStack() as clouds, ThreadPoolExecutor(4 * SAMPLES) as threads:
        for product in (each for group in groups.values() for each in group):
            clouds.enter_context(product.cloud)
        time.sleep(25)  # Past the delay that follows each negotiator's first cycle.
        turns = {"upstream": 0, "ours": CYCLE_S, "ours25": CYCLE_S + 5, "attach25": 2 * CYCLE_S + 5}
        running = {
            name: [
                threads.submit(_sample, product, number, turns[name], "25" not in name)
                for number, product in enumerate(group)
            ]
            for name, group in groups.items()
        }
        ours, theirs, ours25, attach = ([future.result() for future in running[name]] for name in groups)

    mine, other = [s.first_job_s for s in ours], [s.first_job_s for s in theirs]
    yield "Boot hook's start to first job, 23.9", f"{spread(mine)}: {ratio(mine, other)} faster", spread(other)
    mine, other = [s.first_job_s for s in ours25], [s.first_job_s for s in attach]
    yield "The same on 25.x", spread(mine), f"{spread(other)} by direct attach, which skips fair share"
    mine, other = [s.hook_s for s in ours], [s.hook_s for s in theirs]
    calls = max(s.calls for s in ours), max(s.calls for s in theirs)
    yield (
        "Boot hook, with a bundle",
        f"{spread(mine, 2)}, {calls[0]} call: {ratio(mine, other)} faster",
        f"{spread(other, 2)}, {calls[1]} calls",
    )
    yield (
        "Billed time past the idle deadline, counted from the last job",
        spread([s.past_idle_s for s in ours]),
        spread([s.past_idle_s for s in theirs]),
    )
    require_promise("The power-off of an idle node", [s.past_idle_s for s in ours])


def _sample(product: Product, number: int, turn_s: float, until_the_end: bool) -> Sample:
    phase = (number + 0.5) / SAMPLES
    time.sleep(turn_s)
    job = product.cloud.pool.submit("date +%s.%N", "+MayUseAWS = True")  # This starts a cycle.
    time.sleep(phase * CYCLE_S)
    # The deadlines spread evenly over the startd's update interval, and all come after the first job.
    idle_s = round(70 + phase * UPDATE_INTERVAL_S) if isinstance(product, Upstream) else 20
    node = product.launch(idle_s)
    ran_at = float(job.wait_until_done(150))
    hook_start, hook_end = product.hook_times(node)
    calls = sum(call.address == node.address for call in product.cloud.aws.calls)
    past_idle_s = node.wait_for_power_off(800) - ran_at - idle_s if until_the_end else 0
    return Sample(hook_end - hook_start, calls, ran_at - hook_start, past_idle_s)
