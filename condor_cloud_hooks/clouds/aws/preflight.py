"""What could stop a launch on AWS."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

from ...annex import AnnexError, Finding, Tag
from ..market import InstanceType, Market, Offer
from ..order import Order
from ..preflight import Endpoint, FindPool, Preflight
from ..request import Request
from . import (
    availability,
    bucket,
    catalog,
    disk_key,
    dry_run,
    instances,
    network,
    offers,
    quotas,
    reach,
    stack,
    sweeper_health,
)
from .account import Account
from .availability import DEFAULT_TYPES, Availability
from .errors import AWS_ERRORS, explain, translated
from .network import Subnet
from .permissions import user_prefix
from .placement import StackPlacement
from .prices import PUBLIC_ADDRESS_PER_HOUR
from .quotas import Quota
from .stack import Stack

_T = TypeVar("_T")


class AwsPreflight(Preflight):
    def __init__(
        self, account: Account, user: str, request: Request, find_pool: FindPool | None, market: Market | None = None
    ) -> None:
        super().__init__()
        self._account, self._user, self._request = account, user, request
        self._find_pool, self._market = find_pool, market
        self._stack = self._start(self._load_stack)
        self._account_plan = self._start(lambda: availability.account_plan(account))
        self._open_subnets = self._start(self._find_routes_out)
        self._subnets = self._start(self._find_routes_to_the_pool)

    def steps(self) -> dict[str, Future[Any]]:
        steps: dict[str, Future[Any]] = {
            f"stack in {self._account.region}": self._stack,
            "sweeper": self._start(self._check_sweeper),
            "route out": self._open_subnets,
            "route to the pool": self._subnets,
            "instance type and image": self._offers,
            "disk encryption": self._start(lambda: disk_key.require_usable(self._account)),
            "right to launch": self._start(self._check_rights),
        }
        if self._market is None:  # An autoscaler at its quota still has running nodes to look after.
            steps["quota"] = self._quotas
        return steps

    def offers(self) -> list[Offer]:
        return self._offers.result()

    def placement(self) -> StackPlacement:
        make = StackPlacement.for_nodes if self._find_pool else StackPlacement.for_pool_host
        return make(self._stack.result(), self._subnets.result(), self._user)

    def account_findings(self) -> Iterator[Finding]:
        steps = self.steps()
        credentials = _finding("AWS credentials", lambda: self._account.identity)
        yield credentials
        if not credentials.problem:
            for subject, step in steps.items():
                yield _finding(subject, step.result)
            yield _finding("bucket", self._try_bucket)

    def route_findings(self, endpoints: Sequence[Endpoint]) -> Iterator[Finding]:
        if self._subnets.exception() is None:
            for endpoint in endpoints:
                yield _finding(f"address of {endpoint.what}", partial(self._require_route, endpoint))

    @translated()
    def sources(self, endpoint: Endpoint) -> list[str]:
        return reach.sources(self._account, self._subnets.result(), endpoint)

    def account_warnings(self) -> list[str]:
        problem = self._account_plan.result().problem
        return [problem] if problem else []

    def quotas(self) -> list[str]:
        return [str(quota) for quota in self._quotas.result()]

    def availability(self, names: Sequence[str] = ()) -> Availability:
        """Find where the types named, or all types, can be launched, among the subnets that a launch would use."""
        offered = availability.offerings(self._account, names)
        free_plan = self._account_plan.result().free
        if free_plan is None:
            free_plan = self._stack.result().layout.free_plan
        zones = {subnet.zone for subnet in self._subnets.result()}
        return Availability(self._account.region, offered, free_plan).within(zones)

    def address_price(self) -> float:
        has_address = any(subnet.gives_public_address for subnet in self._subnets.result())
        return PUBLIC_ADDRESS_PER_HOUR if has_address else 0

    @cached_property
    def _offers(self) -> Future[list[Offer]]:
        return self._start(self._find_offers)

    @cached_property
    def _quotas(self) -> Future[list[Quota]]:
        return self._start(partial(self._check_quotas, self._offers))

    def _start(self, work: Callable[[], _T]) -> Future[_T]:
        return super()._start(translated()(work))

    def _load_stack(self) -> Stack:
        found = stack.load_current(self._account, self._user)
        if self._find_pool is None:
            if found.pool_host_group(self._user) is None:
                raise AnnexError(
                    "nothing could reach the pool host: run `condor_cloud setup --ssh-from YOUR_ADDRESS` first"
                )
            if not self._request.key_name:
                raise AnnexError("the pool host is reached by SSH: name an EC2 key pair with --key-name")
        return found

    def _check_sweeper(self) -> None:
        self._stack.result()
        sweeper_health.require(self._account)

    def _find_routes_out(self) -> list[Subnet]:
        subnets = network.by_id(self._account, self._stack.result().layout.subnets)
        return self._keep(reach.with_route_out(self._account, subnets, own_image=bool(self._request.image)))

    def _find_routes_to_the_pool(self) -> list[Subnet]:
        if self._find_pool is None:  # SSH needs a public address, where there is one to be had.
            subnets = self._open_subnets.result()
            return [subnet for subnet in subnets if subnet.gives_public_address] or subnets
        collectors, access_points = self._find_pool()
        subnets = self._keep(reach.reaching(self._account, self._open_subnets.result(), collectors))
        return self._keep(reach.reaching(self._account, subnets, access_points)) if access_points else subnets

    def _keep(self, choice: reach.Choice) -> list[Subnet]:
        self.warnings += choice.require_any().left_out
        return choice.subnets

    def _require_route(self, endpoint: Endpoint) -> None:
        reach.reaching(self._account, self._subnets.result(), [endpoint]).require_any()

    def _find_offers(self) -> list[Offer]:
        account, request = self._account, self._request
        if request.key_name:
            account.client("ec2").describe_key_pairs(KeyNames=[request.key_name])
        if self._market:
            return [self._market.offer(name, request.disk_gib) for name in request.types]
        available = self.availability(request.types or list(chain(*DEFAULT_TYPES.values())))
        market = offers.market(account, self._choose_types(available), request, available, self.address_price())
        found = [market.offer(name, request.disk_gib) for name in market.types]
        if unpriced := [offer.type.name for offer in found if offer.highest_price is None]:
            self.warnings.append(f"the cost is unknown, because {market.prices.why_unknown(unpriced[0])}")
        return found

    def _choose_types(self, available: Availability) -> list[InstanceType]:
        account, request = self._account, self._request
        if not request.types:
            arch = catalog.image(account, request.image).arch if request.image else "x86_64"
            return [available.default_type(account, arch, request.spot)]
        named = catalog.instance_types(account, request.types)
        types = available.require_any(named, request.spot)
        self.warnings += [available.obstacle(kind, request.spot) for kind in named if kind not in types]
        return types

    def _check_quotas(self, on_offer: Future[list[Offer]]) -> list[Quota]:
        account, request = self._account, self._request
        running = instances.running(account)
        types = [offer.type for offer in on_offer.result()]
        try:
            found = quotas.covering(account, types, request.spot, running)
        except AWS_ERRORS as error:  # That does not stop a launch, and EC2 applies the quota either way.
            self.warnings.append(f"the quota is unknown, because {explain(error)}")
            return []
        room = sum(quota.room(request.by_cpus) for quota in found)
        if found and room < request.amount:
            raise AnnexError(
                f"your EC2 quota has room for {room:,} of the {request.amount:,} "
                f"{'CPU' if request.by_cpus else 'instance'}(s), as {' and '.join(map(str, found))}: "
                "launch fewer, or run `aws service-quotas request-service-quota-increase --service-code ec2 "
                f"--quota-code {found[0].code} --desired-value VCPUS --region {account.region}`"
            )
        return found

    def _check_rights(self) -> None:
        self._stack.result()  # Its failure is the cause of any other.
        request = self._request
        tags: dict[str, str] = {**request.tags, Tag.LAUNCHED_BY: self._user}
        tags |= dict.fromkeys(("Name", Tag.POOL, Tag.LEASE_EXPIRES), "dry-run")
        order = Order(
            launch_id="dry-run",
            offers=self.offers(),
            placement=self.placement(),
            amount=request.amount,
            by_cpus=request.by_cpus,
            spot=request.spot,
            tags=tags,
            user_data=b"",
            key_name=request.key_name,
        )
        dry_run.require_rights(self._account, order)

    def _try_bucket(self) -> None:
        name, key = self._stack.result().bucket, f"{user_prefix(self._user)}check"
        bucket.put(self._account, name, key, b"")
        bucket.delete(self._account, name, [key])


def _finding(subject: str, check: Callable[[], object]) -> Finding:
    return Finding.of(subject, translated()(check))
