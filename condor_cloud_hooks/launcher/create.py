"""Creating an annex, or adding to one: first a plan that has checked all it can, then the launch."""

import contextlib
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .. import annex, bundle
from ..annex import NEVER, AnnexError, Tag, format_duration, format_time
from ..boot import own_wheel, user_data
from ..clouds import storage
from ..clouds.errors import CloudError, Unanswered
from ..clouds.instance import Instance, InstanceState
from ..clouds.market import Market, Offer
from ..clouds.order import Order, Placement, Started
from ..clouds.preflight import Preflight
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..ledger.keeper import Keeper
from ..ledger.ledger import Ledger, OverBudget
from ..ledger.rows import Location, PendingLaunch
from ..ledger.settlement import LAUNCH_DEADLINE_S
from ..pool import tokens
from ..pool.site import Site, login
from . import endpoints

SHORTEST_LEASE_S = 10
SHORTEST_DEADLINE_S = 120
MAX_TYPES = 20


@dataclass(frozen=True)
class LaunchPlan:
    request: Request
    placement: Placement
    offers: Sequence[Offer]
    build: user_data.Build
    user_data: bytes
    # What does not stop the launch, but narrows it or could not be checked.
    warnings: Sequence[str] = ()
    # From an autoscaler: the owner of the longest job that it is for, and how long that job will need it.
    bought_for: str = ""
    needed_for_s: float = 0

    @property
    def highest_hourly_cost(self) -> float | None:
        costs = [offer.highest_price for offer in self.offers if offer.highest_price is not None]
        if len(costs) < len(self.offers):
            return None
        if not self.request.by_cpus:
            return self.request.amount * max(costs)
        cpus = [offer.type.cpus for offer in self.offers]
        # The last instance may overshoot, in steps of the sizes' common divisor.
        step = math.gcd(*cpus)
        most_cpus = (self.request.amount - 1) // step * step + max(cpus)
        return most_cpus * max(cost / size for cost, size in zip(costs, cpus, strict=True))

    @property
    def highest_cost(self) -> float | None:
        hourly = self.highest_hourly_cost
        return hourly and hourly * (self.request.duration_s + annex.SWEEP_LAG_S) / 3600

    @property
    def most_instances(self) -> int:
        cpus_each = min(offer.type.cpus for offer in self.offers) if self.request.by_cpus else 1
        return math.ceil(self.request.amount / cpus_each)


@dataclass(frozen=True)
class Outcome:
    started: Started
    lease_end: float
    # Instances or CPUs, as the request counts.
    amount: int
    # Why that is less than was asked for.
    shortfall: str


def plan(provider: Provider, site: Site, request: Request, market: Market | None = None) -> LaunchPlan:
    """Check all that can be checked of a launch, and create nothing."""
    check(request)
    site.require_reachable_collector()
    with provider.validate(request, site.user, lambda: endpoints.for_launch(site), market) as checks:
        checks.require_all()
    token = tokens.issue(site, time.time() + request.limit_s)
    if token.personal and tuple(request.owners) not in ((login(),), (token.identity,)):
        raise AnnexError("the pool runs only your own jobs on your nodes: leave out --owner and --no-owner")
    pack_bundle(request.node_config, token)
    build = own_build(provider, checks.placement())
    return plan_from(checks, request, build, user_data.for_node(build, request.user_data))


def plan_from(checks: Preflight, request: Request, build: user_data.Build, boot_data: bytes) -> LaunchPlan:
    offers = checks.offers()
    request = replace(request, types=[offer.type.name for offer in offers])
    return LaunchPlan(request, checks.placement(), offers, build, boot_data, checks.warnings)


def launch(provider: Provider, site: Site, plan: LaunchPlan, ledger: Ledger) -> Outcome:
    ledger.require_claim(provider, site.user, plan.request.name)
    request, now = plan.request, int(time.time())
    launch_id = secrets.token_hex(12)
    lease_end, limit = now + math.ceil(request.duration_s), now + math.ceil(request.limit_s)
    bundle_url = plan.placement.storage_url + storage.bundle_path(site.pool, request.name, limit, launch_id)
    packed = pack_bundle(request.node_config, tokens.issue(site, limit))
    tags: dict[str, str] = {
        "Name": f"annex-{request.name}",
        **request.tags,
        Tag.NAME: request.name,
        Tag.POOL: site.pool,
        Tag.LAUNCHED_BY: site.user,
        Tag.COLLECTOR: ",".join(site.collectors),
        Tag.BUNDLE: bundle_url,
        Tag.LEDGER: str(Keeper.of(ledger.db)),
        Tag.LEASE_EXPIRES: format_time(lease_end),
        Tag.LEASE_LIMIT: format_time(limit),
        Tag.IDLE_TIMEOUT: "never" if request.idle_s == NEVER else f"{request.idle_s:.0f}",
        **request.owner_tags,
    }
    order = Order(
        launch_id=launch_id,
        offers=plan.offers,
        placement=plan.placement,
        amount=request.amount,
        by_cpus=request.by_cpus,
        spot=request.spot,
        tags=tags,
        user_data=plan.user_data,
        key_name=request.key_name,
        deadline=now + min(LAUNCH_DEADLINE_S, max(SHORTEST_DEADLINE_S, request.duration_s)),
    )
    provider.upload(plan.build.url, plan.build.content)
    provider.upload(bundle_url, packed)
    try:
        started = _place(provider, ledger, order, _pending(provider, site, plan, order))
    except OverBudget:  # Another command was first.
        with contextlib.suppress(CloudError):
            provider.delete_bundles([bundle_url])
        raise
    if not started.types:
        with contextlib.suppress(CloudError):
            provider.delete_bundles([bundle_url])
    amount = order.amount_of(started.types)
    return Outcome(started, lease_end, amount, why_not_more(provider, started) if amount < request.amount else "")


def _pending(provider: Provider, site: Site, plan: LaunchPlan, order: Order) -> PendingLaunch:
    dearest, now = max(plan.offers, key=lambda offer: offer.highest_price or 0), time.time()
    return PendingLaunch(
        order.launch_id,
        plan.request.name,
        *Location(provider.cloud.name, plan.placement.account, provider.region, site.pool, site.user),
        type=dearest.type.name,
        tags=order.tags_for(dearest),
        instances=plan.most_instances,
        highest_price=plan.highest_hourly_cost,
        started_at=now,
        lease_end=annex.lease_end(order.tags, now),
        bought_for=plan.bought_for,
        expected_end=now + plan.needed_for_s,
    )


def _place(provider: Provider, ledger: Ledger, order: Order, pending: PendingLaunch) -> Started:
    """Reserve the money, and launch. If the outcome is not learnt here, the money stays reserved."""
    ledger.reserve(pending)
    try:
        started = provider.launch(order)
    except CloudError as error:
        ledger.record_launch(pending.id, [], is_whole=not isinstance(error, Unanswered))
        raise
    offers = {offer.type.name: offer for offer in order.offers}
    leases = [pending.lease_of(_as_ordered(id, order, offers[name], pending)) for id, name in started.types.items()]
    ledger.record_launch(pending.id, leases, is_whole=not any(isinstance(x, Unanswered) for x in started.errors))
    return started


def _as_ordered(id: str, order: Order, offer: Offer, pending: PendingLaunch) -> Instance:
    """What is known of a new instance before it is listed."""
    return Instance(
        id=id,
        type=offer.type.name,
        state=InstanceState.PENDING,
        launched_at=pending.started_at,
        cpus=offer.type.cpus,
        spot=order.spot,
        tags=order.tags_for(offer),
    )


def why_not_more(provider: Provider, started: Started) -> str:
    reasons = "; ".join(dict.fromkeys(map(str, started.errors)))
    return reasons or f"{provider.cloud.platform} gave no reason: try again, or give more types with --instance-type"


def own_build(provider: Provider, placement: Placement) -> user_data.Build:
    wheel = own_wheel.build()
    url = placement.storage_url + storage.build_path(wheel)
    return user_data.Build(provider.cloud, url, provider.download_command(url), wheel)


def pack_bundle(config: Mapping[str, str], token: tokens.Token) -> bytes:
    config = {**config, **({"zz-launcher.conf": token.config} if token.personal else {})}
    try:
        return bundle.pack(bundle.Bundle({"pool": token.text}, config))
    except bundle.BundleError as error:
        raise AnnexError(f"the config cannot go into a bundle: {error}") from None


def check(request: Request) -> None:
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
