"""Which subnets let nodes reach the internet and the pool."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...annex import AnnexError
from ..preflight import Endpoint
from . import network
from .account import Account
from .network import Route, Subnet, Via

_AWS_RANGES = "https://ip-ranges.amazonaws.com/ip-ranges.json"


@dataclass(frozen=True)
class Choice:
    """The subnets that serve a purpose, and why the others do not."""

    subnets: list[Subnet]
    left_out: list[str]

    def require_any(self) -> "Choice":
        if not self.subnets:
            raise AnnexError("; ".join(self.left_out))
        return self


def with_route_out(account: Account, subnets: Sequence[Subnet], own_image: bool) -> Choice:
    """The default image needs Debian's mirrors. An image that has the hooks needs only S3."""
    closed = [subnet for subnet in subnets if not subnet.route_out]
    if closed and own_image and network.has_s3_endpoint(account, closed[0].vpc):
        closed = []
    needed = "S3" if own_image else "S3 and Debian's mirrors"
    problems = []
    if names := _names([subnet for subnet in closed if subnet.lacks_only_an_address]):
        problems.append(
            f"instances in {names} get no public address, so they have no route out to {needed}: "
            "run `aws ec2 modify-subnet-attribute --map-public-ip-on-launch --subnet-id SUBNET`"
        )
    if names := _names([subnet for subnet in closed if not subnet.lacks_only_an_address]):
        problems.append(
            f"instances in {names} have no route out to {needed}: add a default route through an internet or "
            "NAT gateway, or choose other subnets with `condor_cloud setup --subnet`"
        )
    full = [subnet for subnet in subnets if not subnet.free_addresses]
    if full:
        problems.append(f"no address is free in {_names(full)}: choose others with `condor_cloud setup --subnet`")
    return Choice([subnet for subnet in subnets if subnet not in closed + full], problems)


def reaching(account: Account, subnets: Sequence[Subnet], endpoints: Sequence[Endpoint]) -> Choice:
    """The subnets from which one of the endpoints, at least, can be reached."""
    good: set[Subnet] = set()
    problems = []
    for endpoint in endpoints:
        routes = _routes(account, subnets, endpoint)
        good.update(routes)
        if cut_off := [subnet for subnet in subnets if subnet not in routes]:
            problems.append(_why_unreachable(endpoint, cut_off))
    return Choice([subnet for subnet in subnets if subnet in good], problems)


def sources(account: Account, subnets: Sequence[Subnet], endpoint: Endpoint) -> list[str]:
    """Where the endpoint's firewall sees the nodes' connections come from."""
    found = []
    for subnet, route in _routes(account, subnets, endpoint).items():
        if route.via is Via.INTERNET_GATEWAY:
            found.append(f"any public address of EC2 in {account.region} (the service EC2 in {_AWS_RANGES})")
        elif route.via is Via.NAT_GATEWAY:
            found += network.nat_addresses(account, route.target)
        elif route.via is Via.VPC or any(map(network.is_private, endpoint.addresses)) or route.destination.prefixlen:
            found.append(subnet.block)
        else:
            found.append(f"the public address of the network behind {route.target}")
    return list(dict.fromkeys(found))


def _routes(account: Account, subnets: Sequence[Subnet], endpoint: Endpoint) -> dict[Subnet, Route]:
    found: dict[Subnet, Route] = {}
    for address in sorted(endpoint.addresses, key=lambda address: -address.version):
        routes = {subnet: route for subnet in subnets if (route := subnet.route_to(address))}
        local = [subnet for subnet, route in routes.items() if route.via is Via.VPC]
        # Only a VPC's owner is shown every address in it.
        if local and local[0].owner == account.identity[1] and not network.holds(account, local[0].vpc, address):
            continue
        found |= routes
    return found


def _why_unreachable(endpoint: Endpoint, subnets: Sequence[Subnet]) -> str:
    if not endpoint.host:
        return (
            f"{endpoint.what} is behind CCB, as nodes are, so they cannot reach it: "
            "give it an inbound port and unset CCB_ADDRESS"
        )
    if not endpoint.addresses:
        return f"{endpoint.host} is not an address that nodes can reach: set {endpoint.knob} to one that is"
    addresses = ", ".join(sorted(map(str, endpoint.addresses)))
    if all(map(network.is_private, endpoint.addresses)):
        return (
            f"nodes cannot reach {endpoint.what}: {addresses} is a private address, and no route leads there from "
            f"{_names(subnets)}: set {endpoint.knob} to its public address, or add a route over a VPN or peering"
        )
    return (
        f"nodes cannot reach {endpoint.what}: no route leads to {addresses} from {_names(subnets)}: "
        "add one, or choose other subnets with `condor_cloud setup --subnet`"
    )


def _names(subnets: Sequence[Subnet]) -> str:
    return ", ".join(subnet.id for subnet in subnets)
