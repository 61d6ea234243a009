"""What the printed policy, and the role of a pool host, let their holder launch."""

import json

import pytest
from botocore.exceptions import ClientError

from testcloud.aws.front import ROLE_KEY_PREFIX
from testcloud.aws.records import new_id, tag_list
from testcloud.aws.wire import Refusal
from testcloud.cloud import Cloud
from tests.pool.networks import new_subnet, new_vpc

pytestmark = pytest.mark.xdist_group("launcher-policy")
HEAD = f"{ROLE_KEY_PREFIX}annex-head-us-east-1-alice"
TAGS = tag_list({"htcondor:LaunchedBy": "alice", "htcondor:Pool": "p", "htcondor:LeaseExpires": "2100-01-01"})
by_either_holder = pytest.mark.parametrize("key", ["alice", HEAD], ids=["user", "head"])
by_either_call = pytest.mark.parametrize("call", ["RunInstances", "CreateFleet", "CreateFleet override"])


@pytest.fixture(scope="module")
def cloud():
    with Cloud(config="CLOUD_ANNEX_LAUNCHERS = alice") as started:
        started.set_up_account("--ssh-from 203.0.113.7")
        yield started


def outputs(cloud):
    (stack,) = cloud.aws.client("cloudformation").describe_stacks(StackName="condor-cloud")["Stacks"]
    return {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}


def launch(cloud, key, call, **changes):
    """Launch without the product, as a user's own script would."""
    ec2, stack = cloud.aws.client("ec2", key), outputs(cloud)
    data = {
        "ImageId": cloud.register_image(None),
        "SecurityGroupIds": [stack["NodeGroup"]],
        "TagSpecifications": [{"ResourceType": "instance", "Tags": TAGS}],
    }
    place = {"InstanceType": "m4.large", "SubnetId": changes.pop("SubnetId", stack["Subnets"].split(",")[0])}
    if call == "RunInstances":
        return len(ec2.run_instances(**data | changes | place, MinCount=1, MaxCount=1)["Instances"])
    if call.endswith("override"):
        place |= {name: changes.pop(name) for name in ("ImageId", "BlockDeviceMappings") if name in changes}
    template = ec2.create_launch_template(
        LaunchTemplateName="own",
        LaunchTemplateData=data | changes,
        TagSpecifications=[{"ResourceType": "launch-template", "Tags": TAGS}],
    )["LaunchTemplate"]
    specification = {"LaunchTemplateId": template["LaunchTemplateId"], "Version": "1"}
    fleet = ec2.create_fleet(
        Type="instant",
        TargetCapacitySpecification={"TotalTargetCapacity": 1, "DefaultTargetCapacityType": "on-demand"},
        LaunchTemplateConfigs=[{"LaunchTemplateSpecification": specification, "Overrides": [place]}],
    )
    return len(fleet["Instances"])


@by_either_holder
@by_either_call
def test_only_public_images_in_the_stacks_subnets_and_groups(cloud, key, call):
    assert launch(cloud, key, call) == 1
    admin = cloud.aws.client("ec2")
    bobs_head = json.dumps(cloud.aws.policies["bob"])
    (group,) = (id for name, id in outputs(cloud).items() if name.startswith("HeadGroup") and id in bobs_head)
    forbidden = {
        "image/": {"ImageId": cloud.register_image(None, private=True)},
        "snapshot/": {"BlockDeviceMappings": [{"DeviceName": "/dev/sdf", "Ebs": {"SnapshotId": new_id("snap")}}]},
        "subnet/": {"SubnetId": new_subnet(admin, new_vpc(admin))},
        f"security-group/{group}": {"SecurityGroupIds": [group]},
        "security-group/sg-default": {"SecurityGroupIds": []},
        "network-interface/": {"NetworkInterfaces": [{"DeviceIndex": 0, "NetworkInterfaceId": new_id("eni")}]},
    }
    for resource, changes in forbidden.items():
        with pytest.raises(ClientError, match=f"UnauthorizedOperation.*{resource}"):
            launch(cloud, key, call, **changes)


def test_private_image_is_admitted_once_setup_is_told_and_until_it_forgets(cloud):
    image = cloud.register_image(None, private=True)
    create = f"create a --count 1 --image {image} --yes"
    assert f"`condor_cloud setup --image {image}`" in cloud.cli(create, "alice").stderr
    assert "FAIL  right to launch" in cloud.cli(f"check --image {image}", "alice").stdout

    told = cloud.pool.head.run(f"{cloud.keys_of('admin')} condor_cloud setup --image {image}")
    assert "The policy has changed for alice, bob, root" in told
    assert "attach the current policy" in cloud.cli(create, "alice").stderr
    cloud.set_up_account()
    cloud.run_cli(create, "alice")
    assert launch(cloud, HEAD, "CreateFleet", ImageId=image) == 1

    cloud.set_up_account(f"--forget-image {image}")
    for key in ("alice", HEAD):
        with pytest.raises(ClientError, match="UnauthorizedOperation"):
            launch(cloud, key, "RunInstances", ImageId=image)


def test_bad_image_options_change_nothing(cloud):
    too_many = ",".join(cloud.register_image(None, private=True) for _ in range(30))
    before = outputs(cloud)
    for options, message in {
        "--image debian": "is not an image",
        "--image ami-00000000000000000": "no such image",
        "--forget-image ami-00000000000000000": "was never told of",
        "--image ami-00000000000000000 --print-policy": "changes nothing",
        f"--image {too_many}": "no room for so many images",
    }.items():
        assert message in cloud.pool.head.attempt(f"{cloud.keys_of('admin')} condor_cloud setup {options}").stderr
    assert outputs(cloud) == before


def test_printed_policy_says_that_it_has_to_be_a_managed_one(cloud):
    done = cloud.cli("setup --print-policy", "alice")
    assert "managed policy" in done.stderr
    with pytest.raises(Refusal):
        cloud.aws.attach_policy("alice", json.loads(done.stdout), "user")
