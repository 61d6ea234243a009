"""From an empty account to running jobs, each user holding only the printed policy."""

import base64
import gzip
import json
import time

import pytest

from condor_cloud_hooks.annex import parse_time
from testcloud.aws import schedule
from testcloud.cloud import Cloud
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, KEEPS_STATE, OPEN, SAVES_STATE, assert_never_started, spooled_state

LAUNCHERS = "CLOUD_ANNEX_LAUNCHERS = alice, *@pool.test carol@elsewhere"


@pytest.fixture
def cloud(request):
    with Cloud(getattr(request, "param", "23"), LAUNCHERS) as started:
        started.set_up_account("--ssh-from 203.0.113.7")
        yield started


def states(cloud, user="alice"):
    return {row["id"]: row for row in json.loads(cloud.run_cli("status --json", user))["instances"]}


def bundles(cloud):
    listing = cloud.aws.client("s3").list_objects_v2(Bucket="condor-cloud-123456789012-us-east-1")
    return [item["Key"] for item in listing.get("Contents", ()) if item["Key"].endswith(".bundle")]


@pytest.mark.parametrize("cloud", ["25"], indirect=True)
def test_stock_image_becomes_a_23_node_of_a_25_pool(cloud, pool):
    head = pool.head
    head.write("/srv/user-data", "\ufeff#!/bin/sh\r\npgrep condor_master > /srv/before\r\necho ran > /srv/mark\r\n")
    head.write("/srv/config/10-site.conf", "\ufeffSiteMark = 7\r\nSTARTD_ATTRS = SiteMark\r\n")
    options = "--user-data /srv/user-data --config-dir /srv/config --tag team=physics"
    assert "joined the pool (1 of 1)" in cloud.run_cli(f"create a --count 1 {options} --wait", "alice", "yes\n")

    (node,) = cloud.instances()
    slot = pool.slot(node.id, OPEN)
    assert (slot["SiteMark"], "23.9" in slot["CondorVersion"], node.tags["team"]) == (7, True, "physics")
    assert pool.submit("hostname", ANNEX).wait_until_done().strip() == node.name
    assert node.run("cat /srv/before /srv/mark") == "ran\n"
    first_start = node.run("sed '/Daemon Log is logging/q' /var/log/condor/MasterLog")
    assert "50-cloud-annex-node.conf" in first_start and "10-site.conf" in first_start
    assert node.attempt("systemctl is-enabled apt-daily-upgrade.timer").stdout.strip() == "masked"
    node.run("systemctl is-active condor-cloud-boot-limit.timer && systemctl start condor-cloud-boot-limit.service")
    node.run("sleep 2; condor_cloud doctor")


def test_failed_boots_cost_little_and_wait_says_why(cloud):
    no_packages = cloud.register_image(lambda new: new.run("rm /usr/bin/apt-get"), "stock")
    done = cloud.cli(f"create a --count 1 --image {no_packages} --yes --wait", "alice")
    assert (done.returncode, "did not join: ending: the image has neither the hooks nor apt" in done.stdout) == (
        1,
        True,
    )

    hangs = cloud.register_image(
        lambda new: new.write("/usr/bin/apt-get", "#!/bin/sh\nexec sleep 999\n", 0o755), "stock"
    )
    cloud.run_cli(f"create b --count 1 --image {hangs} --yes", "alice")
    (node,) = cloud.instances("b")
    wait_for("the install", lambda: node.attempt("pgrep -x sleep").returncode == 0)
    assert "OnActiveUSec=15min" in node.run("systemctl show condor-cloud-boot-limit.timer")
    node.attempt("systemctl start condor-cloud-boot-limit.service")
    node.wait_for_power_off()
    assert node.state == "terminated"


def test_image_with_the_hooks_skips_the_install(cloud):
    def mark_as_baked(new):
        new.configure("", "50-cloud-annex-node")
        new.write("/usr/bin/apt-get", "#!/bin/sh\ntouch /srv/apt-ran\n", 0o755)

    cloud.run_cli(f"create a --count 1 --image {cloud.register_image(mark_as_baked, 'stock')} --yes", "alice")
    (node,) = cloud.instances()
    wait_for("cloud-init", lambda: node.path("/var/lib/cloud/data/result.json").exists())
    node.run("systemctl is-active condor-cloud-boot-limit.timer && test ! -e /srv/apt-ran")


def test_create_status_extend_and_off(cloud, pool):
    image = cloud.baked_image()
    cloud.run_cli(f"create a --count 1 --image {image} --duration 1h --max-duration 3h --yes --wait", "alice")
    job = pool.submit(SAVES_STATE, ANNEX, *KEEPS_STATE).wait_until_running()
    cloud.run_cli(f"create a --count 1 --image {image} --spot --duration 1h --yes --wait", "alice")
    cloud.run_cli(f"create a --count 1 --image {cloud.register_image(None)} --yes", "alice")
    busy, idle = cloud.instances()
    rows = wait_for("the listing", lambda: len(found := states(cloud)) == 3 and found)
    assert sorted(row["state"] for row in rows.values()) == ["booting", "busy", "idle"]
    assert (rows[busy.id]["jobs"], rows[idle.id]["spot"], len(bundles(cloud))) == (1, True, 3)
    assert 3400 < rows[busy.id]["lease_left_s"] <= 3600
    assert rows[busy.id]["hourly_price"] == pytest.approx(0.096 + 30 * 0.08 / 720 + 0.005, abs=1e-6)
    assert 0 < rows[idle.id]["cost"] < rows[busy.id]["cost"] < 0.01
    assert "1 busy" in cloud.run_cli("status a", "alice")

    output = cloud.run_cli("extend a --duration 5h", "alice")
    assert ("2 node(s) confirmed" in output, "the limit that --max-duration set" in output) == (True, True)
    left_h = [round((pool.slot(node.id)["AnnexLeaseExpires"] - time.time()) / 3600) for node in (busy, idle)]
    assert left_h == [3, 5]

    cloud.run_cli("off a", "alice")
    job.wait_until_requeued(timeout_s=5)
    assert spooled_state(pool)[1] == "saved"
    assert ({row["state"] for row in states(cloud).values()}, bundles(cloud)) == ({"ended"}, [])


def test_off_drain_lets_the_job_finish_and_off_now_requeues_it(cloud, pool):
    image = cloud.baked_image()
    for name in ("drained", "cut"):
        cloud.run_cli(f"create {name} --count 1 --image {image} --yes", "alice")
    finishing = pool.submit("sleep 20", '+TargetAnnexName = "drained"').wait_until_running()
    cut = pool.submit("sleep 600", '+TargetAnnexName = "cut"').wait_until_running()
    cloud.run_cli("off drained --drain", "alice")
    cloud.run_cli("off cut --now", "alice")
    cut.wait_until_requeued()
    finishing.wait_until_done()
    (node,) = cloud.instances("drained")
    node.wait_for_power_off()
    assert "htcondor:Stop = drain" in states(cloud)[node.id]["reason"]


def test_arm_and_gpu_nodes_advertise_themselves(cloud, pool):
    cloud.run_cli(f"create arm --count 1 --instance-type c7g.large --image {cloud.baked_image(arch='arm64')} --yes")
    cloud.run_cli(f"create gpu --count 1 --instance-type g4dn.xlarge --image {cloud.baked_image()} --no-owner --yes")
    arm, gpu = cloud.instances()
    assert (pool.slot(arm.id, OPEN)["Arch"], pool.slot(gpu.id, OPEN)["GPUs"]) == ("aarch64", 1)
    assert pool.slot(gpu.id)["AuthenticatedIdentity"] == "condor-annex@pool.test"
    assert pool.submit("hostname", ANNEX, user="bob").wait_until_done().strip() == gpu.name


@pytest.mark.parametrize("cloud", ["23", "25"], indirect=True)
def test_pool_keeps_other_users_off_an_ordinary_users_node(cloud, pool):
    assert "add bob to CLOUD_ANNEX_LAUNCHERS" in cloud.cli("create a --count 1 --yes", "bob").stderr
    assert "only your own jobs" in cloud.cli("create a --count 1 --no-owner --yes", "alice").stderr
    assert cloud.aws.ec2.records == {}

    def rogue(extra):
        overrides = f"START = True\nIsAnnex = undefined\nAnnexOwners = undefined\n{extra}\n"
        return cloud.baked_image(prepare=lambda new: new.write("/etc/condor/cloud-annex/last.d/zz.conf", overrides))

    cheats = [
        "",
        "NegotiatorRequirements = true",
        'TARGET = [User = "alice@pool.test"]\nSTARTD_ATTRS = $(STARTD_ATTRS) TARGET',
        "STARTD_NAME = worker",
    ]
    for cheat in cheats:
        cloud.run_cli(f"create a --count 1 --image {rogue(cheat)} --yes", "alice")
    admitted, *refused = cloud.instances()
    assert pool.slot(admitted.id, OPEN)["Start"] is True
    for node in refused:
        log = node.path("/var/log/condor/StartLog")
        wait_for("its first update", lambda log=log: log.exists() and "Initial update sent" in log.read_text())
    assert_never_started(pool, pool.submit("true", user="bob"), pool.submit("true", ANNEX, user="bob"))
    assert {slot["EC2InstanceID"] for slot in pool.ads()} == {admitted.id}
    assert pool.submit("hostname").wait_until_done().strip() == admitted.name

    cloud.add_worker()
    (victim,) = wait_for("the worker", lambda: pool.ads('Machine == "worker" && PartitionableSlot'))
    forged = f'MyType = "Machine"\nName = "{victim["Name"]}"\nMyAddress = "{victim["MyAddress"]}"\nForged = true\n'
    forged += "NegotiatorRequirements = TARGET.User =?= AuthenticatedIdentity && SavedRequirements\n"
    admitted.run("condor_advertise UPDATE_STARTD_AD", stdin=forged)
    time.sleep(2)
    assert pool.ads("Forged") == []


def test_token_can_only_advertise_and_one_users_node_cannot_read_anothers_bundle(cloud, pool):
    cloud.run_cli(f"create a --count 1 --image {cloud.baked_image()} --max-duration 2h --yes --wait", "alice")
    cloud.run_cli(f"create a --count 1 --image {cloud.register_image(None)} --yes")
    (node,) = cloud.instances()
    token = node.run("cat /run/condor-cloud/tokens.d/pool")
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert claims["exp"] == pytest.approx(parse_time(node.tags["htcondor:LeaseLimit"]), abs=3)
    assert sorted(claims["scope"].split()) == ["condor:/ADVERTISE_MASTER", "condor:/ADVERTISE_STARTD", "condor:/READ"]
    assert node.attempt("condor_ping -type collector WRITE").returncode != 0
    assert token.strip()[-30:] not in str(node.tags) + gzip.decompress(node.metadata.user_data).decode()

    s3 = cloud.aws.client("s3", f"ROLE.{node.record.role}")
    own, others = sorted(bundles(cloud))
    s3.get_object(Bucket="condor-cloud-123456789012-us-east-1", Key=own)
    with pytest.raises(s3.exceptions.ClientError, match="AccessDenied"):
        s3.get_object(Bucket="condor-cloud-123456789012-us-east-1", Key=others)


def test_check_runs_a_live_job_and_leaves_nothing(cloud):
    output = cloud.run_cli(f"check --live --image {cloud.baked_image()}", "alice")
    assert ("ok    live job" in output, f"TCP {cloud.pool.head.address} port 9618" in output) == (True, True)
    assert ([node.state for node in cloud.instances()], bundles(cloud)) == (["terminated"], [])


def test_bundle_serves_other_launch_tools(cloud, pool):
    cloud.run_cli("bundle /srv/annex.tar.gz")
    file = pool.head.path("/srv/annex.tar.gz")
    assert file.stat().st_mode & 0o777 == 0o600
    pool.slot(cloud.launch("a", Bundle=cloud.upload(file.read_bytes())).id, OPEN)


def test_pool_on_an_instance_takes_annexes_and_keeps_its_queue(cloud):
    cloud.aws.client("ec2").create_key_pair(KeyName="laptop")
    output = cloud.run_cli("pool create lab --duration 1h --key-name laptop --yes", "bob")
    (head,) = cloud.instances()
    assert f"ssh admin@{head.address}" in output
    wait_for("the head", lambda: head.attempt("condor_q && condor_status -schedd | grep -q .").returncode == 0, 240, 2)
    head.run("id admin || useradd --create-home admin")
    submit = "executable = /bin/hostname\noutput = out\nlog = log\n+MayUseAWS = True\nqueue\nhold = true\nqueue\n"
    head.run("condor_submit", "admin", submit)
    head.run(f"condor_cloud create a --count 1 --image {cloud.baked_image()} --yes --wait", "admin")
    head.run("condor_reschedule; condor_wait -num 1 -wait 110 log", "admin")
    assert head.run("cat out", "admin").strip() == cloud.instances("a")[0].name

    head.tag(LeaseExpires=int(time.time()) - 600)
    head.wait_for_power_off()
    schedule.run_functions(cloud.aws)
    assert head.state == "stopped"
    cloud.run_cli("pool create lab --duration never --yes", "bob")
    wait_for("the queue", lambda: head.attempt("condor_q -allusers -af JobStatus").stdout.split() == ["5"])
    assert cloud.cli("pool off lab --delete", "bob", "no\n").returncode == 1
    cloud.run_cli("pool off lab", "bob")
    assert head.state == "stopped"
    cloud.run_cli("pool off lab --delete", "bob", "yes\n")
    assert head.state == "terminated"
