"""Subnets, and where their route tables let an instance connect to."""

import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any

from .account import Account

Address = IPv4Address | IPv6Address
# Stands for any host on the internet. It is only ever looked up in route tables.
_ELSEWHERE = IPv4Address("198.51.100.1")
_NOT_ON_THE_INTERNET = [
    ipaddress.ip_network(block)
    for block in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16", "fc00::/6")
]
# The members of a route that may name its target.
_TARGETS = (
    "GatewayId",
    "NatGatewayId",
    "TransitGatewayId",
    "VpcPeeringConnectionId",
    "EgressOnlyInternetGatewayId",
    "NetworkInterfaceId",
    "LocalGatewayId",
    "CoreNetworkArn",
    "CarrierGatewayId",
)


class Via(Enum):
    VPC = auto()
    INTERNET_GATEWAY = auto()
    NAT_GATEWAY = auto()
    # An instance or a firewall, which may do anything with the packets.
    APPLIANCE = auto()
    # A VPN, Direct Connect, a transit gateway or a peering.
    PRIVATE_LINK = auto()
    # Its target was deleted.
    NOWHERE = auto()


_VIA_BY_PREFIX = {
    "local": Via.VPC,
    "igw": Via.INTERNET_GATEWAY,
    "eigw": Via.INTERNET_GATEWAY,
    "nat": Via.NAT_GATEWAY,
    "eni": Via.APPLIANCE,
    "vpce": Via.APPLIANCE,
}


@dataclass(frozen=True)
class Route:
    destination: IPv4Network | IPv6Network
    via: Via
    target: str


@dataclass(frozen=True)
class Subnet:
    id: str
    vpc: str
    owner: str
    zone: str
    block: str
    free_addresses: int
    gives_public_address: bool
    gives_ipv6_address: bool
    routes: tuple[Route, ...]

    def route_to(self, address: Address) -> Route | None:
        """The route that takes an instance's connection there, if it can arrive."""
        matching = [route for route in self.routes if address in route.destination]
        if not matching or (address.version == 6 and not self.gives_ipv6_address):
            return None
        route = max(matching, key=lambda route: route.destination.prefixlen)
        if route.via is Via.NOWHERE:
            return None
        if route.via is Via.INTERNET_GATEWAY:
            has_address = self.gives_public_address or address.version == 6
            return route if has_address and not is_private(address) else None
        # A default route through address translation leads to the internet, where no private address is.
        to_the_internet = route.via in (Via.NAT_GATEWAY, Via.APPLIANCE) and route.destination.prefixlen == 0
        return None if to_the_internet and is_private(address) else route

    @property
    def route_out(self) -> Route | None:
        return self.route_to(_ELSEWHERE)

    @property
    def lacks_only_an_address(self) -> bool:
        has_gateway = any(
            route.via is Via.INTERNET_GATEWAY and _ELSEWHERE in route.destination for route in self.routes
        )
        return has_gateway and not self.gives_public_address


def is_private(address: Address) -> bool:
    return any(address in block for block in _NOT_ON_THE_INTERNET)


def by_id(account: Account, ids: Sequence[str]) -> list[Subnet]:
    return _load(account, SubnetIds=list(ids))


def of_vpc(account: Account, vpc: str | None) -> list[Subnet]:
    """The VPC's subnets, or the default subnets if none is named."""
    return _load(account, Filters=[_filter("vpc-id", vpc) if vpc else _filter("default-for-az", "true")])


def nat_addresses(account: Account, gateway: str) -> list[str]:
    """The addresses that connections through a NAT gateway come from."""
    (found,) = account.each("ec2", "describe_nat_gateways", "NatGateways", NatGatewayIds=[gateway])
    return [each.get("PublicIp") or each["PrivateIp"] for each in found["NatGatewayAddresses"]]


def has_s3_endpoint(account: Account, vpc: str) -> bool:
    found = account.each("ec2", "describe_vpc_endpoints", "VpcEndpoints", Filters=[_filter("vpc-id", vpc)])
    return any(each["ServiceName"].endswith(".s3") and each["State"].lower() == "available" for each in found)


def holds(account: Account, vpc: str, address: Address) -> bool:
    """Whether something in the VPC has that address. A campus may use the same range for its own machines."""
    key = "addresses.private-ip-address" if address.version == 4 else "ipv6-addresses.ipv6-address"
    filters = [_filter("vpc-id", vpc), _filter(key, str(address))]
    return bool(account.each("ec2", "describe_network_interfaces", "NetworkInterfaces", Filters=filters))


def _load(account: Account, **wanted: Any) -> list[Subnet]:
    subnets = account.each("ec2", "describe_subnets", "Subnets", **wanted)
    if not subnets:
        return []
    in_vpcs = _filter("vpc-id", *{subnet["VpcId"] for subnet in subnets})
    # By subnet; a VPC's main table, which serves the rest, is under the VPC's id.
    routes: dict[str, tuple[Route, ...]] = {}
    for table in account.each("ec2", "describe_route_tables", "RouteTables", Filters=[in_vpcs]):
        served = [table["VpcId"] if each.get("Main") else each.get("SubnetId", "") for each in table["Associations"]]
        routes |= dict.fromkeys(served, tuple(_routes(account, table)))
    return [
        Subnet(
            id=each["SubnetId"],
            vpc=each["VpcId"],
            owner=each.get("OwnerId", ""),
            zone=each["AvailabilityZone"],
            block=each.get("CidrBlock", ""),
            free_addresses=each["AvailableIpAddressCount"],
            gives_public_address=each.get("MapPublicIpOnLaunch", False),
            gives_ipv6_address=each.get("AssignIpv6AddressOnCreation", False),
            routes=routes.get(each["SubnetId"], routes.get(each["VpcId"], ())),
        )
        for each in subnets
    ]


def _routes(account: Account, table: dict[str, Any]) -> Iterator[Route]:
    for route in table["Routes"]:
        target = next((route[member] for member in _TARGETS if route.get(member)), "")
        via = _VIA_BY_PREFIX.get(target.partition("-")[0], Via.PRIVATE_LINK)
        if block := route.get("DestinationCidrBlock") or route.get("DestinationIpv6CidrBlock"):
            blocks = [block]
        elif target.startswith("vpce-"):  # To one of AWS's own services.
            blocks = []
        else:
            listed = {"PrefixListId": route["DestinationPrefixListId"]}
            blocks = [
                each["Cidr"] for each in account.each("ec2", "get_managed_prefix_list_entries", "Entries", **listed)
            ]
        for block in blocks:
            yield Route(ipaddress.ip_network(block), Via.NOWHERE if route.get("State") == "blackhole" else via, target)


def _filter(name: str, *values: str) -> dict[str, object]:
    return {"Name": name, "Values": list(values)}
