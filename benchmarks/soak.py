"""`make soak`: nodes with one seeded fault each, then the autoscaler under faults. Every count has to be 0."""

import argparse
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from testcloud import faults
from testcloud.cloud import Cloud
from testcloud.instance import Instance
from testcloud.metadata import Fault as MetadataFault
from testcloud.pool import Job
from testcloud.waiting import wait_for

from .soak_scaling import soak_scaling

LEASE_S, VACATE_S, IDLE_S = 90, 10, 20
PROMISED_GRACE_S = 60
# Twenty nodes share the machine, so an idle one gets this long to power off.
IDLE_GRACE_S = 10
# A fault's target, such as a daemon that is still starting, is waited for this long.
INJECTION_WAIT_S = 30


@dataclass(frozen=True)
class Fault:
    during: Callable[[Cloud, Instance], object] = lambda cloud, node: None
    before_boot: Callable[[Instance], object] = lambda node: None
    # A notice, a person, or the fault itself takes the job down.
    ends_jobs: bool = False
    tags: tuple[tuple[str, str], ...] = ()
    # How much later than its idle timeout the node may end, by docs/promises.md.
    delays_idle_end_s: float = 0


def command(script: str) -> Callable[[Cloud, Instance], object]:
    return lambda cloud, node: node.run(script)


def metadata_outage(fault: MetadataFault) -> Fault:
    def suffer(cloud: Cloud, node: Instance) -> None:
        node.metadata.fault = fault
        node.metadata.expire_tokens()
        time.sleep(15)
        node.metadata.fault = None

    return Fault(suffer)


def metadata_outage_at_boot(fault: MetadataFault) -> Fault:
    def recover(cloud: Cloud, node: Instance) -> None:
        time.sleep(10)
        node.metadata.fault = None

    return Fault(recover, lambda node: setattr(node.metadata, "fault", fault))


def partition(cloud: Cloud, node: Instance) -> None:
    node.port.plug(False)
    time.sleep(15)
    node.port.plug(True)


def collector_outage(cloud: Cloud, node: Instance) -> None:
    cloud.pool.head.run("condor_restart -fast -collector")


def reboot(cloud: Cloud, node: Instance) -> None:
    boots = node.boots
    node.attempt("systemctl reboot")  # It can die with the host.
    wait_for("the reboot", lambda: node.boots > boots, INJECTION_WAIT_S)


def full_disk(folder: str) -> Fault:
    return Fault(lambda cloud, node: faults.fill(node, folder), lambda node: faults.shrink(node, folder), True)


FAULTS = {
    "none": Fault(),
    "slot query hangs": Fault(
        command("printf '#!/bin/sh\\nexec sleep 600\\n' > /usr/bin/condor_status"), delays_idle_end_s=20
    ),
    "collector restarts": Fault(collector_outage),
    "partition": Fault(partition),
    "never joins": Fault(tags=(("Collector", "127.0.0.1:1"),)),
    "metadata 503": metadata_outage("503"),
    "metadata timeout": metadata_outage("timeout"),
    "metadata garbage": metadata_outage("garbage"),
    "tags vanish": metadata_outage("no tags"),
    "metadata down at boot": metadata_outage_at_boot("503"),
    "bundle missing": Fault(tags=(("Bundle", "s3://annex-bundles/absent"),)),
    "watchdog killed": Fault(command("pkill -KILL -f '[n]ode.watchdog'"), delays_idle_end_s=60),
    "watchdog hung": Fault(command("pkill -STOP -f '[n]ode.watchdog'"), delays_idle_end_s=60),
    "dead-man timer killed": Fault(command("pkill -KILL -f '[n]ode.deadman'")),
    "clock steps back": Fault(lambda cloud, node: faults.step_clock(node, -20), faults.make_clock_steppable),
    "shared host name": Fault(before_boot=lambda node: node.configure("NETWORK_HOSTNAME = ip-10-0-0-9", "91-name")),
    "startd killed": Fault(command("pkill -KILL -x condor_startd"), ends_jobs=True),
    "master killed": Fault(command("pkill -KILL -x condor_master"), ends_jobs=True),
    "HTCondor frozen": Fault(lambda cloud, node: faults.freeze_htcondor(node), ends_jobs=True),
    "restart": Fault(command("systemctl restart condor"), ends_jobs=True),
    "reboot": Fault(reboot, ends_jobs=True),
    "log disk full": full_disk("/var/log/condor"),
    "execute disk full": full_disk("/var/lib/condor/execute"),
    "spot notice": Fault(
        lambda cloud, node: node.metadata.announce_spot_interruption(time.time() + 15), ends_jobs=True
    ),
    "stop tag": Fault(lambda cloud, node: node.tag(Stop="evict"), ends_jobs=True),
    "instance vanishes": Fault(lambda cloud, node: node.pull_plug(), ends_jobs=True),
}


@dataclass(frozen=True)
class Lifetime:
    fault: str
    job: Job
    leaked: bool
    killed_without_cause: bool
    # "done", "failed", or "missed" if the node ended first.
    injection: str
    # None where the job did not finish there, or so late that the lease would have ended the node in time too.
    outlived_idle_timeout: bool | None


def inject(cloud: Cloud, node: Instance, fault: Fault) -> str:
    give_up_at = time.time() + INJECTION_WAIT_S
    while node.running:
        try:
            fault.during(cloud, node)
            return "done"
        except (RuntimeError, TimeoutError) as error:
            if time.time() > give_up_at and node.running:
                print(error)
                return "failed"
            time.sleep(1)
    return "missed"


def outlived_idle_timeout(node: Instance, fault: Fault, job: Job) -> bool | None:
    if fault.ends_jobs or "return value 0" not in job.read("log"):
        return None
    finished_at = job.ad()["CompletionDate"]
    due_at = finished_at + IDLE_S + IDLE_GRACE_S + fault.delays_idle_end_s
    if due_at >= node.launched_at + LEASE_S:
        return None
    return bool((node.powered_off_at or time.time()) > due_at)


def live(cloud: Cloud, seed: int, number: int) -> Lifetime:
    dice = random.Random(f"{seed}/{number}")
    name = dice.choice(list(FAULTS))
    fault, annex = FAULTS[name], f"soak{number}"
    tags = {"Duration": LEASE_S, "IdleTimeout": IDLE_S, **dict(fault.tags)}
    node = cloud.launch(annex, f"CLOUD_ANNEX_VACATE_TIME = {VACATE_S}", fault.before_boot, "", **tags)
    # Long only on its own node. The short job lease stands in for the 40 minutes that a vanished node costs.
    script = f'[ "$(hostname)" != {node.name} ] || sleep {dice.choice([5, 20, 35, 600])}; echo done'
    job = cloud.pool.submit(script, f'+TargetAnnexName = "{annex}"', "job_lease_duration = 90")
    time.sleep(dice.uniform(6, 22))
    injection = inject(cloud, node, fault)

    lease_end, interrupted_at = node.launched_at + LEASE_S, None
    while node.running and time.time() < lease_end + PROMISED_GRACE_S:
        if interrupted_at is None and "Job was evicted" in job.read("log"):
            interrupted_at = time.time()
        time.sleep(0.5)
    leaked = node.running
    time.sleep(2)
    if interrupted_at is None and job.slots and "Job terminated" not in job.read("log"):
        interrupted_at = node.powered_off_at
    early = interrupted_at is not None and interrupted_at < lease_end - VACATE_S - 1
    killed, overstayed = early and not fault.ends_jobs, outlived_idle_timeout(node, fault, job)
    marks = {"LEAKED": leaked, "KILLED": killed, "OVERSTAYED": overstayed, "NOT INJECTED": injection != "done"}
    print(f"{number:4} {name}", *(mark for mark, applies in marks.items() if applies), flush=True)
    if leaked or killed or overstayed:
        print(job.read("log"), node.logs())
    cloud.remove(node)
    # The job's annex has gone with its only node. A job that is still queued has to finish on the rescue annex.
    cloud.pool.head.attempt(f"condor_qedit {job.id} TargetAnnexName '\"rescue\"'")
    return Lifetime(name, job, leaked, killed, injection, overstayed)


def failed_by_itself(lifetime: Lifetime) -> bool:
    """A job that cannot write its output exits with an error of its own, which HTCondor reports as for any job."""
    return lifetime.fault == "execute disk full" and "exit-code 1" in lifetime.job.read("log")


def is_lost(lifetime: Lifetime) -> bool:
    job = lifetime.job
    if failed_by_itself(lifetime):
        return False
    try:
        return job.wait_until_done(timeout_s=400) != "done\n"
    except (AssertionError, TimeoutError) as error:
        print(error, job.read("log"))
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lifetimes", type=int, default=200)
    parser.add_argument("--at-once", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scaling-faults", type=int, default=26, help="for the autoscaler's leg")
    options = parser.parse_args()
    failed = [
        options.lifetimes and soak_nodes(options),
        options.scaling_faults and soak_scaling(options.scaling_faults, options.seed),
    ]
    sys.exit(any(failed))


def soak_nodes(options: argparse.Namespace) -> bool:
    """Return whether it failed."""
    with Cloud() as cloud, ThreadPoolExecutor(options.at_once) as threads:
        cloud.launch("rescue", "UPDATE_INTERVAL = 10\nCCB_RECONNECT_TIME = 5", IdleTimeout="never", Duration="1d")
        running = []
        for number in range(options.lifetimes):
            running.append(threads.submit(live, cloud, options.seed, number))
            time.sleep(2 * (number < options.at_once))
        lifetimes = [future.result() for future in running]
        counts = {
            "instances leaked": sum(lifetime.leaked for lifetime in lifetimes),
            "jobs lost": sum(is_lost(lifetime) for lifetime in lifetimes),
            "jobs killed with no deadline or notice": sum(lifetime.killed_without_cause for lifetime in lifetimes),
            "nodes that outlived their idle timeout": sum(bool(each.outlived_idle_timeout) for each in lifetimes),
            "faults that could not be injected": sum(each.injection == "failed" for each in lifetimes),
        }
        full_disks = sum(map(failed_by_itself, lifetimes))
    print(f"\n{len(lifetimes)} lifetimes, seed {options.seed}: {dict(Counter(each.fault for each in lifetimes))}")
    print(*(f"{what}: {count}" for what, count in counts.items()), sep="\n")
    print(f"jobs that reported their own failure on a full execute disk: {full_disks}")
    idle_ends = sum(each.outlived_idle_timeout is not None for each in lifetimes)
    print("(A job that outlived its node was sent to a rescue annex, which has no faults.)")
    print(f"nodes whose idle timeout was checked: {idle_ends}")
    print(f"nodes that ended before their fault came: {sum(each.injection == 'missed' for each in lifetimes)}")
    return any(counts.values()) or not idle_ends


if __name__ == "__main__":
    main()
