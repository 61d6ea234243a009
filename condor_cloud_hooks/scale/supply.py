"""What the autoscaler may buy, and buying it."""

import hashlib
import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..annex import MAX_DISK_GIB, MAX_TAG_VALUE, SYSTEM_DISK_GIB, AnnexError, Tag, format_reservation
from ..aws import catalog
from ..aws.account import Account
from ..aws.catalog import InstanceType
from ..aws.instances import Instance
from ..aws.market import Market
from ..manage import create, preflight
from ..manage.create import Outcome, Request
from ..manage.ledger import Ledger
from ..manage.status import hourly_price
from ..pool.site import Site
from . import demand, offers, planner
from .demand import Waiting
from .model import Launch, Offer

REFRESH_S = 3600
COOL_OFF_S = 600
MAX_USUAL_CPUS = 64
# Jobs often write more than they ask for, and the file system takes its share.
DISK_HEADROOM = 1.25
_QUOTA = re.compile(r".*(Limit|Count)Exceeded")


def usual_types(found: Iterable[InstanceType], arch: str | None) -> list[InstanceType]:
    """General, compute and memory families at full speed; given an own image's arch, the g families too."""
    families = r"[cmr][5-9][a-z]*\.\d*x?large|[cmr][6-9]g[a-z]*\.medium" + (
        r"|g[4-9](dn|e|g)?\.\d*xlarge" if arch else ""
    )
    return [t for t in found if re.fullmatch(families, t.name) and t.cpus <= MAX_USUAL_CPUS and arch in (None, t.arch)]


class Supply:
    def __init__(self, account: Account, site: Site, request: Request, ledger: Ledger) -> None:
        self._account, self._site, self._request, self._ledger = account, site, request, ledger
        self.loaded_at = time.monotonic()
        self._all_types = {kind.name: kind for kind in catalog.instance_types(account)}
        with preflight.Preflight(account, site.user, request, site) as checks:
            available = checks.availability(request.types)
        if request.types:
            types = catalog.instance_types(account, request.types)
        else:
            arch = catalog.image(account, request.image).arch if request.image else None
            launchable = available.launchable(self._all_types.values(), request.spot)
            # The free plan includes none of the usual families.
            types = usual_types(launchable, arch) or [available.default_type(account, arch or "x86_64", request.spot)]
        self.market = Market.load(account, types, request.image, request.spot, available)
        self.offers = [offer for name in self.market.types if (offer := self._offer(name))]
        if not self.offers:
            raise AnnexError(
                "no instance type has a known price, and the autoscaler chooses by price: "
                + self.market.prices.why_unknown("any of them")
            )
        # What stops launches must not stop the renewal of running nodes, so with those it shows at the first order.
        self._plan = None if ledger.open_leases() else self._check_launch()
        # A node's ad depends on these.
        made_of = (sorted(image.id for image in self.market.images.values()), request.config, request.user_data)
        self.image_key = hashlib.sha256(repr(made_of).encode()).hexdigest()[:16]

    def available(self) -> list[Offer]:
        cooling = self._ledger.notes.get("cooling", {})
        return [offer for offer in self.offers if cooling.get(offer.type, 0) < time.time()]

    def offer_of(self, instance: Instance) -> Offer | None:
        """The capacity of any annex's instance, if its type is one that is known here."""
        kind, disk = self._all_types.get(instance.type), instance.tags.get(Tag.DISK, "")
        disk_gib = int(disk) if disk.isdecimal() else MAX_DISK_GIB
        if kind is None:
            return None
        return offers.offer(kind.name, kind.cpus, kind.memory_mib, kind.gpus, kind.arch, 0, 0, disk_gib)

    def highest_price(self, instance: Instance) -> float | None:
        disk = instance.tags.get(Tag.DISK, "")
        hourly = self.market.prices.hourly(instance.type, int(disk)) if disk.isdecimal() else None
        return hourly[0] if hourly else None if instance.spot else hourly_price(instance)

    def price(self, instance: Instance) -> float:
        return hourly_price(instance) or self.highest_price(instance) or math.inf

    def order(self, launch: Launch, waiting: Waiting) -> create.Plan:
        """The launch as `create` would make it: its disk and lease sized for its jobs, and reserved for them."""
        name, request = launch.offer.type, self._request
        disk_gib = request.disk_gib or self.market.system_disk_gib(name) + math.ceil(
            DISK_HEADROOM * launch.disk_mib / 1024
        )
        lease_s = demand.lease_for((waiting.groups[index] for index in launch.jobs), request.duration_s)
        sizes: Counter[tuple[int, int, int]] = Counter()
        for index in sorted(launch.jobs, key=lambda index: planner.largest(waiting.demands[index].size)):
            if demand.size_of(waiting.groups[index]):
                sizes[waiting.demands[index].size[:3]] += launch.jobs[index]
        tags = {**request.tags, Tag.RESERVATION: _reservation([(*size, count) for size, count in sizes.items()])}
        sized = replace(
            request, amount=launch.count, types=[name], duration_s=lease_s, max_duration_s=request.limit_s, tags=tags
        )
        self._plan = self._plan or self._check_launch()
        return replace(self._plan, request=sized, shapes=[self.market.shape(name, disk_gib)])

    def buy(self, order: create.Plan) -> Outcome:
        preflight.require_sweeper(self._account)
        outcome = create.launch(self._account, self._site, order, self._ledger)
        if outcome.shortfall:
            failed = order.shapes[0].type
            names = [failed.name]
            if any(_QUOTA.fullmatch(code) for code in outcome.started.errors):  # Anything as large is over it too.
                names = [
                    t.name
                    for t in self.market.types.values()
                    if t.cpus >= failed.cpus and bool(t.gpus) == bool(failed.gpus)
                ]
            cooling = {
                name: until for name, until in self._ledger.notes.get("cooling", {}).items() if until > time.time()
            }
            self._ledger.note(cooling=cooling | dict.fromkeys(names, time.time() + COOL_OFF_S))
        return outcome

    def _check_launch(self) -> create.Plan:
        request = replace(self._request, types=[self.offers[0].type])
        return create.plan(self._account, self._site, request, self.market)

    def _offer(self, name: str) -> Offer | None:
        kind, fixed_gib = self.market.types[name], self._request.disk_gib
        system_gib = self.market.system_disk_gib(name)
        if (hourly := self.market.prices.hourly(name, fixed_gib or system_gib)) is None:
            return None
        for_jobs_gib = fixed_gib - system_gib if fixed_gib else int((MAX_DISK_GIB - system_gib) / DISK_HEADROOM)
        sizes = kind.cpus, kind.memory_mib, kind.gpus
        return offers.offer(
            name, *sizes, kind.arch, hourly[1], hourly[0], SYSTEM_DISK_GIB + max(1, for_jobs_gib), self._request.spot
        )


def _reservation(sizes: Sequence[tuple[int, int, int, int]]) -> str:
    """The smallest jobs are left out if the tag is full."""
    texts = (format_reservation(sizes[:kept]) for kept in range(len(sizes), -1, -1))
    return next(text for text in texts if len(text) <= MAX_TAG_VALUE)
