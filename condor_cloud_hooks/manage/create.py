"""Creating an annex, or adding to one: first a plan that has checked all it can, then the launch."""

import contextlib
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .. import annex, bundle
from ..annex import NEVER, AnnexError, Tag, format_duration, format_time
from ..aws import fleet, own_wheel, prices, stack, storage, user_data
from ..aws.account import Account
from ..aws.errors import AWS_ERRORS, explain_code
from ..aws.fleet import Shape
from ..aws.market import Market
from ..aws.network import Subnet
from ..pool import tokens
from ..pool.site import Site, login
from .ledger import Lease, Ledger
from .preflight import Preflight
from .request import Request as Request

SHORTEST_LEASE_S = 10
MAX_TYPES = 20


@dataclass(frozen=True)
class Plan:
    request: Request
    stack: stack.Stack
    shapes: Sequence[Shape]
    build: user_data.Build
    user_data: bytes
    subnets: Sequence[Subnet] = ()
    # What does not stop the launch, but narrows it or could not be checked.
    warnings: Sequence[str] = ()

    @property
    def highest_hourly_cost(self) -> float | None:
        costs = [shape.highest_price for shape in self.shapes if shape.highest_price is not None]
        if len(costs) < len(self.shapes):
            return None
        if not self.request.by_cpus:
            return self.request.amount * max(costs)
        cpus = [shape.type.cpus for shape in self.shapes]
        # The last instance may overshoot, in steps of the sizes' common divisor.
        step = math.gcd(*cpus)
        most_cpus = (self.request.amount - 1) // step * step + max(cpus)
        return most_cpus * max(cost / size for cost, size in zip(costs, cpus, strict=True))

    @property
    def highest_cost(self) -> float | None:
        hourly = self.highest_hourly_cost
        return hourly and hourly * (self.request.duration_s + annex.SWEEP_LAG_S) / 3600

    @property
    def highest_hourly_address_cost(self) -> float:
        if not any(subnet.gives_public_address for subnet in self.subnets):
            return 0
        cpus_each = min(shape.type.cpus for shape in self.shapes) if self.request.by_cpus else 1
        return math.ceil(self.request.amount / cpus_each) * prices.PUBLIC_ADDRESS_PER_HOUR

    @property
    def highest_cost_with_addresses(self) -> float | None:
        billed_hours = (self.request.duration_s + annex.SWEEP_LAG_S) / 3600
        return self.highest_cost and self.highest_cost + self.highest_hourly_address_cost * billed_hours


@dataclass(frozen=True)
class Outcome:
    started: fleet.Started
    lease_end: float
    # Instances or CPUs, as the request counts.
    amount: int
    # Why that is less than was asked for.
    shortfall: str


def plan(account: Account, site: Site, request: Request, market: Market | None = None) -> Plan:
    """Creates nothing."""
    _check(request)
    site.require_reachable_collector()
    with Preflight(account, site.user, request, site, market) as checks:
        checks.require_all()
    token = tokens.issue(site, time.time() + request.limit_s)
    if token.personal and tuple(request.owners) not in ((login(),), (token.identity,)):
        raise AnnexError("the pool runs only your own jobs on your nodes: leave out --owner and --no-owner")
    pack_bundle(request.node_config, token)
    build = own_build(account, checks.stack.result(), site.user)
    return plan_from(checks, request, build, user_data.for_node(build, request.user_data))


def plan_from(checks: Preflight, request: Request, build: user_data.Build, boot_data: bytes) -> Plan:
    shapes = checks.shapes.result()
    request = replace(request, types=[shape.type.name for shape in shapes])
    return Plan(request, checks.stack.result(), shapes, build, boot_data, checks.subnets.result(), checks.warnings)


def launch(account: Account, site: Site, plan: Plan, ledger: Ledger | None = None) -> Outcome:
    request, bucket, now = plan.request, plan.stack.bucket, int(time.time())
    launch_id = secrets.token_hex(12)
    lease_end, limit = now + math.ceil(request.duration_s), now + math.ceil(request.limit_s)
    key = storage.bundle_key(site.user, site.pool, request.name, limit, launch_id)
    packed = pack_bundle(request.node_config, tokens.issue(site, limit))
    tags: dict[str, str] = {
        "Name": f"annex-{request.name}",
        **request.tags,
        Tag.NAME: request.name,
        Tag.POOL: site.pool,
        Tag.LAUNCHED_BY: site.user,
        Tag.COLLECTOR: ",".join(site.collectors),
        Tag.BUNDLE: f"s3://{bucket}/{key}",
        Tag.LEASE_EXPIRES: format_time(lease_end),
        Tag.LEASE_LIMIT: format_time(limit),
        Tag.IDLE_TIMEOUT: "never" if request.idle_s == NEVER else f"{request.idle_s:.0f}",
        **request.owner_tags,
    }
    role = plan.stack.names.role("node", site.user)
    order = fleet.Order(
        launch_id,
        plan.shapes,
        plan.subnets,
        request.amount,
        request.by_cpus,
        request.spot,
        role,
        tags,
        plan.user_data,
        request.key_name,
    )
    if ledger:
        ledger.reserve(Lease(launch_id, "", plan.highest_hourly_cost, now, lease_end))
    storage.put(account, bucket, plan.build.key, plan.build.content)
    storage.put(account, bucket, key, packed)
    started = fleet.launch(account, plan.stack, order)
    if ledger:
        shapes = {shape.type.name: shape for shape in plan.shapes}
        ledger.settle_launch(
            launch_id,
            [
                Lease(id, name, shapes[name].highest_price, now, lease_end, fleet.tags_for(order, shapes[name]))
                for id, name in started.types.items()
            ],
        )
    if not started.types:
        with contextlib.suppress(*AWS_ERRORS):
            storage.delete(account, bucket, [key])
    amount = order.amount_of(started)
    return Outcome(started, lease_end, amount, why_not_more(started) if amount < request.amount else "")


def why_not_more(started: fleet.Started) -> str:
    reasons = dict.fromkeys(explain_code(code, message, "the launch") for code, message in started.errors.items())
    return "; ".join(reasons) or "EC2 gave no reason: try again, or give more types with --instance-type"


def own_build(account: Account, region: stack.Stack, user: str) -> user_data.Build:
    wheel = own_wheel.build()
    return user_data.Build(account.region, region.bucket, storage.build_key(user, wheel), wheel)


def pack_bundle(config: Mapping[str, str], token: tokens.Token) -> bytes:
    config = {**config, **({"zz-launcher.conf": token.config} if token.personal else {})}
    try:
        return bundle.pack(bundle.Bundle({"pool": token.text}, config))
    except bundle.BundleError as error:
        raise AnnexError(f"the config cannot go into a bundle: {error}") from None


def _check(request: Request) -> None:
    if NEVER in (request.duration_s, request.limit_s):
        raise AnnexError("an annex's lease is always finite: give --duration and --max-duration a length, such as 30d")
    if request.duration_s < SHORTEST_LEASE_S:
        raise AnnexError(
            f"a lease of {format_duration(request.duration_s)} ends before a node boots: add a unit, as in 2h"
        )
    if request.limit_s < request.duration_s:
        raise AnnexError("--max-duration is shorter than --duration: raise it")
    if len(request.types) > MAX_TYPES:
        raise AnnexError(f"a launch takes {MAX_TYPES} instance types at most: leave some out")
    if len(",".join(request.owners)) > annex.MAX_TAG_VALUE:
        raise AnnexError(
            f"the owners do not fit a tag's {annex.MAX_TAG_VALUE} characters: list fewer, or use --no-owner"
        )
