"""The autoscaler on a real pool. Where only its decisions matter, instances boot no host."""

import csv
import json
import time

import pytest

from condor_cloud_hooks.annex import parse_time
from testcloud.aws.records import Record
from testcloud.waiting import wait_for
from tests.pool.scaling.support import SMALL, launched, ledger, start_under_master
from tests.pool.support import ANNEX, OPEN


def spend(cloud):
    return {row["owner"]: float(row["dollars"]) for row in csv.DictReader(cloud.run_cli("spend").splitlines())}


@pytest.mark.parametrize("cloud", ["23", "25"], indirect=True)
def test_mixed_queue_starts_whole_on_one_round_of_launches(cloud, pool):
    # The small jobs come first in the queue, and would take the large jobs' nodes.
    shapes = [
        "queue 5",
        "request_memory = 27000\nqueue 1",
        "request_gpus = 1\nrequest_cpus = 2\nrequest_memory = 3000\nqueue 1",
    ]
    for shape in shapes:
        pool.submit("sleep 600", ANNEX, *shape.split("\n"), user="bob" if "gpus" in shape else "alice")
    start_under_master(
        cloud, f"--image {cloud.baked_image()} --instance-type m5.large,r5.xlarge,g4dn.xlarge --idle 5s --max-wait 0"
    )
    wait_for("every job", lambda: pool.head.run("condor_q -allusers -af JobStatus").split() == ["2"] * 7, 150, 1)
    assert launched(cloud) == {"r5.xlarge": 1, "g4dn.xlarge": 1}
    assert "another autoscaler is running" in cloud.cli("autoscale auto --once").stderr

    wait_for("the owners' charges", lambda: len(spend(cloud)) == 3, period_s=2)
    pool.head.run("condor_rm -all")
    for node in cloud.instances():
        node.wait_for_power_off()
    assert len(cloud.instances()) == 2
    # The total grows until the autoscaler has seen the ends.
    before, by_owner, after = ledger(cloud)["spent"], spend(cloud), ledger(cloud)["spent"]
    assert sorted(by_owner) == ["(no job)", "alice@pool.test", "bob@pool.test"]
    assert 0.95 * before < sum(by_owner.values()) < 1.05 * after


def test_jobs_that_could_not_run_launch_nothing_and_status_says_why(cloud, pool, once):
    expected = {
        "hold = true": "they are held",
        f"deferral_time = {time.time() + 9000:.0f}": "they are deferred",
        'requirements = OpSys == "WINDOWS"': "their requirements match no node",
        "universe = parallel\nmachine_count = 6": "the parallel universe",
        "request_memory = 8192": "has enough memory",
        '+TargetAnnexName = "other"': "they name another annex",
        "+MaxRuntime = 9000000": "does not fit --max-duration",
        "+NumShadowStarts = 4": "fail at once or outlive their lease",
        "concurrency_limits = licence:4": "over the concurrency limit licence",
    }
    for line in expected:
        pool.submit("true", ANNEX, line)
    pool.submit("true")
    once()
    status = cloud.run_cli("status")
    assert [reason for reason in expected.values() if reason not in status] == [], status
    pool.submit("true", ANNEX, user="bob")
    assert "younger than --burst-after" in once(f"{SMALL} --burst-after 10m")
    assert "Would launch 1 m5.large" in once(f"{SMALL} --dry-run")
    assert "does not admit their owner" in cloud.run_cli(f"autoscale auto --once --owner alice {SMALL}")
    assert launched(cloud) == {}


def test_job_that_a_free_local_slot_would_take_launches_nothing(cloud, pool, once):
    pool.head.configure("CLOUD_ANNEX_EXCLUSIVE = false", "91-shared")
    pool.head.run("condor_reconfig; condor_off -negotiator")
    cloud.add_worker("NUM_CPUS = 2")
    wait_for("the worker", pool.ads)
    pool.submit("true", ANNEX, "queue 4")
    once()
    assert launched(cloud) == {"m5.large": 1}


def test_requirements_and_owners_may_use_htcondors_own_functions(cloud, pool):
    pool.submit("true", ANNEX, 'requirements = stringListMember(OpSys, "LINUX,BSD") && split(Arch, "_")[0] == "X86"')
    assert "Would launch 1" in cloud.run_cli(f"autoscale auto --dry-run --owner alice {SMALL}")


def test_demand_covers_expressions_factories_limits_and_other_access_points(cloud, pool, once):
    second = pool.add(cloud.add_host("second"), "Submit")
    wait_for("the second schedd", lambda: len(pool.ads(kind="schedd")) == 2)
    pool.submit("true", ANNEX, "+Events = 60", "request_memory = Events * 100", "queue 2", access_point=second)
    pool.submit("true", ANNEX, "request_cpus = 2", "max_idle = 1", "queue 4")
    pool.submit("true", ANNEX, "request_cpus = 2", "max_materialize = 1", "queue 50")
    pool.submit("true", ANNEX, "request_cpus = 2", "concurrency_limits = licence", "queue 50")
    wait_for("the factories", lambda: len(pool.head.run("condor_q -allusers -af ProcId").split()) == 52)
    once(f"{SMALL} --max-instances 99")
    assert launched(cloud) == {"m5.large": 2 + 4 + 1 + 3}


def test_nothing_is_launched_twice_by_a_restart_a_crash_or_another_annex(cloud, pool, once):
    pool.submit("true", ANNEX, "queue 4")
    once()
    once()
    once(name="other")
    assert launched(cloud) == {"m5.large": 2}
    pool.submit("true", ANNEX, "queue 2")
    cloud.aws.after_call = lambda call: call.action == "CreateFleet" and pool.head.attempt("pkill -KILL condor_cloud")
    with pytest.raises(RuntimeError):
        once()
    once()
    time.sleep(3)
    once()
    assert launched(cloud) == {"m5.large": 3}


def test_type_without_capacity_gives_way_and_limits_hold(cloud, pool, once):
    pool.submit("true", ANNEX, "queue 100")
    cloud.aws.ec2.capacity = {"m5.large": 1}
    types = "--instance-type m5.large,r5.large"
    assert "no more capacity" in once(types)
    assert "the limit on CPUs is reached" in once(f"{types} --max-cpus 7")
    assert launched(cloud) == {"m5.large": 1, "r5.large": 2}
    assert "the limit on instances is reached" in once(f"{types} --max-instances 10")
    assert launched(cloud).total() == 10


def test_budget_holds_across_restarts_and_manual_launches_and_is_refunded(cloud, pool, once):
    pool.submit("true", ANNEX, "+MaxRuntime = 7200", "queue 20")
    began = time.time()
    assert "the budget is reached" in once(f"{SMALL} --budget 0.6")
    once()
    records = list(cloud.aws.ec2.records.values())
    assert len(records) == 2
    assert parse_time(records[0].tags["htcondor:LeaseExpires"]) > time.time() + 7200 + 120
    time.sleep(3)
    for command in (
        f"create auto --count 1 --duration 2h --image {cloud.register_image(None)} --yes",
        "extend auto --duration 4h",
    ):
        assert "is left: raise the budget" in cloud.cli(command).stderr
    cloud.run_cli("off auto --now")
    turned_off = time.time()
    cloud.run_cli("resume auto")
    once()
    assert launched(cloud) == {"m5.large": 4}
    billed_s = ledger(cloud)["spent"] / 0.1022 * 3600
    # Each node is billed for a minute at least, and on a busy machine the commands can take longer.
    longest_s = 2 * max(60, turned_off - began) + 2 * max(60, time.time() - turned_off)
    assert 0.99 * 4 * 60 < billed_s < 1.01 * longest_s


def test_busy_node_is_renewed_then_drained_when_money_runs_short(cloud, pool):
    options = f"--image {cloud.baked_image()} {SMALL} --duration 10m"
    job = pool.submit("sleep 600", ANNEX)
    cloud.run_cli(f"autoscale auto --once --no-owner {options} --budget 5")
    job.wait_until_running()
    (node,) = cloud.instances()
    pool.slot(node.id, "AnnexIdleSince =?= undefined")
    assert "Renewing 1 busy node" in cloud.run_cli(f"autoscale auto --once --no-owner {options}")
    pool.slot(node.id, f"AnnexLeaseExpires > {time.time() + 30 * 60:.0f}")

    second = pool.submit("sleep 600", ANNEX, "request_cpus = 2")
    cloud.run_cli(f"autoscale poor --once --no-owner {options} --budget 0.03")
    second.wait_until_running()
    pool.slot(cloud.instances("poor")[0].id, "AnnexIdleSince =?= undefined")
    assert "the budget does not cover a longer lease" in cloud.run_cli(f"autoscale poor --once --no-owner {options}")
    pool.slot(cloud.instances("poor")[0].id, 'AnnexState == "Draining"')
    assert second.status == 2


def test_missing_ad_replaces_nothing_and_a_lost_instance_requeues_its_job(cloud, pool):
    start_under_master(cloud, f"--image {cloud.baked_image()} {SMALL}")
    job = pool.submit("sleep 600", ANNEX).wait_until_running()
    (first,) = cloud.instances()
    first.port.plug(False)
    pool.expire_ads(first.id)
    time.sleep(12)
    assert (launched(cloud), first.running, job.status) == ({"m5.large": 1}, True, 2)
    first.pull_plug()
    job.wait_for_event("Job executing", times=2, timeout_s=200)
    assert pool.head.run(f"condor_q {job.id} -af JobLeaseDuration").strip() == "2400"
    assert launched(cloud) == {"m5.large": 2}


def test_backfill_retires_idle_nodes_first_and_lets_jobs_finish(cloud, pool):
    options = f"autoscale auto --once --no-owner --image {cloud.baked_image()} {SMALL} --total-cpus 6"
    cloud.aws.ec2.listing_lag_s = 0
    cloud.aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, {}))
    job = pool.submit("sleep 600", ANNEX, "request_cpus = 2", "queue 9")
    cloud.run_cli(options)
    assert len(cloud.instances()) == 2
    job.wait_until_running()
    pool.head.run("condor_rm -constraint 'ProcId > 0'")
    nodes = {node.id for node in cloud.instances()}
    (busy,) = [node for node in nodes if node in job.ad()["RemoteHost"]]
    (idle,) = nodes - {busy}
    wait_for("one claim", lambda: [ad["EC2InstanceID"] for ad in pool.ads('State == "Claimed"')] == [busy])
    pool.slot(idle, f"{OPEN} && AnnexIdleSince > 0")
    for expected in ({idle}, nodes):
        cloud.aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, {}))
        cloud.run_cli(options)
        assert {node.id for node in cloud.instances() if node.tags.get("htcondor:Stop") == "drain"} == expected
    assert job.status == 2


def test_plan_reads_the_live_queue_and_its_json_alike(cloud, pool):
    pool.submit("true", ANNEX, "request_memory = 8192", "queue 3")
    pool.submit(
        "true",
        ANNEX,
        'requirements = Arch == "aarch64"',
        "request_memory = ifThenElse(MemoryUsage > 0 =?= true, 1, 2000)",
    )
    pool.submit("true", ANNEX, "hold = true")
    pool.head.run("condor_q -allusers -json > /srv/jobs.json")
    live, saved = (json.loads(cloud.run_cli(f"plan --json {source}")) for source in ("", "--jobs /srv/jobs.json"))
    assert live == saved
    assert (live["unplaced"], 0 < live["hourly_cost"] < 0.5) == ([{"count": 1, "reason": "they are held"}], True)


def test_restarted_autoscaler_keeps_its_nodes_while_it_may_not_launch(cloud, pool):
    options = f"autoscale auto --once --no-owner {SMALL} --image {cloud.baked_image()} --duration 20m"
    job = pool.submit("sleep 600", ANNEX, "request_cpus = 2")
    cloud.run_cli(options)
    job.wait_until_running()
    (node,) = cloud.instances()
    pool.slot(node.id, "AnnexIdleSince =?= undefined")
    cloud.aws.client("events").disable_rule(Name="condor-cloud-sweeper")
    pool.submit("true", ANNEX)
    done = cloud.cli(options)
    assert ("Renewing 1 busy node" in done.stdout, "without the sweeper" in done.stderr) == (True, True)


def test_queue_that_keeps_shrinking_is_still_bought_for(cloud, pool):
    pool.submit("true", ANNEX, "queue 2000")
    pool.head.run("setsid sh -c 'for n in $(seq 1999); do condor_rm 1.$n; sleep 0.2; done' > /dev/null 2>&1 &")
    start_under_master(cloud, f"--image {cloud.register_image(None)} {SMALL} --max-instances 1")
    wait_for("the launch", lambda: launched(cloud), 200)
    assert pool.head.attempt("pgrep -f '[s]eq 1999'").returncode == 0
