"""How soon the autoscaler launches, and what a pass over a long queue takes."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from testcloud.aws.front import Call
from testcloud.cloud import Cloud
from testcloud.images import VENV
from testcloud.waiting import wait_for

from .figures import Rows, not_run, spread

SAMPLES, JOBS, CLUSTERS = 5, 100_000, 200
# Each pass takes a snapshot and decides, at the default limit. The prices are loaded beforehand, and nothing is bought.
_PASSES = """
import time
from condor_cloud_hooks import clouds
from condor_cloud_hooks.autoscaler.autoscaler import Autoscaler, Mode
from condor_cloud_hooks.autoscaler.snapshot import Rules
from condor_cloud_hooks.clouds.request import Request
from condor_cloud_hooks.planner.model import Limits
from condor_cloud_hooks.pool import queue
from condor_cloud_hooks.pool.site import Site
provider, rules = clouds.DEFAULT.connect(None, None), Rules(Limits(hourly_cost=5), max_wait_s=600, releases=True)
scaler = Autoscaler(provider, Site.load(), Request("long"), rules, (), Mode(dry_run=True), lambda line: None)
scaler.purchaser.refresh(None)
for _ in range(3):
    started = time.perf_counter(); look = scaler.look_after_nodes(); print(time.perf_counter() - started)
    assert look.actions.launches
started = time.perf_counter(); queue.read(); print(time.perf_counter() - started)
"""


def _has_prices(calls: Sequence[Call]) -> bool:
    """The right to launch is checked last."""
    return any(call.action == "DryRunCreateFleet" for call in calls)


def measure() -> Rows:
    with Cloud(quick=False) as cloud, ThreadPoolExecutor() as threads:
        cloud.set_up_account()
        pool, calls = cloud.pool, cloud.aws.calls
        threads.submit(cloud.cli, f"autoscale a --no-owner --image {cloud.register_image(None)}")
        wait_for("the autoscaler", lambda: _has_prices(calls))
        delays = []
        for number in range(SAMPLES):
            time.sleep(3 + number / SAMPLES)
            submitted_at = time.time()
            # Each has a size of its own, or the later ones would wait for the first to show their run time.
            pool.submit("true", "+MayUseAWS = True", "request_cpus = 2", f"request_memory = {500 * (number + 1)}")
            launches = wait_for(
                "the launch", lambda: [c.at for c in calls if c.action == "CreateFleet" and c.at > submitted_at]
            )
            delays.append(launches[0] - submitted_at)
        yield "Submit to launch call", spread(delays), not_run("the peers poll every 10 to 60 s")
        pool.head.run("pkill condor_cloud; condor_off -negotiator; condor_rm -all")

        for number in range(CLUSTERS):
            size = f"request_cpus = {1 + number % 8}", f"request_memory = {500 + 128 * number}"
            pool.submit("true", "+MayUseAWS = True", *size, "log =\noutput =\nerror =", f"queue {JOBS // CLUSTERS}")
        times = pool.head.run(f"{cloud.keys_of('root')} {VENV}/bin/python -", stdin=_PASSES)
        first, *later, reading = map(float, times.split())
        yield f"One pass over {JOBS:,} idle jobs of {CLUSTERS} shapes", f"{max(later):.1f} s; the first, {first:.1f} s"
        yield "Of that, the schedd's answer", f"{reading:.1f} s"
