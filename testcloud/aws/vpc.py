"""The default VPC's routes, which moto leaves out."""

from typing import Any

# Every test cloud's hosts are in here.
CAMPUS = "10.0.0.0/8"


def connect_default_vpc(moto: Any) -> None:
    """To the internet, as AWS does; and to the campus over a VPN, as a site with a private pool would."""
    vpc = moto.default_vpc.id
    (table,) = moto.describe_route_tables(filters={"vpc-id": [vpc]})
    internet, vpn = moto.create_internet_gateway(), moto.create_vpn_gateway()
    moto.attach_internet_gateway(internet.id, vpc)
    moto.attach_vpn_gateway(vpn.id, vpc)
    moto.create_route(table.id, "0.0.0.0/0", gateway_id=internet.id)
    moto.create_route(table.id, CAMPUS, gateway_id=vpn.id)
