"""How promptly a node acts, and what it costs at rest."""

import random
import time

from testcloud.cloud import Cloud
from testcloud.waiting import wait_for

from .figures import Rows, not_run, require_promise, spread, usage

SAMPLES = 5
REST_S = 60
BUSY_SLOTS = 64
POLLS = 10_000
_FAST_POLLS = f"""
from condor_cloud_hooks.node import poller, watchdog
poller.PERIOD_S = watchdog.TICK_S = 0.001
watchdog.main()  # node.watchdog, for {POLLS} polls
"""


def measure() -> Rows:
    with Cloud() as cloud:
        yield from _deadlines(cloud)
        yield from _at_rest(cloud)


def _deadlines(cloud: Cloud) -> Rows:
    dice, pool = random.Random(1), cloud.pool
    script = "trap 'date +%s.%N; exit 1' TERM; sleep 600 & wait"
    leased = [cloud.launch(f"lease{number}", "CLOUD_ANNEX_VACATE_TIME = 8") for number in range(SAMPLES)]
    spot = [cloud.launch(f"spot{number}") for number in range(SAMPLES)]
    deaf = [pool.submit("trap '' TERM; sleep 600", f'+TargetAnnexName = "lease{n}"') for n in range(SAMPLES)]
    jobs = [pool.submit(script, f'+TargetAnnexName = "spot{n}"', "stream_output = true") for n in range(SAMPLES)]
    for job in (*deaf, *jobs):
        job.wait_until_running()
    ends = [int(time.time()) + 20 + 3 * number for number in range(SAMPLES)]
    for node, end in zip(leased, ends, strict=True):
        node.tag(LeaseExpires=end)
    delays = []
    for node, job in zip(spot, jobs, strict=True):
        time.sleep(1 + dice.random())
        noticed_at = time.time()
        node.metadata.announce_spot_interruption(noticed_at + 120)
        delays.append(float(wait_for("the signal", lambda job=job: job.read("out").strip())) - noticed_at)  # type: ignore[misc]
    late = [node.wait_for_power_off() - end for node, end in zip(leased, ends, strict=True)]
    yield "Billed time past the lease's end", spread(late), not_run("its Lambda has a period of 300 s")
    yield "Spot notice to the job's signal", spread(delays), not_run("it never asks for the notice")
    require_promise("The power-off at a lease's end", late)
    require_promise("The signal after a spot notice", delays)
    pool.head.run("condor_rm alice", "alice")
    cloud.remove(*spot)


def _at_rest(cloud: Cloud) -> Rows:
    def poll_fast(node):  # type: ignore[no-untyped-def]
        node.write("/usr/local/libexec/condor-cloud/watchdog", f"#!/opt/condor-cloud/bin/python\n{_FAST_POLLS}", 0o755)

    pool = cloud.pool
    nodes = {
        "1 idle slot": cloud.launch("idle"),
        f"{BUSY_SLOTS} busy slots": cloud.launch("busy", f"NUM_CPUS = {BUSY_SLOTS}\nMEMORY = 99999"),
    }
    pool.submit("exec sleep 900", '+TargetAnnexName = "busy"', f"queue {BUSY_SLOTS}")
    wait_for("every job", lambda: len(pool.ads('AnnexName == "busy" && Activity == "Busy"')) == BUSY_SLOTS, 300, 2)
    time.sleep(10)
    idle_id = nodes["1 idle slot"].id
    before = {name: (usage(node, "node.watchdog")[0], usage(node, "node.deadman")[0]) for name, node in nodes.items()}
    first, started = pool.slot(idle_id), time.monotonic()
    time.sleep(REST_S)
    for name, node in nodes.items():
        for what, module, cpu_before in zip(
            ("Watchdog", "Dead-man timer"), ("node.watchdog", "node.deadman"), before[name], strict=True
        ):
            cpu_s, megabytes = usage(node, module)
            yield f"{what} at rest, {name}", f"{(cpu_s - cpu_before) / REST_S:.2%} of a core, {megabytes:.0f} MB"
    pool.head.run("condor_rm alice", "alice")

    node = cloud.launch("fast", prepare=poll_fast)
    sizes = []
    for polls in (1000, 1000 + POLLS):
        wait_for("the polls", lambda: sum("spot" in path for path in node.metadata.requests) >= polls, 300, 1)
        sizes.append(usage(node, "condor-cloud/watchdog")[1])
    cloud.remove(node)
    yield f"Watchdog's memory before and after {POLLS:,} polls", f"{sizes[0]:.1f} MB, {sizes[1]:.1f} MB"
    updates = pool.slot(idle_id)["UpdatesTotal"] - first["UpdatesTotal"]
    interval = nodes["1 idle slot"].run("condor_config_val -startd UPDATE_INTERVAL").strip()
    yield (
        "Collector updates of a slot at rest",
        f"{updates} in {time.monotonic() - started:.0f} s; interval {interval}",
        not_run("it keeps HTCondor's UPDATE_INTERVAL of 300 s"),
    )
