"""The launcher against the API's habits and failures. These instances boot no host."""

import json
import time
from types import SimpleNamespace

import pytest

from condor_cloud_hooks.annex import format_time, parse_time
from testcloud.aws import prices, schedule
from testcloud.aws.records import Record, Template
from testcloud.cloud import Cloud
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX

pytestmark = pytest.mark.xdist_group("launch-calls")
BUCKET = "condor-cloud-123456789012-us-east-1"


@pytest.fixture(scope="module")
def shared():
    with Cloud(config="CLOUD_ANNEX_LAUNCHERS = alice bob") as cloud:
        cloud.set_up_account()
        for name, arch in zip(cloud.aws.parameters, ("x86_64", "arm64"), strict=True):
            cloud.aws.parameters[name] = cloud.register_image(None, arch=arch)
        yield cloud


@pytest.fixture
def site(shared):
    aws, ec2 = shared.aws, shared.aws.ec2
    shared.forget_instances()
    ec2.capacity, ec2.page_size, ec2.listing_lag_s, ec2.protected = {}, 1000, 0, set()
    ec2.template_lag_s, ec2.fleet_errors, ec2.fleet_errors_after = 0, [], 0
    aws.before_call = aws.after_call = lambda call: None
    aws.calls.clear()

    def add(annex="a", user="alice", state="running", age_s=0, **tags):
        tags = {"AnnexName": annex, "Pool": shared.pool.head.address, "LaunchedBy": user} | tags
        listed = {f"htcondor:{key}": str(value) for key, value in tags.items() if value is not None}
        return ec2.add(
            Record("m5.large", "us-east-1b", {"ImageId": "ami-0"}, listed, state=state, launched_at=time.time() - age_s)
        )

    return SimpleNamespace(
        cloud=shared, aws=aws, ec2=ec2, add=add, cli=lambda text, stdin="": shared.cli(text, "alice", stdin)
    )


def test_every_safety_setting_and_tag_is_in_the_launch_call(site):
    began = time.time()
    assert (
        site.cli("create a --cpus 5 --instance-type c7g.xlarge,m6i.large --duration 2h --idle 1.5m --yes").returncode
        == 0
    )
    first, second = site.ec2.records.values()
    assert (first.type, second.type) == ("c7g.xlarge", "c7g.xlarge")
    settings = first.settings
    assert settings["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert {"HttpTokens": "required", "InstanceMetadataTags": "enabled"}.items() <= settings["MetadataOptions"].items()
    disk = {"VolumeSize": 50, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    assert settings["BlockDeviceMappings"] == [{"DeviceName": "/dev/xvda", "Ebs": disk}]
    assert site.ec2.moto.get_security_group_from_id(*settings["SecurityGroupIds"]).ingress_rules == []
    tags = {key.removeprefix("htcondor:"): value for key, value in first.tags.items()}
    assert (tags["Owners"], tags["LaunchedBy"], tags["IdleTimeout"]) == ("alice", "alice", "90")
    assert began - 1 <= parse_time(tags["LeaseExpires"]) - 7200 <= time.time()
    assert began - 1 <= parse_time(tags["LeaseLimit"]) - 7 * 86400 <= time.time()
    assert ("CreateTags" in [call.action for call in site.aws.calls], site.ec2.templates) == (False, {})


def test_plan_names_the_cost_and_the_misfits_and_waits_for_a_yes(site):
    pool = site.cloud.pool
    for line in ("request_memory = 8192", "+MaxRuntime = 7200", 'requirements = Arch == "aarch64"', "request_cpus = 2"):
        pool.submit("true", ANNEX, line)
    done = site.cli("create a --count 10 --duration 56m --dry-run")
    pool.head.run("condor_rm alice", "alice")
    assert "at most $1.04, without data transfer" in done.stdout
    assert [word in done.stderr for word in ("need more CPUs", "MaxRuntime", "Arch aarch64")] == [True] * 3
    assert done.stderr.count("Warning") == 3
    assert "never see a changed tag" in site.cli("create a --count 1 --instance-type m4.large --dry-run").stderr
    assert "--yes" in site.cli("create a --count 1").stderr
    assert site.cli("create a --count 1", "n\n").returncode == 1
    assert site.ec2.records == {}


def test_unknown_price_is_not_zero(site):
    site.aws.unpriced.add("c5.large")
    assert "cost is unknown" in site.cli("create a --count 1 --instance-type c5.large --yes").stderr
    assert "cost so far unknown" in site.cli("status").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--instance-type m9z.huge", "--instance-type"),
        ("--image ami-00000000000000000", "no such image"),
        ("--instance-type g4dn.xlarge", "Deep Learning Base"),
        ("--key-name absent", "check --key-name"),
        ("--duration never", "always finite"),
        ("--duration 2h --max-duration 1h", "raise it"),
        ("--disk 4", "raise --disk"),
        ("--tag 'cost centre=1'", "KEY=VALUE"),
        ("--tag htcondor:LeaseExpires=never", "KEY=VALUE"),
        ("--user-data /etc/passwd", "cloud-init would ignore"),
        ("--user-data /srv/large", "over EC2's limit"),
        ("--config-dir /srv/broken", "not valid config"),
        ("--config-dir /absent", "not a folder"),
        ("--region eu-west-1", "denied"),
    ],
)
def test_bad_request_is_refused_before_anything_is_created(site, options, message):
    head = site.cloud.pool.head
    head.run(
        "mkdir -p /srv/broken; echo 'if so' > /srv/broken/a;"
        "(echo '#!/bin/sh'; head -c 20k /dev/urandom | base64) >/srv/large"
    )
    if "region" in options:
        site.aws.fail(lambda call: True, "AccessDenied", 403)
    done = site.cli(f"create a --count 1 --yes {options}")
    assert (done.returncode != 0, message in done.stderr, "Traceback" in done.stderr) == (True, True, False), (
        done.stderr
    )
    assert [call.action for call in site.aws.calls if call.action.startswith(("Create", "PUT"))] == []


def test_no_credentials_is_one_sentence(site):
    head, endpoint = site.cloud.pool.head, site.aws.endpoint
    done = head.attempt(
        f"AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL={endpoint} condor_cloud off a --region us-east-1", "bob"
    )
    assert done.stderr == "condor_cloud: no AWS credentials were found: run `aws configure`, or set AWS_PROFILE\n"


def test_partial_launch_says_how_many_and_why(site):
    site.ec2.capacity = {"m6i.large": 2, "m5.large": 1}
    done = site.cli("create a --count 5 --instance-type m6i.large --instance-type m5.large --yes")
    assert (done.returncode, "only 3 of 5 instances" in done.stderr, "no more capacity" in done.stderr) == (
        1,
        True,
        True,
    )
    assert "There is not sufficient capacity of" in done.stderr


def test_full_launch_with_errors_succeeds(site):
    site.ec2.capacity = {"c6i.large": 0}
    assert site.cli("create a --count 2 --instance-type c6i.large,r6i.large --yes").returncode == 0


@pytest.mark.parametrize("after", [False, True], ids=["throttled", "reply lost"])
def test_retried_launch_starts_nothing_twice(site, after):
    site.aws.fail(lambda call: call.action == "CreateFleet", "RequestLimitExceeded", 503, times=2, after=after)
    assert site.cli("create a --count 3 --yes").returncode == 0
    assert (len(site.ec2.records), [call.action for call in site.aws.calls].count("CreateFleet")) == (3, 3)


def test_launch_waits_until_its_template_is_visible(site):
    site.ec2.template_lag_s = 2
    for types in ("m6i.large", "m6i.large,m5.large"):
        assert site.cli(f"create a --count 1 --instance-type {types} --yes").returncode == 0
    assert (len(site.ec2.records), site.ec2.templates) == (2, {})


@pytest.mark.parametrize("code", ["RequestLimitExceeded", "InternalError", "InvalidLaunchTemplateId.NotFound"])
def test_passing_error_in_a_fleets_reply_is_followed_by_a_call_for_the_rest(site, code):
    site.ec2.fleet_errors, site.ec2.fleet_errors_after = [code] * 2, 1
    assert site.cli("create a --count 5 --yes").returncode == 0
    assert len(site.ec2.records) == 5


def test_instances_of_a_first_call_are_reported_when_the_second_fails(site):
    site.ec2.fleet_errors, site.ec2.fleet_errors_after = ["RequestLimitExceeded"], 1
    site.aws.fail(lambda call: call.action == "CreateFleet" and site.ec2.records, "Blocked", 400, message="Ask us.")
    done = site.cli("create a --count 2 --yes")
    assert ("Started 1 m6i.large" in done.stdout, "only 1 of 2" in done.stderr, "Ask us." in done.stderr) == (True,) * 3


@pytest.mark.parametrize(
    ("code", "mend"),
    [("PendingVerification", "still verifying"), ("VcpuLimitExceeded", "your EC2 quota"), ("Novel", "AWS refused")],
)
def test_lasting_error_in_a_fleets_reply_is_not_taken_for_a_lack_of_capacity(site, code, mend):
    site.ec2.fleet_errors = [code]
    said = site.cli("create a --count 1 --yes").stderr
    assert (mend in said, f"EC2's words about {code}." in said, "capacity" in said) == (True, True, False), said
    assert site.ec2.records == {}


def test_burstable_type_runs_at_full_speed_and_the_cost_includes_that(site):
    output = site.cli("create a --count 1 --instance-type t3.large --yes").stdout
    (record,) = site.ec2.records.values()
    assert (record.settings["CreditSpecification"], "unlimited mode" in output) == ({"CpuCredits": "unlimited"}, True)
    hourly = prices.on_demand("t3.large") + 30 * 0.08 / 720 + 0.005 + 2 * 0.05
    assert float(record.tags["htcondor:HourlyPrice"]) == pytest.approx(hourly, abs=1e-6)


def test_price_lists_refusal_reaches_the_user(site):
    site.aws.fail(lambda call: call.service == "pricing", "AccessDeniedException", 403, message="No prices for you.")
    for command in ("create a --count 1 --dry-run", "check", "plan", "autoscale a --dry-run"):
        assert "No prices for you." in site.cli(command).stderr, command


@pytest.mark.parametrize("action", ["PUT", "CreateLaunchTemplate", "CreateFleet", "DeleteLaunchTemplate"])
def test_killed_launcher_leaves_no_instance_without_a_lease(site, action):
    head = site.cloud.pool.head
    site.aws.after_call = lambda call: call.action == action and head.attempt("pkill -KILL -u alice condor_cloud")
    assert site.cli("create a --count 2 --yes").returncode != 0
    shown = json.loads(site.cli("status --json").stdout)["instances"]
    assert {row["id"] for row in shown if 0 < row["lease_left_s"] <= 3000} == set(site.ec2.records)
    assert len(shown) == (2 if action in ("CreateFleet", "DeleteLaunchTemplate") else 0)
    site.ec2.templates.clear()


def test_off_right_after_create_outwaits_the_listing(site):
    site.ec2.listing_lag_s = 6
    site.cli("create late --count 2 --yes")
    assert "2 instance(s)" in site.cli("off late").stdout
    assert {record.state for record in site.ec2.records.values()} == {"terminated"}


def test_only_the_callers_instances_of_this_pool_are_touched(site):
    mine = [site.add(), site.add(state="stopped")]
    others = [
        site.add(user="bob"),
        site.add(Pool="elsewhere"),
        site.add(Pool=None, LaunchedBy=None),
        site.add("A"),
        site.add("a.b"),
    ]
    before = [dict(record.tags) for record in others]
    assert site.cli("extend a --duration 1h").returncode == site.cli("off a").returncode == 0
    assert [record.state for record in mine + others] == ["terminated"] * 2 + ["running"] * 5
    assert [record.tags for record in others] == before
    assert "denied" in site.cli("off a --user bob").stderr
    admin = site.cloud.keys_of("admin")
    site.cloud.pool.head.run(f"{admin} condor_cloud off a --user bob")
    assert others[0].state == "terminated"


def test_a_thousand_instances_take_ten_calls_at_most(site):
    site.ec2.page_size = 400
    for _ in range(1001):
        site.add("big", age_s=2000, LeaseExpires=format_time(time.time() + 3000))
    for command in ("status big", "extend big --duration 1h", "off big"):
        site.aws.calls.clear()
        assert "1001" in site.cli(command).stdout
        assert sum(call.service == "ec2" for call in site.aws.calls) <= 10


def test_sweeper_ends_what_is_overdue_and_nothing_else(site):
    now, day = int(time.time()), 86400
    site.ec2.page_size = 2
    site.ec2.protected.add((stuck := site.add(LeaseExpires=now - 999)).id)
    overdue = [
        site.add(LeaseExpires=format_time(now - 130)),
        site.add(LeaseExpires=now - 130, state="stopped"),
        site.add(LeaseExpires="soon", LeaseLimit=now - 130),
        site.add(LeaseExpires=now + day, LeaseLimit=now - 130),
        site.add(LeaseExpires="never", age_s=7 * day + 130),
        site.add(Duration="8h", age_s=8 * 3600 + 130),
    ]
    spared = [
        site.add(LeaseExpires=now - 20),
        site.add(Duration="30d", age_s=29 * day),
        site.add(Duration="never", age_s=99 * day),
        site.add(Duration="8h", LeaseExpires=now + day, age_s=day),
        site.add(LeaseExpires="soon", age_s=6 * day),
        site.add(LeaseExpires=now - 999, Pool=None),
        site.add(LeaseExpires=now - 999, LaunchedBy=None),
        site.add(LeaseExpires="never", PoolHead="lab", age_s=30 * day),
    ]
    head = site.add(LeaseExpires=now - 999, PoolHead="lab")
    site.ec2.templates = {
        "lt-1": Template([], {"htcondor:LaunchId": "1"}, "lt-1", now - day),
        "lt-2": Template([], {}, "lt-2", 0),
        "lt-3": Template([], {"htcondor:LaunchId": "3"}, "lt-3", now - 600),
    }
    keys = [f"users/swept/p/annex-a/{expiry}-1.bundle" for expiry in (now - 1, now + day)]
    keys.append("users/swept/z/1-not-a-bundle.whl")
    for key in keys:
        site.aws.client("s3").put_object(Bucket=BUCKET, Key=key)
    pages = iter(range(99))
    site.aws.fail(lambda call: call.action == "DescribeInstances" and next(pages) == 1, "InvalidPaginationToken", 400)

    (run,) = schedule.run_functions(site.aws)
    assert [record.state for record in overdue] == ["terminated"] * len(overdue), run.stderr
    assert [record.state for record in spared] == ["running"] * len(spared)
    assert (head.state, list(site.ec2.templates), stuck.id in run.stderr) == ("stopped", ["lt-2", "lt-3"], True)
    assert [
        item["Key"] for item in site.aws.client("s3").list_objects_v2(Bucket=BUCKET, Prefix="users/swept")["Contents"]
    ] == keys[1:]
    site.ec2.templates.clear()


def test_sweeper_runs_by_itself(site):
    overdue = site.add(LeaseExpires=int(time.time()) - 130)
    wait_for("the sweeper", lambda: overdue.state == "terminated", 80)


def test_condor_annex_script_runs_unchanged(site):
    script = """
        mkdir -p .condor; printf 'alice\\r\\n' > .condor/publicKeyFile; echo secret > .condor/privateKeyFile
        alias condor_annex=condor_cloud
        condor_annex -help && condor_annex -check-setup &&
        echo yes | condor_annex -count 1 -duration 1.5 -idle 1 -annex LiveDemo \
            -tag team physics -aws-user-data '#!/bin/sh' &&
        condor_annex -annex-name LiveDemo -duration 2 &&
        condor_annex -annex-name LiveDemo -status && condor_annex status"""
    began = time.time()
    output = site.cloud.pool.head.run(f"export AWS_ENDPOINT_URL={site.aws.endpoint}\n{script}", "alice")
    (record,) = site.ec2.records.values()
    assert (record.tags["htcondor:IdleTimeout"], record.tags["team"], output.count(record.id)) == ("3600", "physics", 2)
    assert began - 1 <= parse_time(record.tags["htcondor:LeaseExpires"]) - 7200 <= time.time()
    assert {call.key for call in site.aws.calls if call.address == site.cloud.pool.head.address} == {"alice"}
