"""`check` finds whatever would stop `create`, and `create` refuses for the same causes, before anything is made."""

import json
import time

import pytest

from testcloud.aws import schedule
from testcloud.aws.account import CUSTOMER_KEY, Account
from testcloud.aws.records import Record
from testcloud.cloud import Cloud
from tests.pool.support import ANNEX

pytestmark = pytest.mark.xdist_group("preflight")
STANDARD = "L-1216C47A"


@pytest.fixture(scope="module")
def shared():
    with Cloud(config="CLOUD_ANNEX_LAUNCHERS = alice") as cloud:
        cloud.set_up_account()
        for name, arch in zip(cloud.aws.parameters, ("x86_64", "arm64"), strict=True):
            cloud.aws.parameters[name] = cloud.register_image(None, arch=arch)
        yield cloud


@pytest.fixture
def cloud(shared):
    aws, policies = shared.aws, dict(shared.aws.policies)
    shared.forget_instances()
    aws.ec2.listing_lag_s, aws.ec2.withdrawn = 0, set()
    yield shared
    vars(aws.account).update(vars(Account()))
    aws.policies, aws.before_call = policies, lambda call: None
    schedule.run_functions(aws)


def assert_both_refuse(cloud, subject, *words, options="--count 1"):
    cloud.aws.calls.clear()
    checked, created = (cloud.cli(f"{command} {options}", "alice") for command in ("check", "create a --yes"))
    failures = [line for line in checked.stdout.splitlines() if line.startswith("FAIL")]
    assert [line.partition(":")[0] for line in failures] == [f"FAIL  {subject}"], checked.stdout + checked.stderr
    assert [word for word in words if word not in failures[0] or word not in created.stderr] == [], created.stderr
    assert (checked.returncode, created.returncode) == (1, 1)
    assert [call.action for call in cloud.aws.calls if call.action.startswith("Create")] == []


def launched(cloud, options="--count 1"):
    cloud.aws.ec2.records.clear()
    cloud.run_cli(f"create a --yes {options}", "alice")
    return [record.type for record in cloud.aws.ec2.records.values()]


def test_new_account_runs_the_first_annex_of_the_readme(cloud):
    cloud.aws.account.make_new()
    output = cloud.run_cli("check --count 2", "alice")
    assert ("would use m7i-flex.large" in output, "allows 5 vCPUs" in output) == (True, True)
    assert launched(cloud, "--count 2") == ["m7i-flex.large"] * 2


def test_free_plan_refuses_other_types(cloud):
    cloud.aws.account.plan = "FREE"
    assert_both_refuse(cloud, "instance type and image", "free plan", options="--count 1 --instance-type m6i.large")


def test_account_older_than_the_plans_gets_the_usual_type(cloud):
    cloud.aws.account.plan = None
    assert (cloud.cli("check", "alice").stderr, launched(cloud)) == ("", ["m6i.large"])


def test_default_type_is_one_that_is_offered_and_fits_the_image(cloud):
    cloud.aws.ec2.withdrawn = {"m6i.large"}
    assert launched(cloud) == ["m7i.large"]
    assert launched(cloud, f"--count 1 --image {cloud.register_image(None, arch='arm64')}") == ["m7g.large"]


def test_type_that_is_not_offered_is_refused_or_left_out(cloud):
    cloud.aws.ec2.withdrawn = {"m6i.large"}
    options = "--count 1 --instance-type m6i.large"
    assert_both_refuse(cloud, "instance type and image", "does not offer m6i.large", options=options)
    assert launched(cloud, f"{options},r5.large") == ["r5.large"]


def test_fleet_is_not_sent_to_a_zone_that_lacks_the_type(cloud):
    cloud.aws.ec2.capacity = {"m6i.large": 0}
    said = cloud.cli("create a --count 1 --yes", "alice").stderr
    cloud.aws.ec2.capacity = {}
    assert ("no more capacity" in said, "Unsupported" in said) == (True, False)


def test_autoscaler_and_plan_choose_among_what_can_be_launched(cloud):
    def chosen():
        (planned,) = json.loads(cloud.run_cli("plan --json", "alice"))["launch"]
        bought = cloud.run_cli("autoscale a --dry-run", "alice").partition("Would launch 1 ")[2].split()[0]
        return {planned["instance_type"], bought}

    job = cloud.pool.submit("true", ANNEX)
    cloud.aws.ec2.withdrawn = chosen()
    assert chosen() & cloud.aws.ec2.withdrawn == set()
    cloud.aws.account.plan, cloud.aws.ec2.withdrawn = "FREE", set()
    assert chosen() <= {"c7i-flex.large", "m7i-flex.large"}
    cloud.pool.head.run(f"condor_rm {job.id}", "alice")


def test_quota_counts_what_runs_already_in_its_own_market(cloud):
    cloud.aws.account.quotas = {STANDARD: 5}
    for kind, spot in (("t3.small", False), ("m5.xlarge", True), ("g4dn.xlarge", False)):
        cloud.aws.ec2.add(Record(kind, "us-east-1a", {"ImageId": "ami-0"}, {}, spot))
    assert_both_refuse(cloud, "quota", "room for 1 of the 2", "5 vCPUs, of which 2", STANDARD, options="--count 2")
    assert "room for 2 of the 3 CPU" in cloud.cli("create a --cpus 3 --yes", "alice").stderr
    assert launched(cloud, "--count 3 --spot") == ["m6i.large"] * 3


def test_gpu_spot_quota_of_nothing_is_found(cloud):
    cloud.aws.account.other_quotas = 0
    options = f"--count 1 --spot --instance-type g4dn.xlarge --image {cloud.register_image(None)}"
    assert_both_refuse(cloud, "quota", "G and VT Spot", "allows 0 vCPUs", options=options)


def test_autoscaler_at_its_quota_still_runs(cloud):
    cloud.aws.account.other_quotas = 0
    assert "No annex job waits" in cloud.run_cli("autoscale a --dry-run --instance-type m5.large", "alice")


def test_questions_that_an_organization_denies_stop_no_launch(cloud):
    cloud.aws.account.denied_by_organization = ["servicequotas:*", "freetier:*"]
    done = cloud.cli("check", "alice")
    assert (done.returncode, done.stderr.count("explicit deny in a service control policy")) == (0, 2)
    assert launched(cloud) == ["m6i.large"]


@pytest.mark.parametrize("action", ["ec2:RunInstances", "ec2:CreateFleet", "ec2:CreateLaunchTemplate", "iam:PassRole"])
def test_missing_right_is_found(cloud, action):
    policy = cloud.aws.policies["alice"]
    statements = [each | {"Action": list(set(each["Action"]) - {action})} for each in policy["Statement"]]
    cloud.aws.policies["alice"] = policy | {"Statement": statements}
    assert_both_refuse(cloud, "right to launch", "--print-policy", f"not authorized to perform: {action}")


def test_organizations_denial_is_not_blamed_on_the_launchers_policy(cloud):
    cloud.aws.account.denied_by_organization = ["ec2:RunInstances"]
    assert_both_refuse(cloud, "right to launch", "organization's administrators", "service control policy")


def test_default_disk_key_that_the_launcher_cannot_use(cloud):
    cloud.aws.account.disk_key = CUSTOMER_KEY
    assert_both_refuse(cloud, "disk encryption", CUSTOMER_KEY, "condor_cloud setup", "kms:GenerateDataKey")
    cloud.set_up_account()
    launched(cloud)
    assert [record.state for record in cloud.aws.ec2.records.values()] == ["running"]
    cloud.aws.account.disk_key_enabled = False
    assert_both_refuse(cloud, "disk encryption", "enable it", "is disabled")


def test_throttled_sweeper_stops_launches(cloud):
    cloud.aws.account.lambda_throttled = True
    long_ago = json.dumps({"at": time.time() - 400, "problem": ""})
    with cloud.aws.running_functions:  # A run that had begun would report after this.
        cloud.aws.client("ssm").put_parameter(Name="/condor-cloud/sweeper", Value=long_ago, Overwrite=True)
    assert_both_refuse(cloud, "sweeper", "last ran", "throttled")


@pytest.mark.parametrize("action", ["ec2:DescribeInstances", "ec2:TerminateInstances"])
def test_denied_sweeper_stops_launches(cloud, action):
    cloud.aws.account.denied_by_organization = [action]
    tags = {"htcondor:Pool": "p", "htcondor:LaunchedBy": "bob", "htcondor:LeaseExpires": "2020-01-01"}
    cloud.aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, tags))
    schedule.run_functions(cloud.aws)
    said = cloud.cli("create a --count 1 --yes", "alice").stderr
    assert ("sweeper's last run failed" in said, f"not authorized to perform: {action}" in said) == (True, True)
    assert "FAIL  sweeper" in cloud.cli("check", "alice").stdout
