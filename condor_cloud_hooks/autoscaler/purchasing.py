"""What the autoscaler may buy, and buying it."""

import hashlib
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from .. import price_tags
from ..annex import MAX_DISK_GIB, MAX_TAG_VALUE, SYSTEM_DISK_GIB, AnnexError, Tag, format_reservation
from ..clouds.errors import OverQuota
from ..clouds.instance import Instance
from ..clouds.market import Offer
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..launcher import create, endpoints
from ..launcher.create import Outcome
from ..ledger.autoscaler_state import AutoscalerState, WatchedNode
from ..ledger.ledger import Ledger
from ..planner import demand, fit, planner
from ..planner.demand import Waiting
from ..planner.model import Candidate, Launch
from ..pool.site import Site
from .funding import Purchase

REFRESH_S = 3600
COOL_OFF_S = 600
# Jobs often write more than they ask for, and the file system takes its share.
DISK_HEADROOM = 1.25


class Purchaser:
    """Holds the market as it was at `loaded_at`, and turns the planner's launches into orders."""

    def __init__(self, provider: Provider, site: Site, request: Request, ledger: Ledger) -> None:
        self._provider, self._site, self._request, self._ledger = provider, site, request, ledger
        self._state = AutoscalerState(ledger.db, request.name, provider.region)
        self.loaded_at = time.monotonic()
        self._all_types = {kind.name: kind for kind in provider.instance_types()}
        self.market = provider.offers(request, site.user, lambda: endpoints.for_launch(site))
        self.candidates = [candidate for name in self.market.types if (candidate := self._candidate(name))]
        if not self.candidates:
            raise AnnexError(
                "no instance type has a known price, and the autoscaler chooses by price: "
                + self.market.prices.why_unknown("any of them")
            )
        # What stops launches must not stop the renewal of running nodes, so with those it shows at the first order.
        self._plan = None if ledger.open_leases(request.name) else self._check_launch()
        # A node's ad depends on these.
        made_of = (sorted(image.id for image in self.market.images.values()), request.config, request.user_data)
        self.image_key = hashlib.sha256(repr(made_of).encode()).hexdigest()[:16]

    def available(self) -> list[Candidate]:
        cooling = self._state.cooling()
        return [each for each in self.candidates if each.type not in cooling]

    def cpus_of(self, name: str) -> int:
        return self._all_types[name].cpus if name in self._all_types else 0

    def capacity_of(self, instance: Instance) -> Candidate | None:
        """The capacity of any annex's instance, if its type is one that is known here."""
        kind = self._all_types.get(instance.type)
        return Candidate.of(kind, _disk_gib(instance) or MAX_DISK_GIB) if kind else None

    def highest_price(self, instance: Instance) -> float | None:
        """The most that the instance can cost an hour. None if that is unknown."""
        disk_gib = _disk_gib(instance)
        listed = self.market.prices.hourly(instance.type, disk_gib) if disk_gib else None
        return listed.highest if listed else None

    def price(self, instance: Instance) -> float:
        return price_tags.read(instance.tags, instance.zone).current or self.highest_price(instance) or math.inf

    def offer_for(self, launch: Launch) -> Offer:
        name = launch.candidate.type
        for_its_jobs_gib = self.market.system_disk_gib(name) + math.ceil(DISK_HEADROOM * launch.disk_mib / 1024)
        return self.market.offer(name, self._request.disk_gib or for_its_jobs_gib)

    def order(self, launch: Launch, purchase: Purchase, waiting: Waiting) -> create.LaunchPlan:
        """Plan the launch as `create` would, with its disk and lease sized for its jobs, and reserved for them."""
        name, request = launch.candidate.type, self._request
        lease_s = demand.lease_for((waiting.groups[index] for index in launch.jobs), request.duration_s)
        sizes: Counter[tuple[int, int, int]] = Counter()
        for index in sorted(launch.jobs, key=lambda index: planner.hardest_first(waiting.demands[index].size)):
            if fit.size_of(waiting.groups[index]):
                sizes[waiting.demands[index].size[:3]] += launch.jobs[index]
        tags = {**request.tags, Tag.RESERVATION: _reservation([(*size, count) for size, count in sizes.items()])}
        sized = replace(
            request, amount=launch.count, types=[name], duration_s=lease_s, max_duration_s=request.limit_s, tags=tags
        )
        self._plan = self._plan or self._check_launch()
        return replace(
            self._plan,
            request=sized,
            offers=[self.offer_for(launch)],
            bought_for=purchase.owner,
            needed_for_s=purchase.needed_for_s,
        )

    def buy(self, order: create.LaunchPlan) -> Outcome:
        self._provider.require_sweeper()
        outcome = create.launch(self._provider, self._site, order, self._ledger)
        self._state.watch(map(WatchedNode, outcome.started.types))
        if outcome.shortfall:
            failed = order.offers[0].type
            names = [failed.name]
            if any(
                isinstance(error, OverQuota) for error in outcome.started.errors
            ):  # Anything as large is over it too.
                names = [
                    t.name
                    for t in self.market.types.values()
                    if t.cpus >= failed.cpus and bool(t.gpus) == bool(failed.gpus)
                ]
            self._state.cool(names, time.time() + COOL_OFF_S)
        return outcome

    def _check_launch(self) -> create.LaunchPlan:
        request = replace(self._request, types=[self.candidates[0].type])
        return create.plan(self._provider, self._site, request, self.market)

    def _candidate(self, name: str) -> Candidate | None:
        kind, fixed_gib = self.market.types[name], self._request.disk_gib
        system_gib = self.market.system_disk_gib(name)
        if (hourly := self.market.prices.hourly(name, fixed_gib or system_gib)) is None:
            return None
        for_jobs_gib = fixed_gib - system_gib if fixed_gib else int((MAX_DISK_GIB - system_gib) / DISK_HEADROOM)
        return Candidate.of(kind, SYSTEM_DISK_GIB + max(1, for_jobs_gib), hourly.current)


def _disk_gib(instance: Instance) -> int | None:
    tagged = instance.tags.get(Tag.DISK, "")
    return int(tagged) if tagged.isdecimal() else None


def _reservation(sizes: Sequence[tuple[int, int, int, int]]) -> str:
    """Write the reservation's tag. The smallest jobs are left out if it is full."""
    texts = (format_reservation(sizes[:kept]) for kept in range(len(sizes), -1, -1))
    return next(text for text in texts if len(text) <= MAX_TAG_VALUE)
