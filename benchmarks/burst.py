"""30 nodes that boot over a minute for 300 ten-second jobs, with a 60 s idle timeout."""

import time
from concurrent.futures import ThreadPoolExecutor

from condor_cloud_hooks.annex import DEFAULT_IDLE_TIMEOUT_S
from testcloud.waiting import wait_for

from .figures import Rows
from .products import Ours, Product, Upstream

NODES, JOBS, BOOT_SPREAD_S, IDLE_S = 30, 300, 60, 60


def measure() -> Rows:
    ours, theirs = Ours(), Upstream()
    with ours.cloud, theirs.cloud:
        time.sleep(25)
        # Upstream's nodes linger for minutes at rest, so ours run in that time.
        their_last_s = _run(theirs)
        our_last_s = _run(ours)
        mine, other = (
            sum(node.wait_for_power_off(900) - node.record.launched_at for node in product.cloud.instances())
            for product in (ours, theirs)
        )
    yield (
        f"Burst: billed node-seconds, with an idle timeout of {IDLE_S} s",
        f"{mine:,.0f}: {mine / other:.0%} of upstream's",
        f"{other:,.0f}",
    )
    more_s = NODES * (DEFAULT_IDLE_TIMEOUT_S - IDLE_S)
    yield (
        "Burst: the same, computed for the default idle timeout",
        f"{(mine + more_s) / (other + more_s):.0%} of upstream's",
    )
    yield "Burst: first launch to last job's end", f"{our_last_s:.0f} s", f"{their_last_s:.0f} s"


def _run(product: Product) -> float:
    pool = product.cloud.pool
    job = pool.submit("sleep 10", "+MayUseAWS = True", "log = 1.0.log", f"queue {JOBS}")
    started = time.monotonic()
    product.launch(IDLE_S)
    with ThreadPoolExecutor(NODES) as threads:
        for number in range(1, NODES):
            time.sleep(max(0, started + number * BOOT_SPREAD_S / NODES - time.monotonic()))
            threads.submit(product.launch, IDLE_S)
    wait_for("every job", lambda: job.read("log").count("return value 0") == JOBS, 900)
    return time.monotonic() - started
