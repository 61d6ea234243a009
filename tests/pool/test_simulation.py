"""The simulated AWS behaves, and refuses, as the real one is documented to. No pool and no host is needed."""

import json
import time
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from condor_cloud_hooks.clouds.aws import instances
from condor_cloud_hooks.clouds.aws.account import Account
from condor_cloud_hooks.clouds.instance import EndCause
from testcloud.aws.front import Aws
from testcloud.aws.records import Image, Record
from testcloud.aws.wire import Refusal
from testcloud.waiting import wait_for


@pytest.fixture
def aws():
    started = Aws("127.0.0.1", lambda record: None)
    started.ec2.listing_lag_s = 0
    yield started
    started.close()


def add(aws, **fields):
    return aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, {"a": "1", "b": "2"}, **fields))


def test_console_output_lags(aws):
    aws.ec2.console_lag_s = 2
    record, ec2 = add(aws, host=SimpleNamespace(console="")), aws.client("ec2")
    written_at, record.host.console = time.time(), "last words"
    wait_for("the console", lambda: ec2.get_console_output(InstanceId=record.id).get("Output") == "last words")
    assert time.time() >= written_at + 2


@pytest.mark.parametrize(("lost", "left"), [({"a"}, ["b"]), (None, [])])
def test_terminated_instance_loses_its_tags(aws, lost, left):
    aws.ec2.tags_lost_after_s, aws.ec2.lost_tags = 600, lost
    add(aws, state="terminated", ended_at=time.time() - 601)
    add(aws, state="terminated", ended_at=time.time())
    add(aws)
    listed = [each["Instances"][0] for each in aws.client("ec2").describe_instances()["Reservations"]]
    assert [[tag["Key"] for tag in each.get("Tags", ())] for each in listed] == [left, ["a", "b"], ["a", "b"]]


@pytest.fixture
def fleet(aws):
    """Launches one instance, and returns the codes of the fleet's errors."""
    ec2 = aws.client("ec2")
    image = Image("x86_64")
    aws.ec2.images[image.id] = image
    subnets = {each["AvailabilityZone"]: each["SubnetId"] for each in ec2.describe_subnets()["Subnets"]}

    def launch(kind="m6i.large", zone="us-east-1a", market="on-demand", token=None, **data):
        token = {"ClientToken": token} if token else {}
        made = ec2.create_launch_template(
            LaunchTemplateName="own", LaunchTemplateData={"ImageId": image.id, **data}, **token
        )
        template = {"LaunchTemplateId": made["LaunchTemplate"]["LaunchTemplateId"], "Version": "1"}
        overrides = [{"InstanceType": kind, "SubnetId": subnets[zone]}]
        reply = ec2.create_fleet(
            Type="instant",
            TargetCapacitySpecification={"TotalTargetCapacity": 1, "DefaultTargetCapacityType": market},
            LaunchTemplateConfigs=[{"LaunchTemplateSpecification": template, "Overrides": overrides}],
            **token,
        )
        return [error["ErrorCode"] for error in reply["Errors"]]

    return launch


def test_zone_refuses_a_type_that_it_does_not_offer(fleet):
    assert (fleet(zone="us-east-1e"), fleet("m4.large", "us-east-1e")) == (["Unsupported"], [])


def test_new_account_has_the_free_plan_and_small_quotas(aws, fleet):
    aws.account.make_new()
    assert fleet() == ["InvalidParameterCombination"]
    assert [fleet("m7i-flex.large") for _ in range(3)] == [[], [], ["VcpuLimitExceeded"]]
    aws.account.plan = "PAID"
    assert (fleet(market="spot"), fleet("g4dn.xlarge", market="spot")) == ([], ["MaxSpotInstanceCountExceeded"])


def test_one_client_token_does_not_serve_two_calls(fleet):
    with pytest.raises(ClientError, match="IdempotentParameterMismatch"):
        fleet(token="shared")


def test_new_template_is_not_visible_at_once(aws, fleet):
    aws.ec2.template_lag_s = 600
    with pytest.raises(ClientError, match=r"InvalidLaunchTemplateId\.NotFound"):
        fleet()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"InstanceInitiatedShutdownBehavior": "halt"}, "InstanceInitiatedShutdownBehavior is invalid"),
        ({"TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Value": "v"}]}]}, "required property"),
    ],
    ids=["botocore", "cfn-lint"],
)
def test_template_data_is_held_to_awss_models(fleet, data, message):
    with pytest.raises(ClientError, match=message):
        fleet(**data)


def test_limit_in_botocores_model_holds(aws):
    with pytest.raises(ClientError, match="MaxResults is outside"):
        aws.client("ec2").describe_instance_types(MaxResults=101)


def test_instance_ends_at_once_without_its_disk_key_and_says_why(aws, fleet, monkeypatch):
    aws.account.disk_key_enabled = False
    assert fleet() == []
    for name, value in aws.environment("admin").items():
        monkeypatch.setenv(name, value)
    (instance,) = instances.with_tags(Account(), {})
    assert (instance.state, instance.end_cause) == ("terminated", EndCause.OTHER)
    assert instance.end_message.endswith("The KMS key provided is in an incorrect state")


@pytest.mark.parametrize(
    ("action", "resource", "key", "message"),
    [
        ("ec2:RunInstance", "*", "ec2:Region", "is not an action"),
        ("ec2:CreateFleet", "arn:aws:ec2:us-east-1::snapshot/*", "ec2:Region", "takes none of"),
        ("ec2:DescribeInstances", "arn:aws:ec2:us-east-1:123456789012:instance/*", "ec2:Region", "takes none of"),
        ("ec2:RunInstances", "arn:aws:ec2:us-east-1::snapshot/*", "ec2:Public", "has no key ec2:Public"),
    ],
)
def test_statement_that_could_never_match_is_refused(aws, action, resource, key, message):
    statement = {"Action": action, "Resource": resource, "Condition": {"StringEquals": {key: "x"}}}
    with pytest.raises(Refusal) as refused:
        aws.attach_policy("alice", {"Statement": [statement]})
    assert message in refused.value.message


@pytest.mark.parametrize(
    "template",
    [{"Description": "x" * 51_200}, {"Outputs": {f"Key{number}": {"Value": "x"} for number in range(201)}}],
    ids=["bytes", "outputs"],
)
def test_template_over_cloudformations_limits_is_refused(aws, template):
    with pytest.raises(ClientError, match="ValidationError"):
        aws.client("cloudformation").create_stack(StackName="s", TemplateBody=json.dumps({"Resources": {}, **template}))
