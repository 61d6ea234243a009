"""Subnets and their routes: what `setup` chooses, what `check` and `create` refuse, and the firewall advice."""

import pytest

from testcloud.aws.vpc import CAMPUS
from tests.pool.networks import connect, internet_gateway, new_subnet, new_vpc, vpn_gateway


@pytest.fixture
def ec2(cloud):
    for name, arch in zip(cloud.aws.parameters, ("x86_64", "arm64"), strict=True):
        cloud.aws.parameters[name] = cloud.register_image(None, arch=arch)
    return cloud.aws.client("ec2")


def assert_both_refuse(cloud, subject, words, options=""):
    checked, created = cloud.cli(f"check {options}"), cloud.cli(f"create a --count 1 --yes {options}")
    (failure,) = (line for line in checked.stdout.splitlines() if line.startswith("FAIL"))
    assert (failure.startswith(f"FAIL  {subject}:"), words in failure) == (True, True), failure
    assert (checked.returncode, words in created.stderr, cloud.aws.ec2.records) == (1, True, {}), created.stderr


def test_each_missing_piece_of_a_new_vpc_is_named(cloud, ec2, pool):
    subnet = new_subnet(ec2, vpc := new_vpc(ec2))
    assert "have no route out" in cloud.cli(f"setup --vpc {vpc}").stderr
    assert_both_refuse(cloud, "route out", "add a default route")
    connect(ec2, subnet, "0.0.0.0/0", GatewayId=internet_gateway(ec2, vpc))
    assert_both_refuse(cloud, "route out", "get no public address")
    ec2.modify_subnet_attribute(SubnetId=subnet, MapPublicIpOnLaunch={"Value": True})
    assert_both_refuse(cloud, "route to the pool", f"{pool.head.address} is a private address")

    pool.head.configure("CLOUD_ANNEX_COLLECTOR = 203.0.113.7")
    assert_both_refuse(cloud, "route to the pool", "set TCP_FORWARDING_HOST")
    campus = ec2.create_managed_prefix_list(
        PrefixListName="campus", Entries=[{"Cidr": CAMPUS}], MaxEntries=1, AddressFamily="IPv4"
    )
    connect(ec2, subnet, campus["PrefixList"]["PrefixListId"], GatewayId=vpn_gateway(ec2))
    collector, access_point = cloud.run_cli("check").splitlines()[-2:]
    assert "203.0.113.7 port 9618: the collector, from any public address of EC2 in us-east-1" in collector
    assert access_point.endswith("from 172.20.0.0/24")


def test_setup_takes_subnets_with_a_route_out_and_nat_costs_no_address(cloud, ec2, pool):
    vpc = new_vpc(ec2)
    behind_nat = new_subnet(ec2, vpc)
    roomier, _in_another_zone = (
        new_subnet(ec2, vpc, "172.20.16.0/20"),
        new_subnet(ec2, vpc, "172.20.1.0/24", "us-east-1b"),
    )
    address = ec2.allocate_address(Domain="vpc")
    nat = ec2.create_nat_gateway(SubnetId=roomier, AllocationId=address["AllocationId"])["NatGateway"]
    connect(ec2, behind_nat, "0.0.0.0/0", NatGatewayId=nat["NatGatewayId"])
    cloud.set_up_account(f"--vpc {vpc}")
    assert_both_refuse(cloud, "route to the pool", f"no route leads there from {behind_nat}:")

    connect(ec2, behind_nat, CAMPUS, GatewayId=vpn_gateway(ec2))
    pool.head.configure("CLOUD_ANNEX_COLLECTOR = 203.0.113.7")
    assert f"the collector, from {address['PublicIp']}" in cloud.run_cli("check")
    assert "at most $0.993," in cloud.run_cli("create a --count 10 --duration 56m --yes")


def test_closed_vpc_serves_an_image_that_has_the_hooks(cloud, ec2):
    subnet = new_subnet(ec2, vpc := new_vpc(ec2))
    connect(ec2, subnet, CAMPUS, GatewayId=vpn_gateway(ec2))
    cloud.set_up_account(f"--vpc {vpc}")
    image = f"--image {cloud.register_image(None)}"
    assert_both_refuse(cloud, "route out", "no route out to S3:", image)
    ec2.create_vpc_endpoint(VpcId=vpc, ServiceName="com.amazonaws.us-east-1.s3")
    assert_both_refuse(cloud, "route out", "Debian's mirrors")
    cloud.run_cli(f"create a --count 1 --yes {image}")


def test_vpc_that_merely_shares_the_campus_range_does_not_reach_the_pool(cloud, ec2, pool):
    block = f"{pool.head.address.rsplit('.', 2)[0]}.0.0/16"
    subnet = new_subnet(ec2, vpc := new_vpc(ec2, block), block, public_address=True)
    connect(ec2, subnet, "0.0.0.0/0", GatewayId=internet_gateway(ec2, vpc))
    cloud.set_up_account(f"--vpc {vpc}")
    assert_both_refuse(cloud, "route to the pool", "is a private address")
    ec2.create_network_interface(SubnetId=subnet, PrivateIpAddress=pool.head.address)
    assert f"the collector, from {block}" in cloud.run_cli("check")


def test_subnet_that_lost_its_route_or_lacks_the_type_is_left_out(cloud, ec2):
    by_zone = {each["AvailabilityZone"][-1]: each["SubnetId"] for each in ec2.describe_subnets()["Subnets"]}
    cloud.run_cli(f"setup --subnet {by_zone['a']},{by_zone['e']}")
    ec2.modify_subnet_attribute(SubnetId=by_zone["a"], MapPublicIpOnLaunch={"Value": False})
    assert_both_refuse(cloud, "instance type and image", "usable subnets offers m6i.large", "--instance-type m6i.large")
    assert f"{by_zone['a']} get no public address" in cloud.cli("create a --count 1 --yes").stderr
    assert [(record.type, record.zone) for record in cloud.aws.ec2.records.values()] == [("m4.large", "us-east-1e")]
