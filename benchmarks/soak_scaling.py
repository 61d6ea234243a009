"""The soak's second leg: the launcher and an autoscaler under condor_master, with jobs arriving between faults."""

import json
import math
import random
import time
from collections import Counter
from collections.abc import Callable

from testcloud import faults
from testcloud.aws import prices
from testcloud.aws.front import Call
from testcloud.cloud import Cloud
from testcloud.instance import Instance
from testcloud.pool import USERS, Job
from testcloud.waiting import wait_for

MAX_INSTANCES, BUDGET, IDLE_S, MAX_WAIT_S, MANUAL_LEASE_S = 4, 5, 20, 30, 90
OUTAGE_S, BETWEEN_FAULTS_S = 12, 10
_KILL_AUTOSCALER = "pkill -KILL -f '[c]ondor_cloud_hooks autoscale'"
# It matches, and the schedd never starts it.
_NEVER_STARTS = "START_VANILLA_UNIVERSE = JOB.ClusterId >= 0 && JOB.NeverStarts =!= true"


class Troubles:
    """Each public method is a fault."""

    def __init__(self, cloud: Cloud, image: str, dice: random.Random) -> None:
        self._cloud, self._head, self._image, self._dice = cloud, cloud.pool.head, image, dice

    def autoscaler_killed(self) -> None:
        self._head.attempt(f"{_KILL_AUTOSCALER}; condor_reconfig")

    def autoscaler_killed_in_a_launch(self) -> None:
        self._cloud.aws.after_call = lambda call: _is_launch(call) and self._head.attempt(_KILL_AUTOSCALER)
        self._outage()
        self._head.attempt("condor_reconfig")

    def launches_throttled(self) -> None:
        self._cloud.aws.fail(_is_launch, "RequestLimitExceeded", 503)
        self._outage()

    def launch_replies_lost(self) -> None:
        self._cloud.aws.fail(_is_launch, after=True)
        self._outage()

    def cloud_down(self) -> None:
        self._cloud.aws.fail(lambda call: call.address == self._head.address)
        self._outage()

    def nodes_killed_at_launch(self) -> None:
        ec2, began = self._cloud.aws.ec2, time.time()

        def kill_new_ones(_: Call) -> None:
            for record in [each for each in list(ec2.records.values()) if each.launched_at > began]:
                ec2.end(record, "terminated", "Server.InternalError")

        self._cloud.aws.after_call = kill_new_ones
        self._outage()

    def collector_down(self) -> None:
        self._head.run("condor_off -fast -collector")
        self._outage()
        self._head.run("condor_on -collector")

    def schedd_restarts(self) -> None:
        self._head.run("condor_restart -fast -schedd")
        self._outage()

    def node_vanishes(self) -> None:
        self._to_a_node(Instance.pull_plug)

    def node_freezes_and_is_terminated(self) -> None:
        def freeze(node: Instance) -> None:
            faults.freeze_htcondor(node)
            self._outage()
            node.pull_plug()

        self._to_a_node(freeze)

    def paused(self) -> None:
        self._cloud.run_cli("pause auto")
        self._outage()
        self._cloud.run_cli("resume auto")

    def turned_off(self) -> None:
        self._cloud.run_cli("off auto")
        self._cloud.run_cli("resume auto")

    def create_killed_in_its_launch(self) -> None:
        self._cloud.aws.after_call = lambda call: _is_launch(call) and self._head.attempt("pkill -KILL -x condor_cloud")
        options = f"--duration {MANUAL_LEASE_S} --idle {IDLE_S} --image {self._image} --instance-type m5.large"
        self._cloud.cli(f"create manual --count 1 --no-owner {options} --yes")
        self._outage()

    def _to_a_node(self, harm: Callable[[Instance], None]) -> None:
        if running := [each for each in self._cloud.instances("auto") if each.running]:
            harm(self._dice.choice(running))

    def _outage(self) -> None:
        time.sleep(OUTAGE_S)
        self._cloud.aws.before_call = self._cloud.aws.after_call = lambda call: None


def soak_scaling(rounds: int, seed: int) -> bool:
    """Return whether it failed."""
    dice, jobs, injected = random.Random(seed), list[Job](), Counter[str]()
    with Cloud(config=_NEVER_STARTS) as cloud:
        cloud.set_up_account()
        pool, image = cloud.pool, cloud.baked_image("UPDATE_INTERVAL = 10\nCLOUD_ANNEX_VACATE_TIME = 10")
        cloud.give_root_aws_settings()
        options = f"--instance-type m5.large,r5.large --max-instances {MAX_INSTANCES} --budget {BUDGET} --idle {IDLE_S}"
        options += f" --max-wait {MAX_WAIT_S}"
        pool.head.configure(
            f"CLOUD_ANNEX_AUTOSCALE = auto\nCLOUD_ANNEX_AUTOSCALE_auto = --no-owner --image {image} {options}",
            "91-soak",
        )
        pool.head.run("condor_reconfig")
        pool.submit("true", "+MayUseAWS = True", "+NeverStarts = true", "request_memory = 900", "queue 6")
        wait_for("the first node", cloud.instances)
        troubles, names = Troubles(cloud, image, dice), [name for name in vars(Troubles) if not name.startswith("_")]
        for name in (dice.sample(names, len(names)) * math.ceil(rounds / len(names)))[:rounds]:
            pool.wait_until_up()
            for user in USERS:
                size = f"request_cpus = {dice.choice([1, 2])}", "job_lease_duration = 90"
                jobs.append(
                    pool.submit(f"sleep {dice.choice([1, 10, 30])}; echo done", "+MayUseAWS = True", *size, user=user)
                )
            print(f"{injected.total():4} {name}", flush=True)
            getattr(troubles, name)()
            injected[name] += 1
            time.sleep(BETWEEN_FAULTS_S)
        lost = sum(not _finishes(job) for job in jobs)
        pool.head.run("condor_rm -all")
        time.sleep(MANUAL_LEASE_S + 60)
        counts = {"jobs lost": lost, **_counts(cloud)}
        launched = len(cloud.aws.ec2.records)
    print(f"\n{rounds} faults, seed {seed}, {len(jobs)} jobs, {launched} instances: {dict(injected)}")
    print(*(f"{what}: {count}" for what, count in counts.items()), sep="\n")
    return any(counts.values())


def _is_launch(call: Call) -> bool:
    return call.action == "CreateFleet"


def _finishes(job: Job) -> bool:
    try:
        return job.wait_until_done(timeout_s=600) == "done\n"
    except (AssertionError, TimeoutError) as error:
        print(error, job.ad().get("AnnexWaitReason"))
        return False


def _counts(cloud: Cloud) -> dict[str, int]:
    records, now = list(cloud.aws.ec2.records.values()), time.time()
    spans = [
        (each.launched_at, each.ended_at or now, each.type)
        for each in records
        if each.tags["htcondor:AnnexName"] == "auto"
    ]
    most = max(sum(start <= at < end for start, end, _ in spans) for at, _, _ in spans)
    bill = sum(prices.on_demand(name) * max(60, end - start) / 3600 for start, end, name in spans)
    spent = json.loads(cloud.run_cli("status --json"))["annexes"]["auto"]["spent"]
    return {
        "instances leaked": sum(each.state != "terminated" for each in records),
        "instances over the limit": max(0, most - MAX_INSTANCES),
        "bills that the ledger is under": int(spent < bill),
    }
