"""Many real nodes, then many more synthetic slots."""

import json
import time

from testcloud.aws.records import Record
from testcloud.cloud import Cloud
from testcloud.waiting import wait_for

from .figures import Rows, timed, usage

NODES = 100
SLOTS = (1000, 10_000)
TRIGGER_REST_S = 20


def measure() -> Rows:
    with Cloud(config="CLOUD_ANNEX_LAUNCHERS = alice", quick=False) as cloud:
        cloud.set_up_account()
        yield from _real_nodes(cloud)
        yield from _synthetic_slots(cloud)


def _real_nodes(cloud: Cloud) -> Rows:
    pool, started = cloud.pool, time.monotonic()
    cloud.run_cli(f"create many --count {NODES} --image {cloud.baked_image()} --yes", "alice")
    wait_for("every node", lambda: len(pool.ads('AnnexState == "Open" && DynamicSlot =!= true')) == NODES, 900, 5)
    joined_s = time.monotonic() - started
    job = pool.submit("sleep 45; hostname", "+MayUseAWS = True", "request_cpus = 2", "log = 1.0.log", f"queue {NODES}")
    wait_for("every job", lambda: job.read("log").count("return value 0") == NODES, 600)
    used = len(set(pool.head.run("cat 1.*.out", "alice").split()))
    for node in cloud.instances():
        node.tag(IdleTimeout=10)
    for node in cloud.instances():
        node.wait_for_power_off(180)
    left = sum(record.state != "terminated" for record in cloud.aws.ec2.records.values())
    yield f"{NODES} real nodes", f"joined in {joined_s:.0f} s, {used} ran a job, {left} left over"
    cloud.remove(*cloud.instances())


def _synthetic_slots(cloud: Cloud) -> Rows:
    head, ec2 = cloud.pool.head, cloud.aws.ec2
    ec2.records.clear()
    cloud.pool.submit("true", '+TargetAnnexName = "absent"')  # The negotiator trigger works only while jobs wait.
    tags = {"htcondor:AnnexName": "big", "htcondor:Pool": head.address, "htcondor:LaunchedBy": "alice"}
    for total in SLOTS:
        new = [
            ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, tags))
            for _ in range(total - len(ec2.records))
        ]
        head.run(
            "condor_advertise -tcp -multiple UPDATE_STARTD_AD",
            stdin="\n".join(_slot(record.id) for record in new),
            timeout_s=300,
        )
        time.sleep(10)
        cloud.aws.calls.clear()
        status_s = timed(lambda: _require_all_idle(cloud)) - sum(call.took_s for call in cloud.aws.calls)
        submit_s = timed(lambda: cloud.pool.submit("true", "+MayUseAWS = True", "hold = true"))
        cpu_before = usage(head, "daemons.negotiator_trigger")[0]
        time.sleep(TRIGGER_REST_S)
        trigger = (usage(head, "daemons.negotiator_trigger")[0] - cpu_before) / TRIGGER_REST_S
        yield (
            f"With {total:,} slots",
            f"`status` {status_s:.1f} s, submit {submit_s:.2f} s, trigger {trigger:.1%} of a core",
        )


def _require_all_idle(cloud: Cloud) -> None:
    assert {row["state"] for row in json.loads(cloud.run_cli("status --json", "alice"))["instances"]} == {"idle"}


def _slot(instance_id: str) -> str:
    texts = {"MyType": "Machine", "Name": f"slot1@{instance_id}", "Machine": instance_id}
    texts |= {"CloudInstanceID": instance_id, "EC2InstanceID": instance_id}
    texts |= {"MyAddress": "<127.0.0.1:1>", "AnnexName": "big", "AnnexState": "Open", "State": "Unclaimed"}
    lines = [f'{name} = "{value}"' for name, value in texts.items()]
    lines += ["IsAnnex = true", "Requirements = false", f"AnnexIdleSince = {time.time():.0f}"]
    return "\n".join([*lines, *(f"Filler{number} = {number}" for number in range(200))]) + "\n"
