"""What real sites' configs, admins and users do to a pool with an annex."""

import json
import re
import time

import pytest

from testcloud.cloud import Cloud
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, OPEN, SLACK_S, assert_never_started, both_versions

BACKFILL = "+Backfill = true"
FOR_ONE_DAEMON = """
CLOUD_ANNEX_LAUNCHERS = alice
COLLECTOR.ALLOW_ADVERTISE_STARTD = site@pool.test
ALLOW_ADVERTISE_MASTER_COLLECTOR = condor@pool.test
COLLECTOR.ALLOW_READ = condor@pool.test alice@pool.test bob@pool.test root@pool.test
COLLECTOR.COLLECTOR_REQUIREMENTS = TARGET.Banned =!= true
MASTER.DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
SCHEDD.JOB_TRANSFORM_NAMES = Site
JOB_TRANSFORM_Site = SET SiteMark 1
SCHEDD.SUBMIT_REQUIREMENT_NAMES =
"""
FOR_ONE_DAEMON_OF_A_NODE = """
SiteMark = 2
STARTD.STARTD_ATTRS = SiteMark
MASTER.MASTER_ATTRS = SiteMark
MASTER.DAEMON_LIST = MASTER
STARTD.STARTD_CRON_JOBLIST =
STARTD.START = TARGET.Unwanted =!= true
STARTD.MachineMaxVacateTime = 1
ALLOW_ADMINISTRATOR_STARTD = admin@pool.test
"""


def rows(cloud):
    return {row["id"]: row for row in json.loads(cloud.run_cli("status --json"))["instances"]}


@both_versions
@pytest.mark.parametrize("slots", ["", "use feature: StaticSlots"], ids=["partitionable", "static"])
def test_gate_holds_under_a_drain_that_replaces_start(cloud, pool, slots):
    node = cloud.launch("a", f"{slots}\nMaxJobRetirementTime = 3600", Owners="alice")
    busy = pool.submit("sleep 600", ANNEX).wait_until_running()
    pool.head.run(f"condor_drain -start 'TARGET.Backfill =?= true' {pool.slot(node.id)['Name']}")
    pool.slot(node.id, "Draining")
    shut_out = [
        pool.submit("true", BACKFILL, user="bob"),
        pool.submit("true", BACKFILL, ANNEX, user="bob"),
        pool.submit("true", BACKFILL),
        pool.submit("true", ANNEX),
    ]
    assert_never_started(pool, *shut_out)
    pool.submit("true", BACKFILL, ANNEX).wait_until_done()
    assert_never_started(pool, *shut_out)

    # HTCondor would keep a claim that is still idle at the cancel.
    wait_for("the claim to end", lambda: not pool.ads('State == "Claimed" && Activity == "Idle"'))
    pool.head.run(f"condor_drain -cancel {pool.slot(node.id)['Name']}")
    shut_out.pop().wait_until_done()
    pool.head.run(f"condor_drain {pool.slot(node.id)['Name']}")
    pool.slot(node.id, "Draining")
    assert_never_started(pool, pool.submit("true", BACKFILL, ANNEX), *shut_out)
    assert len(busy.slots) == 1


@both_versions
def test_gate_holds_when_start_is_set_at_run_time(cloud, pool):
    node = cloud.launch("a", "ENABLE_RUNTIME_CONFIG = true\nSTARTD.SETTABLE_ATTRS_ADMINISTRATOR = START")
    pool.slot(node.id, OPEN)
    node.run("condor_config_val -startd -rset 'START = true' && condor_reconfig -startd")
    pool.slot(node.id, 'unparse(Start) == "true"')
    unwilling = pool.submit("true", user="bob")
    pool.submit("true", ANNEX).wait_until_done()
    assert_never_started(pool, unwilling)


@pytest.mark.parametrize("version", ["23", "25"])
def test_knobs_that_the_site_sets_for_one_daemon_are_extended_too(version):
    with Cloud(version, FOR_ONE_DAEMON) as cloud:
        pool, head = cloud.pool, cloud.pool.head
        cloud.set_up_account()
        cloud.run_cli(f"create a --count 1 --image {cloud.baked_image(FOR_ONE_DAEMON_OF_A_NODE)} --yes --wait", "alice")
        (node,) = cloud.instances()
        slot = pool.slot(node.id, OPEN)
        assert (slot["SiteMark"], "120" in str(slot["MachineMaxVacateTime"])) == (2, True)
        pool.wait_for_master(node.id)
        unwilling = [pool.submit("true"), pool.submit("true", ANNEX, "+Unwanted = true")]
        job = pool.submit("true", ANNEX)
        job.wait_until_done()
        assert_never_started(pool, *unwilling)
        assert (unwilling[1].ad()["SiteMark"], "IsAnnex" in unwilling[1].ad()["Requirements"]) == (1, True)
        refused = head.attempt("condor_submit", "alice", pool.submit_file("true", "+MayUseAWS = yes"))
        assert "without quotes" in refused.stderr
        rule = head.run("condor_config_val -collector COLLECTOR_REQUIREMENTS")
        assert ("Banned" in rule, "AuthenticatedIdentity" in rule) == (True, True)
        assert "site@pool.test" in head.run("condor_config_val -collector ALLOW_ADVERTISE_STARTD")
        head.run("pgrep -f '[n]egotiator_trigger' && pgrep -f '[s]hadow_reaper' && condor_cloud doctor")
        node.run("condor_cloud doctor && runuser -u condor -- condor_ping -type startd ADMINISTRATOR")


@pytest.mark.parametrize("knob", ["SEC_DEFAULT", "COLLECTOR.SEC_DAEMON"])
def test_pool_without_tokens_is_told_to_add_idtokens(knob):
    with Cloud(config=f"{knob}_AUTHENTICATION_METHODS = FS, PASSWORD\nALLOW_DAEMON = *@pool.test") as cloud:
        cloud.run_cli("setup")
        for command in ("check", "doctor", "create a --count 1 --yes"):
            done = cloud.cli(command)
            assert (done.returncode, "add IDTOKENS" in done.stdout + done.stderr) == (1, True), done.stdout
            assert "condor_cloud install" not in done.stdout + done.stderr


@pytest.mark.parametrize("version", ["23", "25"])
def test_node_outlasts_a_short_ad_lifetime_and_a_collector_restart(version):
    short = "CLASSAD_LIFETIME = 10\nNEGOTIATOR_UPDATE_INTERVAL = 3\nMASTER_UPDATE_INTERVAL = 3\nSCHEDD_INTERVAL = 3"
    with Cloud(version, short) as cloud:
        pool, node = cloud.pool, cloud.launch("a")
        pool.slot(node.id, OPEN)
        pool.wait_for_master(node.id)
        time.sleep(30)
        mine = f'EC2InstanceID == "{node.id}"'
        assert (len(pool.ads(mine)), len(pool.ads(mine, "master"))) == (1, 1)
        # EC2 forgets a connection after 350 s of silence.
        links = node.run("ss -Hton state established dport 9618").splitlines()
        assert {bool(re.search(r"keepalive,(1min)?([\d.]+(sec|ms))?,", link)) for link in links} == {True}, links

        pool.head.run("pkill -KILL -x condor_collecto")
        wait_for("the collector", lambda: pool.head.attempt("condor_status -collector").returncode == 0)
        wait_for("both ads", lambda: pool.ads(mine) and pool.ads(mine, "master"), 60 + SLACK_S, 1)
        pool.submit("true", ANNEX).wait_until_done()


def test_replaced_signing_key_shows_as_cut_off_and_a_rotated_one_does_not(cloud, pool):
    head, image = pool.head, cloud.baked_image()
    cloud.run_cli("setup")
    cloud.run_cli(f"create a --count 1 --image {image} --yes --wait")
    # The manual's steps.
    head.run("umask 077; head -c 64 /dev/urandom > /etc/condor/passwords.d/NEXT")
    head.configure("SEC_TOKEN_ISSUER_KEY = NEXT\nSEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS = NEXT")
    head.run(
        "rm /etc/condor/tokens.d/*; condor_token_create -key NEXT -identity condor@pool.test -token daemons"
        " && condor_reconfig"
    )
    cloud.run_cli(f"create a --count 1 --image {image} --yes --wait")
    old, new = cloud.instances()
    assert [row["state"] for row in rows(cloud).values()] == ["idle", "idle"]

    head.run("head -c 64 /dev/urandom > /etc/condor/passwords.d/POOL; systemctl restart condor")
    expected = {old.id: "cut off", new.id: "idle"}
    wait_for("the states", lambda: {id: row["state"] for id, row in rows(cloud).items()} == expected, 150, 3)
    wait_for("the cause", lambda: "signing key was replaced" in rows(cloud)[old.id]["reason"], period_s=3)


@pytest.mark.parametrize(("cloud", "image"), [("23", "stock"), ("25", "baked")], indirect=["cloud"])
def test_user_gets_a_shell_in_a_job(cloud, pool, image):
    cloud.run_cli("setup")
    options = f"--image {cloud.baked_image()}" if image == "baked" else ""
    cloud.run_cli(f"create a --count 1 --no-owner {options} --yes --wait")
    (node,) = cloud.instances()
    job = pool.submit("sleep 600", ANNEX).wait_until_running()
    who = 'echo "$(id -un) on $(hostname)"'
    assert f"annex-slot1_1 on {node.name}" in pool.head.run(f"condor_ssh_to_job -auto-retry {job.id}", "alice", who)
    pool.head.run("cat > shell.sub", "bob", f"{ANNEX}\nrequest_disk = 1M\nrequest_memory = 32\nqueue\n")
    assert f"annex-slot1_2 on {node.name}" in pool.head.run("condor_submit -interactive shell.sub", "bob", who, 200)


@both_versions
def test_jobs_with_odd_requests_run_on_the_node_bought_for_them_or_buy_nothing(cloud, pool):
    cloud.run_cli("setup")
    autoscale = f"autoscale auto --once --no-owner --instance-type m5.2xlarge --image {cloud.baked_image()}"
    for line in ("request_cpus = undefined", "+RequestMemory = -5", '+RequestCpus = "2"', "+RequestGpus = 0.5"):
        pool.submit("true", ANNEX, line)
    said = cloud.run_cli(autoscale)
    for cause in ("request_cpus is undefined", "request_memory is", "match no node", "request_gpus is not"):
        assert cause in said
    assert cloud.aws.ec2.records == {}

    pool.head.run("condor_rm alice", "alice")
    odd = (
        "request_cpus = 0",
        "request_cpus = 1.5",
        "request_cpus = 0.25",
        "request_memory = 0",
        "+RequestMemory = 128.5",
        "+RequestDisk = 1024.5",
    )
    jobs = [pool.submit("sleep 600", ANNEX, line) for line in odd]
    pool.head.run(
        "cat > latin.sub",
        "alice",
        pool.submit_file("sleep 600", ANNEX, '+By = "ZoX"', "requirements = TARGET.By =!= MY.By"),
    )
    pool.head.run("sed -i 's/ZoX/Zo\\xeb/' latin.sub && condor_submit latin.sub && condor_q -json > jobs.json", "alice")
    for options in ("", "--jobs /home/alice/jobs.json"):
        assert json.loads(cloud.run_cli(f"plan --json {options}"))["unplaced"] == []
    cloud.run_cli("create dry --count 1 --dry-run", "root")
    cloud.run_cli(autoscale)
    for job in jobs:
        job.wait_until_running()
    assert len(cloud.instances()) == 1
