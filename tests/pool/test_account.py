"""setup, check and teardown."""

import json
import subprocess
import sys
from pathlib import Path

from testcloud.aws import schedule
from testcloud.aws.records import Record
from tests.pool.networks import connect


def template_of(cloud):
    return cloud.aws.client("cloudformation").get_template(StackName="condor-cloud")["TemplateBody"]


def test_setup_is_safe_to_interrupt_and_repeat_and_passes_cfn_lint(cloud, pool, tmp_path):
    assert "run `condor_cloud setup" in cloud.cli("check").stdout
    cloud.aws.after_call = lambda call: call.action == "CreateStack" and pool.head.attempt("pkill -KILL condor_cloud")
    assert cloud.cli("setup").returncode != 0
    cloud.run_cli("setup")
    assert "for alice, root" in cloud.run_cli("setup --user alice --ssh-from 203.0.113.7")
    before = template_of(cloud)
    cloud.run_cli("setup")
    assert template_of(cloud) == before
    assert "FAIL" not in cloud.run_cli("check")

    (tmp_path / "stack.json").write_text(json.dumps(before))
    lint = subprocess.run(
        [Path(sys.executable).with_name("cfn-lint"), tmp_path / "stack.json"], capture_output=True, text=True
    )
    assert (lint.returncode, lint.stdout) == (0, "")


def test_launches_go_to_the_chosen_subnets(cloud):
    ec2 = cloud.aws.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="192.0.2.0/24")["Vpc"]["VpcId"]
    assert "has no subnet" in cloud.cli(f"setup --vpc {vpc}").stderr
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="192.0.2.0/25", AvailabilityZone="us-east-1d")["Subnet"]["SubnetId"]
    connect(
        ec2, subnet, "0.0.0.0/0", TransitGatewayId=ec2.create_transit_gateway()["TransitGateway"]["TransitGatewayId"]
    )
    assert vpc in cloud.run_cli(f"setup --subnet {subnet}")
    cloud.run_cli(f"create a --count 1 --image {cloud.register_image(None)} --yes")
    assert [record.zone for record in cloud.aws.ec2.records.values()] == ["us-east-1d"]


def test_nothing_launches_without_the_sweeper_or_a_lasting_token(cloud, pool):
    cloud.run_cli("setup --user root --user alice")
    cloud.aws.client("events").disable_rule(Name="condor-cloud-sweeper")
    assert "without the sweeper" in cloud.cli("create a --count 1 --yes").stderr
    assert "FAIL  sweeper" in cloud.cli("check").stdout
    cloud.run_cli("setup")
    assert "setup --user bob" in cloud.cli("create a --count 1 --yes", "bob").stderr

    pool.head.configure("CLOUD_ANNEX_LAUNCHERS = alice\nSEC_ISSUED_TOKEN_EXPIRATION = 3600")
    pool.head.run("condor_reconfig; sleep 3")
    assert "FAIL  token: the pool limits tokens to " in cloud.cli("check", "alice").stdout
    pool.head.configure("CLOUD_ANNEX_COLLECTOR = localhost")
    assert "nodes cannot reach a collector at localhost" in cloud.cli("create a --count 1 --yes").stderr
    assert cloud.aws.ec2.records == {}


def test_teardown_refuses_while_instances_exist(cloud):
    cloud.run_cli("setup")
    cloud.aws.ec2.listing_lag_s = 0
    cloud.run_cli(f"create a --count 1 --image {cloud.register_image(None)} --yes")
    cloud.aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, {"htcondor:AnnexName": "upstream"}))
    assert "1 instance(s) still exist" in cloud.cli("teardown --yes").stderr
    cloud.run_cli("off a")
    cloud.run_cli("teardown --yes")
    assert cloud.aws.client("s3").list_buckets()["Buckets"] == []
    assert "is not set up" in cloud.run_cli("teardown --yes")


def test_schedule_outlives_a_denial_of_every_call(cloud):
    cloud.run_cli("setup")
    cloud.aws.fail(lambda call: True, "AccessDenied", 403)
    (run,) = schedule.run_functions(cloud.aws)
    assert "AccessDenied" in run.stderr


def test_setup_says_why_the_sweeper_fails(cloud):
    cloud.aws.account.denied_by_organization = ["ssm:PutParameter"]
    said = cloud.cli("setup").stderr
    assert ("the sweeper failed" in said, "service control policy" in said) == (True, True), said
    assert "the sweeper has never run" in cloud.cli("create a --count 1 --yes").stderr


def test_stack_of_release_0_1_0_opens_whole_and_is_upgraded_by_setup(cloud, pool):
    subnet = cloud.aws.client("ec2").describe_subnets()["Subnets"][0]
    old = Path(__file__).with_name("stack-0.1.0.json").read_text()
    old = old.replace("THE_VPC", subnet["VpcId"]).replace("THE_SUBNET", subnet["SubnetId"])
    cloud.aws.client("cloudformation").create_stack(StackName="condor-cloud", TemplateBody=old)
    cloud.aws.ec2.listing_lag_s = 0
    tags = {"htcondor:AnnexName": "a", "htcondor:Pool": pool.head.address, "htcondor:LaunchedBy": "root"}
    running = cloud.aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, tags))
    for command in ("status", "extend a --duration 1h", "off a --now"):
        cloud.run_cli(command)
    assert running.state == "terminated"
    for command in ("create a --count 1 --yes", "setup --print-policy"):
        assert "is from an older release" in cloud.cli(command).stderr

    image = cloud.register_image(None, private=True)
    assert "with 1 subnet(s), for alice, root" in cloud.run_cli(f"setup --image {image}")
    assert "203.0.113.7/32" in json.dumps(template_of(cloud))
    head_role = cloud.aws.client("iam").get_role_policy(
        RoleName="annex-head-us-east-1-alice", PolicyName="condor-cloud"
    )
    assert subnet["SubnetId"] in json.dumps(head_role["PolicyDocument"])
    cloud.set_up_account()
    cloud.run_cli(f"create a --count 1 --image {image} --yes")


def test_stack_holds_90_users_with_heads_and_refuses_more_than_fit(cloud):
    def users(count):
        return " ".join(f"--user user{number}" for number in range(count))

    assert "user89" in cloud.run_cli(f"setup --ssh-from 203.0.113.7 {users(90)}")
    before = template_of(cloud)
    assert "no room for more users" in cloud.cli(f"setup {users(200)}").stderr
    assert template_of(cloud) == before
    cloud.run_cli("teardown --yes")


def test_credentials_of_aws_login_can_be_read(pool):
    pool.head.write("/root/.aws/config", "[default]\nlogin_session = arn:aws:iam::123456789012:user/root\n")
    said = pool.head.attempt("AWS_EC2_METADATA_DISABLED=true condor_cloud status --region us-east-1").stderr
    assert ("aws login" in said, "Missing Dependency" in said) == (True, False), said
