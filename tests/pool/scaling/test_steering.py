"""Autoscalers side by side, through outages, and as admins and users steer and see them."""

import json
import threading
import time

from testcloud.waiting import wait_for
from tests.pool.scaling.support import SMALL, launched, ledger, start_under_master, wait_reason
from tests.pool.support import ANNEX, OPEN, both_versions, change_roots_ledger

KEYLESS = "AWS_EC2_METADATA_DISABLED=true condor_cloud"


def configure(cloud, **options):
    knobs = "".join(f"CLOUD_ANNEX_AUTOSCALE_{name} = {each}\n" for name, each in options.items())
    cloud.give_root_aws_settings()
    cloud.pool.head.configure(f"CLOUD_ANNEX_AUTOSCALE = {' '.join(options)}\n{knobs}", "91-autoscale")
    cloud.pool.head.run("condor_reconfig")


def by_annex(cloud):
    return {(record.tags["htcondor:AnnexName"], record.type) for record in cloud.aws.ec2.records.values()}


def test_cheaper_annex_serves_a_job_though_it_waits_longer_and_gpus_are_for_gpu_jobs(cloud, pool):
    common = f"--no-owner --max-wait 0 --image {cloud.register_image(None)}"
    pool.submit("true", ANNEX, "queue 8")
    configure(
        cloud,
        burst=f"{common} {SMALL} --spot --burst-after 25s --max-instances 4",
        dear=f"{common} --instance-type r5.large --constraint 'RequestCpus == 1'",
        gpu=f"{common} --instance-type g4dn.xlarge",
    )
    wait_for("the launch", lambda: launched(cloud).total() >= 4)
    assert by_annex(cloud) == {("burst", "m5.large")}
    pool.submit("true", ANNEX, "request_gpus = 1", "request_cpus = 4")
    too_big = pool.submit("true", ANNEX, "request_memory = 9000", "request_cpus = 2", '+TargetAnnexName = "gpu"')
    wait_for("the GPU node", lambda: launched(cloud)["g4dn.xlarge"])
    pool.submit("true", ANNEX, "queue 2", user="bob")
    wait_for("the others", lambda: len(by_annex(cloud)) == 3)
    assert launched(cloud) == {"m5.large": 4, "r5.large": 1, "g4dn.xlarge": 1}
    assert wait_reason(too_big, "only for jobs with request_gpus").startswith("annex gpu: ")


def test_default_limit_is_five_dollars_and_constraint_chooses_the_jobs(cloud, pool, once):
    pool.submit("true", ANNEX, "request_cpus = 2", '+Project = "x"', "queue 200")
    pool.submit("true", ANNEX, "queue 3", user="bob")
    said = once(f"""{SMALL} --constraint 'Project =?= "x"'""")
    assert ("$5 an hour" in said, "3 job(s) wait: they do not meet" in said, launched(cloud).total()) == (
        True,
        True,
        48,
    )
    assert "is not a ClassAd expression" in cloud.cli("autoscale auto --once --constraint 'Owner bob'").stderr


def test_very_long_job_does_not_keep_a_short_one_waiting(cloud, pool, once):
    pool.submit("true", ANNEX, f"+MaxRuntime = {6 * 86400}")
    pool.submit("true", ANNEX, "+MaxRuntime = 60", user="bob")
    assert "1 job(s) wait: the budget is reached" in once(f"{SMALL} --budget 1")
    assert launched(cloud) == {"m5.large": 1}


def test_throttled_launch_shows_as_refused_and_is_tried_again_in_seconds(cloud, pool):
    cloud.aws.ec2.fleet_errors = ["RequestLimitExceeded"] * 6
    pool.submit("true", ANNEX)
    start_under_master(cloud, f"--image {cloud.register_image(None)} {SMALL}")
    wait_for("the refusals", lambda: not cloud.aws.ec2.fleet_errors, 120)
    wait_for("the retry", lambda: launched(cloud), 40)
    assert any("Refused: AWS keeps throttling" in text for _, text in ledger(cloud)["decisions"])

    cloud.aws.fail(lambda call: call.action == "CreateFleet", "UnauthorizedOperation", 403)
    job = pool.submit("true", ANNEX, "request_cpus = 2")
    assert "AWS denied" in wait_reason(job, "the launch was refused")
    assert "1 job(s) wait: the launch was refused" in cloud.run_cli("status")


def test_renewals_need_no_collector_no_prices_and_no_other_annex(cloud, pool):
    head, released = pool.head, threading.Event()
    options = f"--no-owner --image {cloud.baked_image()} {SMALL}"
    configure(cloud, auto=options, other=f"--no-owner --image {cloud.register_image(None)} {SMALL}")
    pool.submit("sleep 600", '+TargetAnnexName = "auto"').wait_until_running()
    (node,) = cloud.instances()

    def assert_renewed():
        node.tag(LeaseExpires=(soon := str(int(time.time() + 1500))))
        wait_for("the renewal", lambda: node.tags["htcondor:LeaseExpires"] != soon, 100)

    def hang(is_wanted):
        cloud.aws.before_call = lambda call: is_wanted(call) and released.wait(240)

    try:
        hang(lambda call: call.action == "CreateFleet")
        calls = len(cloud.aws.calls)
        pool.submit("true", '+TargetAnnexName = "other"')
        wait_for("the slow call", lambda: any(call.action == "CreateFleet" for call in cloud.aws.calls[calls:]))
        assert_renewed()
        hang(lambda call: call.service == "pricing")
        head.run("pkill -KILL -f '[c]ondor_cloud_hooks autoscale'; condor_reconfig; condor_off -collector")
        wait_for("the collector's end", lambda: head.attempt("condor_status").returncode)
        assert_renewed()
    finally:
        released.set()


def test_off_and_pause_outlast_a_restart_until_resume(cloud, pool):
    head = pool.head
    start_under_master(cloud, f"--image {cloud.baked_image()} {SMALL} --resume")
    running = pool.submit("sleep 600", ANNEX, "request_cpus = 2").wait_until_running()
    (node,) = cloud.instances()
    cloud.run_cli("pause auto")
    waiting = pool.submit("sleep 600", ANNEX, "request_cpus = 2", user="bob")
    wait_reason(waiting, "paused until `condor_cloud resume auto`")
    node.tag(LeaseExpires=(soon := str(int(time.time() + 1500))))
    wait_for("the renewal", lambda: node.tags["htcondor:LeaseExpires"] != soon)
    assert (running.status, ledger(cloud)["state"]) == (2, "paused")

    # As from another machine, with another ledger.
    head.run(f"{cloud.keys_of('root')} _CONDOR_CLOUD_ANNEX_STATE_DIR=/srv/elsewhere condor_cloud off auto")
    head.run("systemctl restart condor")
    pool.wait_until_up()
    wait_reason(waiting, "the annex is off")
    assert "Autoscaler auto: off" in cloud.run_cli("status")
    assert launched(cloud).total() == 1
    cloud.run_cli("resume auto")
    wait_for("the launches", lambda: launched(cloud).total() == 3)
    assert "has no autoscaler for an annex atuo" in cloud.cli("pause atuo").stderr


def test_mistyped_options_and_knobs_are_refused_and_shown(cloud, pool):
    head, good = pool.head, f"--no-owner --image {cloud.register_image(None)} {SMALL} --max-instances 1"
    pool.submit("true", ANNEX, "queue 9")

    def assert_shown(*words):
        for command in ("doctor", "check", "status"):
            wait_for(
                f"{words} from {command}",
                lambda c=command: all(word in str(cloud.cli(c)) for word in words),
                period_s=2,
            )
        assert (cloud.cli("doctor").returncode, cloud.cli("check").returncode) == (1, 1)

    cloud.give_root_aws_settings()
    head.configure(f"CLOUD_ANNEX_AUTOSCALE = auto\nCLOUD_ANNEX_AUTOSCALE_atuo = {good}", "91-autoscale")
    head.run("condor_reconfig")
    assert_shown("CLOUD_ANNEX_AUTOSCALE_auto is not set", "correct the name of CLOUD_ANNEX_AUTOSCALE_ATUO")
    wait_for("the refusal", lambda: "are refused" in head.journal())
    assert launched(cloud) == {}

    configure(cloud, auto=good)
    wait_for(
        "the good options",
        lambda: "--max-instances 1" in head.attempt("cat /var/lib/condor-cloud-ledger/*.json").stdout,
    )
    assert cloud.cli("doctor").returncode == 0
    configure(cloud, auto=f"{good} --instance-type m5.lrage")
    assert_shown("m5.lrage", "last good options")
    configure(cloud, auto=f"{good} --max-instnaces 5")
    restarted_at = time.time()
    head.run("systemctl restart condor")
    pool.wait_until_up()
    assert_shown("--max-instnaces", "last good options")
    wait_for("the old options", lambda: ledger(cloud)["looked_at"] > restarted_at + 5)
    assert (ledger(cloud)["state"], launched(cloud).total()) == ("running", 1)

    head.run("pkill -STOP -f '[d]aemons.autoscalers'; pkill -f '[c]ondor_cloud_hooks autoscale'")
    wait_for("its death", lambda: "Autoscaler auto: dead" in cloud.run_cli("status"))
    assert "Autoscaler auto: dead" in head.run(f"{KEYLESS} status", "bob")


@both_versions
def test_each_idle_job_is_told_why_once(cloud, pool, once):
    head = pool.head
    second = pool.add(cloud.add_host("second"), "Submit")
    wait_for("the second schedd", lambda: len(pool.ads(kind="schedd")) == 2)
    mixed = pool.submit("true", ANNEX, "request_memory = $(MB)", "queue MB in 100,90000,100,90000")
    odd = pool.submit("true", ANNEX, r'requirements = regexp("^\d\"$ENV", OpSys) && ProcId >= 0', access_point=second)
    local = pool.submit("true")

    def edits():
        return head.path("/var/spool/condor/job_queue.log").read_text().count("AnnexWaitReason")

    once()
    coming, too_big = (
        "annex auto: a free or booting node will take them",
        "annex auto: no matching instance type has enough memory",
    )
    assert head.run(f"condor_q {mixed.id.split('.')[0]} -af AnnexWaitReason").splitlines() == [coming, too_big] * 2
    assert ("match no node" in odd.ad()["AnnexWaitReason"], "AnnexWaitReason" in local.ad()) == (True, False)
    before = edits()
    once()
    once(name="other")
    assert edits() == before == 4


def test_user_without_keys_learns_why_and_sees_what_the_pool_knows(cloud, pool):
    def why(job):
        return pool.head.run(f"{KEYLESS} why {job.id}", "bob")

    early = pool.submit("true", ANNEX, "+MaxRuntime = 9000000")
    assert "No annex has a node" in why(early)
    node = cloud.launch("manual", Owners="bob", Duration="1h")
    pool.slot(node.id, OPEN)
    start_under_master(cloud, f"--image {cloud.register_image(None)} {SMALL} --max-instances 0")
    named = '+TargetAnnexName = "manual"'
    expected = {
        pool.submit("true", '+TargetAnnexName = "Manaul"', user="bob"): "did you mean manual?",
        pool.submit("true", named, "+MaxRuntime = 7200", user="bob"): "MaxRuntime of 2h is longer than the lease",
        pool.submit("true", named, "request_cpus = 9", user="bob"): "too small for it",
        pool.submit("true", named): "only for jobs of bob",
        pool.submit("true", ANNEX, "hold = true"): "is held",
        pool.submit("true"): "+MayUseAWS",
        pool.submit("sleep 600", named, user="bob").wait_until_running(): f"running on slot1_1@{node.id}",
        (limited := pool.submit("true", ANNEX)): "the limit on instances is reached",
        early: "does not fit --max-duration",
    }
    wait_reason(limited, "the limit")
    assert {text: said for job, text in expected.items() if text not in (said := why(job))} == {}
    assert "has no job 999" in pool.head.attempt(f"{KEYLESS} why 999", "bob").stderr
    wait_for("the autoscaler's ad", lambda: "1 job(s) wait: the limit" in pool.head.run(f"{KEYLESS} status", "bob"))
    status = json.loads(pool.head.run(f"{KEYLESS} status --json", "bob"))
    assert ([each["id"] for each in status["nodes"]], status["autoscalers"]["auto"]["state"]) == ([node.id], "running")


def test_admins_command_hears_once_of_the_budget_and_the_sweeper(cloud, pool, once):
    head = pool.head
    head.write("/srv/alert", '#!/bin/sh\necho "$1 $2" >> /srv/alerts\n', 0o755)
    head.configure("CLOUD_ANNEX_ALERT_COMMAND = /srv/alert 'to you:'", "91-alert")

    def told():
        for _ in range(2):
            cloud.cli(f"autoscale auto --once --no-owner {SMALL}")
        return head.attempt("cat /srv/alerts && rm /srv/alerts").stdout.splitlines()

    once(f"{SMALL} --budget 10")
    assert told() == []
    change_roots_ledger(cloud, "INSERT OR REPLACE INTO annexes VALUES ('auto', 8.1, 0)")
    assert told() == ["to you: Annex auto: the budget is 80% spent"]
    change_roots_ledger(cloud, "UPDATE annexes SET dollars = 9.99")
    assert told() == ["to you: Annex auto: the budget is at its end"]
    events = cloud.aws.client("events")
    for _ in range(2):
        events.disable_rule(Name="condor-cloud-sweeper")
        assert told() == ["to you: Annex auto: the sweeper is not running"]
        events.enable_rule(Name="condor-cloud-sweeper")
        assert told() == []
