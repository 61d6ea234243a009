"""What nodes have to connect to."""

from ..annex import Knob
from ..clouds.preflight import Endpoint, PoolEndpoints
from ..condor import CondorError
from ..pool import schedds
from ..pool.site import Site, resolve, split_address


def for_launch(site: Site) -> PoolEndpoints:
    found = collectors(site)
    try:
        return PoolEndpoints(found, access_points())
    except CondorError:  # Nodes can be launched while the collector restarts.
        return PoolEndpoints(found, [])


def collectors(site: Site) -> list[Endpoint]:
    site.require_reachable_collector()
    return [_endpoint("the collector", address, Knob.COLLECTOR) for address in site.collectors]


def access_points() -> list[Endpoint]:
    return [_endpoint(f"the access point {each.name}", each.address, "TCP_FORWARDING_HOST") for each in schedds.find()]


def _endpoint(what: str, address: str, knob: str) -> Endpoint:
    if "CCBID=" in address:
        return Endpoint(what, "", 0, (), knob)
    host, port = split_address(address)
    return Endpoint(what, host, port, tuple({each for each in resolve(host) if not each.is_loopback}), knob)
