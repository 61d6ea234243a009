"""Everything that could stop a launch, asked of AWS and the pool at the same time. Creates nothing."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import cached_property
from itertools import chain
from typing import Any, Self, TypeVar

from ..annex import AnnexError, Tag
from ..aws import availability, catalog, disk_key, dry_run, fleet, instances, network, quotas, stack, sweeper_health
from ..aws.account import Account
from ..aws.availability import DEFAULT_TYPES, Availability
from ..aws.catalog import InstanceType
from ..aws.errors import AWS_ERRORS, explain
from ..aws.fleet import Shape
from ..aws.market import Market
from ..aws.network import Subnet
from ..aws.quotas import Quota
from ..aws.stack import Stack
from ..condor import CondorError
from ..pool.site import Site
from . import reach
from .request import Request

_T = TypeVar("_T")
_SETTLE_S = 5


class Preflight:
    """Each question is a future, answered in a thread of its own. It fails with the error of any that it needs."""

    def __init__(
        self, account: Account, user: str, request: Request, site: Site | None, market: Market | None = None
    ) -> None:
        """Without `site` the launch is of a pool's head, which joins no pool. An autoscaler brings its `market`."""
        self._account, self._user, self._request, self._site, self._market = account, user, request, site, market
        self.warnings: list[str] = []
        self._started: list[Future[Any]] = []
        self.stack = self._start(lambda: stack.load_current(account, user))
        self.account_plan = self._start(lambda: availability.account_plan(account))
        self._open_subnets = self._start(self._find_routes_out)
        self.subnets = self._start(self._find_routes_to_the_pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Calls still under way get a moment to end: Python's exit can crash a thread that is inside a C library."""
        if failure is not KeyboardInterrupt:
            wait(self._started, _SETTLE_S)

    def steps(self) -> dict[str, Future[Any]]:
        """Start them all. They are by subject, each after those that it needs."""
        steps: dict[str, Future[Any]] = {
            f"stack in {self._account.region}": self.stack,
            "sweeper": self._start(self._check_sweeper),
            "route out": self._open_subnets,
            "route to the pool": self.subnets,
            "instance type and image": self.shapes,
            "disk encryption": self._start(lambda: disk_key.require_usable(self._account)),
            "right to launch": self._start(self._check_rights),
        }
        # An autoscaler at its quota still has running nodes to look after.
        return steps if self._market else steps | {"quota": self.quotas}

    def require_all(self) -> None:
        for step in self.steps().values():
            step.result()

    @cached_property
    def shapes(self) -> Future[list[Shape]]:
        return self._start(self._find_shapes)

    @cached_property
    def quotas(self) -> Future[list[Quota]]:
        shapes = self.shapes
        return self._start(lambda: self._check_quotas(shapes))

    def availability(self, names: Sequence[str] = ()) -> Availability:
        """Of the types named, or of all, in the subnets that a launch would use."""
        offered = availability.offerings(self._account, names)
        free_plan = self.account_plan.result().free
        if free_plan is None:
            free_plan = self.stack.result().layout.free_plan
        zones = {subnet.zone for subnet in self.subnets.result()}
        return Availability(self._account.region, offered, free_plan).within(zones)

    def _start(self, work: Callable[[], _T]) -> Future[_T]:
        """Unlike an executor's, this thread does not hold a command up after its first failure, or after Ctrl-C."""
        future: Future[_T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        self._started.append(future)
        threading.Thread(target=run, daemon=True).start()
        return future

    def _check_sweeper(self) -> None:
        self.stack.result()
        require_sweeper(self._account)

    def _find_routes_out(self) -> list[Subnet]:
        subnets = network.by_id(self._account, self.stack.result().layout.subnets)
        return self._keep(reach.with_route_out(self._account, subnets, own_image=bool(self._request.image)))

    def _find_routes_to_the_pool(self) -> list[Subnet]:
        if self._site is None:  # SSH needs a public address, where there is one to be had.
            subnets = self._open_subnets.result()
            return [subnet for subnet in subnets if subnet.gives_public_address] or subnets
        collectors = reach.collectors(self._site)
        try:
            access_points = reach.access_points()
        except CondorError:  # Nodes can be launched while the collector restarts.
            access_points = []
        subnets = self._keep(reach.reaching(self._account, self._open_subnets.result(), collectors))
        return self._keep(reach.reaching(self._account, subnets, access_points)) if access_points else subnets

    def _keep(self, choice: reach.Choice) -> list[Subnet]:
        self.warnings += choice.require_any().left_out
        return choice.subnets

    def _find_shapes(self) -> list[Shape]:
        account, request = self._account, self._request
        if request.key_name:
            account.client("ec2").describe_key_pairs(KeyNames=[request.key_name])
        if self._market:
            return [self._market.shape(name, request.disk_gib) for name in request.types]
        available = self.availability(request.types or list(chain(*DEFAULT_TYPES.values())))
        market = Market.load(account, self._choose_types(available), request.image, request.spot, available)
        shapes = [market.shape(name, request.disk_gib) for name in market.types]
        if unpriced := [shape.type.name for shape in shapes if shape.highest_price is None]:
            self.warnings.append(f"the cost is unknown, because {market.prices.why_unknown(unpriced[0])}")
        return shapes

    def _choose_types(self, available: Availability) -> list[InstanceType]:
        account, request = self._account, self._request
        if not request.types:
            arch = catalog.image(account, request.image).arch if request.image else "x86_64"
            return [available.default_type(account, arch, request.spot)]
        named = catalog.instance_types(account, request.types)
        types = available.require_any(named, request.spot)
        self.warnings += [available.obstacle(kind, request.spot) for kind in named if kind not in types]
        return types

    def _check_quotas(self, shapes: Future[list[Shape]]) -> list[Quota]:
        account, request = self._account, self._request
        running = instances.running(account)
        types = [shape.type for shape in shapes.result()]
        try:
            found = quotas.covering(account, types, request.spot, running)
        except AWS_ERRORS as error:  # That does not stop a launch, and EC2 applies the quota either way.
            self.warnings.append(f"the quota is unknown, because {explain(error)}")
            return []
        if found and (room := sum(quota.room(request.by_cpus) for quota in found)) < request.amount:
            raise AnnexError(
                f"your EC2 quota has room for {room:,} of the {request.amount:,} "
                f"{'CPU' if request.by_cpus else 'instance'}(s), as {' and '.join(map(str, found))}: "
                "launch fewer, or run `aws service-quotas request-service-quota-increase --service-code ec2 "
                f"--quota-code {found[0].code} --desired-value VCPUS --region {account.region}`"
            )
        return found

    def _check_rights(self) -> None:
        region, request = self.stack.result(), self._request
        tags: dict[str, str] = {**request.tags, Tag.LAUNCHED_BY: self._user}
        tags |= dict.fromkeys(("Name", Tag.POOL, Tag.LEASE_EXPIRES), "dry-run")
        role = region.names.role("node" if self._site else "head", self._user)
        order = fleet.Order(
            launch_id="dry-run",
            shapes=self.shapes.result(),
            subnets=self.subnets.result(),
            amount=request.amount,
            by_cpus=request.by_cpus,
            spot=request.spot,
            role=role,
            tags=tags,
            user_data=b"",
            key_name=request.key_name,
            settings={} if self._site else head_settings(region, self._user),
        )
        dry_run.require_rights(self._account, region, order)


def head_settings(region: Stack, user: str) -> Mapping[str, Any]:
    """How a pool's head differs from a node."""
    if (group := region.head_group(user)) is None:
        raise AnnexError("nothing could reach the head: run `condor_cloud setup --ssh-from YOUR_ADDRESS` first")
    return {"InstanceInitiatedShutdownBehavior": "stop", "SecurityGroupIds": [group]}


def require_sweeper(account: Account) -> None:
    if problem := sweeper_health.problem(account):
        raise AnnexError(f"nothing is launched without the sweeper, and {problem}")
