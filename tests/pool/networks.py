"""Builds VPCs in the simulated account, as its administrator would."""


def new_vpc(ec2, block="172.20.0.0/16"):
    return ec2.create_vpc(CidrBlock=block)["Vpc"]["VpcId"]


def new_subnet(ec2, vpc, block="172.20.0.0/24", zone="us-east-1a", public_address=False):
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock=block, AvailabilityZone=zone)["Subnet"]["SubnetId"]
    ec2.modify_subnet_attribute(SubnetId=subnet, MapPublicIpOnLaunch={"Value": public_address})
    return subnet


def internet_gateway(ec2, vpc):
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    return gateway


def vpn_gateway(ec2):
    return ec2.create_vpn_gateway(Type="ipsec.1")["VpnGateway"]["VpnGatewayId"]


def connect(ec2, subnet, destination, **target):
    """Add a route, to a block or a prefix list, to a table of the subnet's own."""
    tables = ec2.describe_route_tables(Filters=[{"Name": "association.subnet-id", "Values": [subnet]}])["RouteTables"]
    if not tables:
        vpc = ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0]["VpcId"]
        tables = [ec2.create_route_table(VpcId=vpc)["RouteTable"]]
        ec2.associate_route_table(RouteTableId=tables[0]["RouteTableId"], SubnetId=subnet)
    key = "DestinationPrefixListId" if destination.startswith("pl-") else "DestinationCidrBlock"
    ec2.create_route(RouteTableId=tables[0]["RouteTableId"], **{key: destination}, **target)
