"""Budgets and spend, as an admin and the pool's users meet them. Where only money matters, instances boot no host."""

import csv
import json
import time

import pytest

from testcloud.aws import prices, schedule
from testcloud.cloud import Cloud
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, LEDGER, OPEN, both_versions, change_roots_ledger

SMALL = "--instance-type m5.large"
# An m5.large with its default disk and its address.
EXTRAS = 30 * 0.08 / 720 + 0.005
HOURLY = 0.096 + EXTRAS
UNTIL_DONE = "until [ -e /srv/done ]; do sleep 0.5; done"


@pytest.fixture
def cloud(request):
    with Cloud(getattr(request, "param", "23"), "CLOUD_ANNEX_LAUNCHERS = alice") as started:
        started.set_up_account()
        started.aws.ec2.listing_lag_s = 0
        yield started


@pytest.fixture
def hostless(cloud):
    return f"--image {cloud.register_image(None)} {SMALL}"


def standing(cloud, name):
    return json.loads(cloud.run_cli(f"budget {name} --json"))


def spend(cloud, options=""):
    return json.loads(cloud.run_cli(f"spend --json {options}"))


def by(cloud, view):
    return {row[view]: row["dollars"] for row in spend(cloud, f"--by {view}")["rows"]}


def on_a_terminal(host, command, user="root"):
    return host.run(f"python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' {command}", user)


def running(host, user):
    return len(host.run(f"condor_q {user} -constraint JobStatus==2 -af ProcId").split())


def test_budget_binds_every_login_machine_and_spelling_of_the_pool(cloud, pool, hostless):
    head, keys = pool.head, cloud.keys_of("root")
    head.configure("CLOUD_ANNEX_USER = root", "91-user")
    assert "is left: raise the budget" in cloud.cli(f"create a --count 10 --budget 0.9 {hostless} --yes").stderr
    assert "check the name" in cloud.cli("budget a").stderr
    cloud.run_cli(f"create a --count 9 --budget 0.9 {hostless} --yes")
    one_more = f"condor_cloud create a --count 1 {hostless} --yes"
    respelled = head.attempt(f"_CONDOR_CLOUD_ANNEX_COLLECTOR={head.address}:9619 {keys} {one_more}")
    assert "is left: raise the budget" in respelled.stderr

    for command in (one_more, "condor_cloud extend a --duration 9h", "condor_cloud budget a --budget 99"):
        assert "run this with sudo" in head.attempt(f"{keys} {command}", "alice").stderr
    assert head.attempt(f"cat {LEDGER}/ledger.sqlite", "alice").returncode == 1
    second = pool.add(cloud.add_host("second"), "Submit")
    pool.wait_until_up(second)
    assert f"another ledger, head:{LEDGER}" in second.attempt(f"{keys} condor_cloud extend a --duration 9h").stderr

    figures = standing(cloud, "a")
    assert figures["spent"] + figures["reserved"] + figures["left"] == pytest.approx(0.9)
    assert "Budget of $0.90 in all: spent $0.0" in cloud.run_cli("status")
    second.run(f"{keys} condor_cloud budget a --move-here --budget 50")
    assert "another ledger, second:" in cloud.cli("extend a --duration 9h").stderr
    assert json.loads(second.run(f"{keys} condor_cloud budget a --json"))["reserved"] > 0.5
    assert len(cloud.aws.ec2.records) == 9


def test_launch_of_unknown_outcome_stays_reserved_and_a_refused_one_does_not(cloud, pool, hostless):
    aws, head = cloud.aws, pool.head
    create = f"create a --count 9 --budget 0.9 {hostless} --yes"
    aws.fail(lambda call: call.action == "CreateFleet", "UnauthorizedOperation", 403, times=1)
    assert "denied" in cloud.cli(create).stderr
    assert standing(cloud, "a")["left"] == 0.9

    aws.ec2.listing_lag_s = 9999
    aws.after_call = lambda call: call.action == "CreateFleet" and head.attempt("pkill -KILL -x condor_cloud")
    cloud.cli(create)
    aws.after_call = lambda call: None
    change_roots_ledger(cloud, "UPDATE launches SET started_at = started_at - 200, lease_end = lease_end - 200")
    assert "is left: raise the budget" in cloud.cli(create).stderr
    pool.submit("true", '+TargetAnnexName = "other"')
    assert "Launching 1" in cloud.run_cli(f"autoscale other --once --no-owner {hostless}")

    aws.ec2.listing_lag_s = 0
    assert by(cloud, "annex")["a"] >= 0.99 * 9 * HOURLY / 60
    cloud.run_cli("off a --now")
    assert (standing(cloud, "a")["reserved"], len(aws.ec2.records)) == (0, 10)


def test_cost_outlives_the_listing_and_stops_when_the_node_does(cloud, pool, hostless):
    ec2, day = cloud.aws.ec2, 86400
    cloud.run_cli(f"create off --count 1 --duration 2d {hostless} --yes")
    cloud.run_cli("off off --now")
    cloud.run_cli(f"create swept --count 1 --duration 2d --spot {hostless} --yes")
    schedule.run_functions(cloud.aws)
    pool.submit("true", ANNEX, f"+MaxRuntime = {2 * day}")
    autoscale = f"autoscale auto --once --no-owner {hostless}"
    pool.head.run("condor_qedit -constraint true TargetAnnexName '\"auto\"'")
    cloud.run_cli(autoscale)
    off, swept, unseen = ec2.records.values()

    # Both were launched ten hours ago. One has just ended itself, and the sweeper missed the other's end.
    back = "started_at = started_at - 36000, charged_until = started_at - 36000, seen_at = NULL"
    change_roots_ledger(
        cloud, f"UPDATE leases SET {back}, cost = 0 WHERE ended_at IS NULL; DELETE FROM annexes WHERE annex != 'off';"
    )
    change_roots_ledger(cloud, "DELETE FROM node_charges WHERE annex != 'off'")
    swept.launched_at -= 36000
    ec2.spot_steps.append((swept.launched_at + 18000, 2))
    del ec2.records[unseen.id]
    ec2.end(swept, "terminated", "Client.InstanceInitiatedShutdown")
    schedule.run_functions(cloud.aws)
    ec2.records.clear()

    assert "Launching 1" in cloud.run_cli(autoscale)
    cloud.run_cli("off auto --now")
    first = json.loads(cloud.run_cli("status --json"))["annexes"]
    spot = prices.spot("m5.large", swept.zone)
    hours = (swept.ended_at - swept.launched_at) / 3600
    assert first["swept"]["cost"] == pytest.approx(5 * spot + (hours - 5) * 2 * spot + hours * EXTRAS, rel=0.01)
    assert first["off"]["cost"] == pytest.approx(HOURLY * max(60, off.ended_at - off.launched_at) / 3600, rel=0.3)
    assert [first[name]["spent_is_upper_bound"] for name in ("off", "auto")] == [False, True]
    assert by(cloud, "annex") == pytest.approx({name: money["cost"] for name, money in first.items()}, abs=1e-5)


@both_versions
def test_spend_names_each_job_and_its_owner_sees_it_without_keys(cloud, pool):
    head = pool.head
    cloud.run_cli(f"create a --count 1 --spot --no-owner {SMALL} --image {cloud.baked_image()} --yes --wait")
    short = pool.submit("sleep 2", ANNEX, "accounting_group = Physics.cms")
    long = pool.submit(UNTIL_DONE, ANNEX, user="bob").wait_until_running()
    short.wait_until_done()
    wait_for("both jobs", lambda: by(cloud, "job").keys() == {short.id, long.id, "(no job)"}, period_s=2)

    (row,) = json.loads(cloud.run_cli("status --json"))["instances"]
    price = prices.spot("m5.large", row["zone"]) + EXTRAS
    ad = wait_for("the history", lambda: (found := short.ad()).get("JobStatus") == 4 and found)
    assert (ad["MachineAttrAnnexName0"], ad["MachineAttrCloudVMType0"]) == ("a", "m5.large")
    assert [ad["MachineAttrAnnexHourlyPrice0"], row["hourly_price"]] == pytest.approx([price] * 2, abs=1e-6)
    cloud.run_cli("off a --now")
    views = {view: by(cloud, view) for view in ("annex", "owner", "group", "type", "day", "job")}
    assert [sum(view.values()) for view in views.values()] == pytest.approx([spend(cloud)["total"]] * 6, abs=2e-6)
    assert 1.5 < views["job"][short.id] / (price / 2) * 3600 < ad["RemoteWallClockTime"] + 1.5
    assert views["group"].keys() == {"physics.cms", "(no group)", "(no job)"}

    own = list(csv.DictReader(head.run("condor_cloud spend --since 1d", "bob").splitlines()))
    assert [(row["annex"], row["owner"]) for row in own] == [("a", "bob@pool.test")]
    assert float(own[0]["dollars"]) == pytest.approx(views["owner"]["bob@pool.test"], abs=1e-4)
    assert head.attempt("ls .local/state/condor-cloud", "bob").returncode != 0
    table = on_a_terminal(head, "condor_cloud spend --by owner")
    assert [word in table for word in ("Total", "(no job)", "Not counted")] == [True] * 3


@both_versions
def test_owners_and_groups_are_held_to_their_budgets_on_a_manual_annex(cloud, pool):
    head, second = pool.head, pool.add(cloud.add_host("second"), "Submit")
    budgets = "--owner-budget 5 --owner-budget bob=0.02 --group-budget physics=0"
    options = f"--count 1 --no-owner --instance-type m5.2xlarge --image {cloud.baked_image()} {budgets} --yes --wait"
    assert "only root" in cloud.cli(f"create a {options}", "alice").stderr
    cloud.run_cli(f"create a {options}")
    pool.wait_until_up(second)
    bobs = pool.submit(UNTIL_DONE, ANNEX, "queue 3", user="bob")
    alices = pool.submit(UNTIL_DONE, ANNEX).wait_until_running()

    # Bob's money is not expected to finish three jobs, so one runs.
    bobs.wait_until_running()
    limits = "condor_config_val -schedd START_VANILLA_UNIVERSE"
    wait_for("bob's limit", lambda: "bob@" in head.attempt(limits).stdout and running(head, "bob") == 1, period_s=1)
    wait_for("the other access point's limit", lambda: "physics." in second.attempt(limits).stdout, period_s=1)
    barred = pool.submit("true", ANNEX, "accounting_group = Physics.cms", access_point=second)
    # Only the history can tell of a job that comes and goes while no one looks.
    head.run("pkill -STOP -f '[d]aemons.accountant'")
    pool.submit("sleep 1", ANNEX, access_point=second).wait_until_done()
    wait_for("the job to leave the queue", lambda: not running(second, "alice"))
    head.run("pkill -CONT -f '[d]aemons.accountant'")
    wait_for("its charge", lambda: "second" in [row["access_point"] for row in spend(cloud, "--by job")["rows"]])
    assert "Warning" not in cloud.cli("spend").stderr
    assert (barred.slots, running(head, "bob")) == ([], 1)

    spent = standing(cloud, "a")["owners"]["bob"]["spent"]
    cloud.run_cli(f"budget a --owner-budget bob={spent + 0.0012:.5f}")
    wait_for("bob's job to leave", lambda: running(head, "bob") == 0, period_s=1)
    assert "for the owner bob" in on_a_terminal(head, "condor_cloud spend", "bob")
    assert standing(cloud, "a")["owners"]["bob"]["spent"] < spent + 0.0012
    assert (alices.status, bobs.status, len(alices.slots)) == (2, 1, 1)

    cloud.run_cli("budget a --owner-budget bob=none --group-budget physics=none")
    wait_for("bob's jobs", lambda: running(head, "bob") == 3, period_s=1)
    barred.wait_until_done()


def test_autoscaler_buys_only_what_the_money_can_finish(cloud, pool, hostless):
    def once(name, options):
        said = cloud.run_cli(f"autoscale {name} --once --no-owner {hostless} {options}")
        return sum(record.tags["htcondor:AnnexName"] == name for record in cloud.aws.ec2.records.values()), said

    def submit(name, *lines, user="alice"):
        pool.submit("true", f'+TargetAnnexName = "{name}"', "request_cpus = 2", *lines, user=user)

    submit("small", "queue 3")
    assert [once("small", "--budget 0.28")[0] for _ in range(2)] == [1, 1]

    submit("shared", "+MaxRuntime = 86400", "queue 20", user="bob")
    count, said = once("shared", "--budget 20")
    assert (count, "as much of the budget as one owner may" in said) == (5, True)
    submit("shared", "queue 3")
    assert once("shared", "")[0] == 8

    submit("disks", "request_disk = 2000G", "queue 10")
    count, said = once("disks", "--max-hourly-cost 0.50")
    assert (count, "the limit on hourly cost is reached" in said) == (1, True)

    submit("owners", "+MaxRuntime = 3600", "queue 5", user="bob")
    submit("owners", "+MaxRuntime = 3600", "queue 2")
    count, said = once("owners", "--owner-budget bob=0.25")
    assert (count, "the budget of the owner bob is reached" in said) == (4, True)


def test_busy_node_is_renewed_when_the_ledger_is_deleted_or_its_disk_is_full(cloud, pool):
    head = pool.head
    head.run(f"mkdir {LEDGER} && mount -t tmpfs -o size=4m,mode=700 ledger {LEDGER}")
    cloud.give_root_aws_settings()
    options = f"--no-owner --image {cloud.baked_image()} {SMALL} --budget 5 --max-wait 0"
    head.configure(f"CLOUD_ANNEX_AUTOSCALE = auto\nCLOUD_ANNEX_AUTOSCALE_auto = {options}", "91-autoscale")
    head.run("condor_reconfig")
    pool.submit("sleep 600", ANNEX, "request_cpus = 2").wait_until_running()
    (node,) = cloud.instances()
    pool.slot(node.id, f"{OPEN} && AnnexIdleSince =?= undefined")
    spent = standing(cloud, "auto")["spent"]

    def is_renewed():
        soon = str(int(time.time() + 1500))
        node.tag(LeaseExpires=soon)
        return wait_for("the renewal", lambda: node.tags["htcondor:LeaseExpires"] != soon, 120)

    head.run(f"rm {LEDGER}/*")
    assert is_renewed()
    wait_for("the ledger", lambda: "has been written again" in cloud.run_cli("status --json"))
    assert (standing(cloud, "auto")["budget"], standing(cloud, "auto")["spent"] >= spent) == (5, True)
    assert "another autoscaler is running" in cloud.cli("autoscale auto --once").stderr

    # Between two transactions, the journal can go.
    fill = f"os.system('rm {LEDGER}/*-journal; cat /dev/zero > {LEDGER}/filler')"
    lock = f"db = sqlite3.connect('{LEDGER}/ledger.sqlite', timeout=60); db.execute('BEGIN EXCLUSIVE')"
    full = f'python3 -c "import os, sqlite3; {lock}; {fill}"'
    wait_for("a full disk", lambda: head.attempt(full) and "disk is full" in cloud.cli("status").stderr)
    pool.submit("true", ANNEX)
    assert is_renewed()
    assert len(cloud.aws.ec2.records) == 1
    head.run(f"rm {LEDGER}/filler")
    wait_for("the next launch", lambda: len(cloud.aws.ec2.records) == 2, 120)
