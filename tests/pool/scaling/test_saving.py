"""What the simulator assumes of HTCondor and of the nodes, on real daemons."""

import json
import time

import pytest

from condor_cloud_hooks.annex import Tag, format_time, parse_time
from testcloud.pool import Job
from testcloud.waiting import wait_for
from tests.pool.scaling.support import SMALL, launched, start_under_master, wait_reason
from tests.pool.support import ANNEX, OPEN


def test_short_jobs_follow_each_other_and_their_nodes_are_released(cloud, pool):
    # Each MaxRuntime is longer than a lease may be.
    first = pool.submit("sleep 1", ANNEX, "+MaxRuntime = 1209600", "queue 16")
    start_under_master(cloud, f"--image {cloud.baked_image()} {SMALL} --max-wait 2h")
    wait_reason(Job(pool.head, first.id.replace(".0", ".15"), "alice"), "to save money")
    wait_for("the last job", lambda: not pool.head.run("condor_q -allusers -af ProcId").strip(), 400, 2)
    for node in cloud.instances():
        lease_end, limit = (parse_time(node.tags[tag]) for tag in (Tag.LEASE_EXPIRES, Tag.LEASE_LIMIT))
        node.wait_for_power_off(180)
        assert (lease_end < time.time() + 7 * 86400 < limit, node.tags[Tag.STOP]) == (True, "drain")
    assert launched(cloud) == {"m5.large": 2}

    pool.head.run("condor_history -json > /tmp/history.json")
    assert len(json.loads(cloud.run_cli(f"simulate --trace /tmp/history.json {SMALL} --json"))["runs"]) == 16


def test_run_times_are_learned_by_batch_and_plan_goes_by_them(cloud, pool, once):
    submit = pool.submit_file("true", ANNEX, "batch_name = quick", "queue 3")
    pool.head.run("condor_submit", "alice", submit)
    once(f"{SMALL} --max-instances 1 --idle 3s --image {cloud.baked_image()}")
    cloud.instances()[0].wait_for_power_off(240)
    pool.head.run("condor_off -negotiator")
    pool.head.run("condor_submit", "alice", submit.replace("queue 3", "queue 40"))
    once(f"{SMALL} --max-wait 2h")
    assert launched(cloud) == {"m5.large": 2}
    plan = json.loads(cloud.run_cli("plan --json"))
    assert 90 <= plan["finish_s"] < 200
    assert plan["total_cost"] == pytest.approx(plan["hourly_cost"] * plan["finish_s"] / 3600, rel=0.3)


@pytest.mark.parametrize("cloud", ["23", "25"], indirect=True)
def test_node_turns_small_and_long_jobs_away_until_it_is_opened(cloud, pool):
    now = time.time()
    node = cloud.launch(
        "a", TooSmall="1x1024", LeaseLimit=format_time(now + 7 * 86400), RenewedUntil=format_time(now + 86400)
    )
    small = pool.submit("true", ANNEX)
    long = pool.submit("true", ANNEX, "request_cpus = 2", "+MaxRuntime = 200000")
    pool.submit("true", ANNEX, "request_cpus = 2", "+MaxRuntime = 40000").wait_until_done(180)
    pool.submit("true", ANNEX, "request_memory = 2000").wait_until_done()
    assert [job.ad().get("NumJobStarts", 0) for job in (small, long)] == [0, 0]
    assert "kept for larger jobs" in cloud.run_cli(f"why {small.id}")
    node.tags[Tag.RESERVATION] = "any"
    small.wait_until_done()
    long.wait_until_done()


@pytest.mark.parametrize("cloud", ["23", "25"], indirect=True)
def test_job_goes_to_the_node_with_the_oldest_claim(cloud, pool):
    nodes = [cloud.launch("a") for _ in range(2)]
    for node in nodes:
        pool.slot(node.id, OPEN, 180)
    # Either may win a tie, so each has its turn at being the older.
    for older, newer in (nodes, nodes[::-1]):
        for node in (older, newer):
            pool.submit("sleep 600", ANNEX, f'requirements = CloudInstanceID == "{node.id}"').wait_until_running()
            pool.slot(node.id, "PartitionableSlot && Cpus == 1")
            time.sleep(2)
        assert older.id in pool.submit("sleep 600", ANNEX).wait_until_running().ad()["RemoteHost"]
        pool.head.run("condor_rm -all")
        for node in nodes:
            pool.slot(node.id, "PartitionableSlot && Cpus == 2")
