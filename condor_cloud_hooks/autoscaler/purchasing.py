"""Keeps the market up to date, and turns planned launches into calls to the cloud."""

import hashlib
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..annex import AnnexError
from ..clouds.errors import Broken
from ..clouds.market import InstanceType
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..launcher import create, endpoints
from ..pool.site import Site
from .catalog import Catalog
from .snapshot import PlannedLaunch, Prospects

REFRESH_S, RETRY_S = 3600, 15
# Nothing is bought at prices older than this.
STALE_S = 6 * 3600


@dataclass(frozen=True)
class Stock:
    catalog: Catalog
    # Other annexes' nodes may be of any.
    all_types: Mapping[str, InstanceType]
    # It stands for what a node's ad depends on.
    image_key: str
    loaded_at: float


def load_stock(provider: Provider, site: Site, request: Request) -> Stock:
    all_types = {kind.name: kind for kind in provider.instance_types()}
    market = provider.offers(request, site.user, lambda: endpoints.for_launch(site))
    catalog = Catalog.of(market, request.disk_gib)
    if not catalog.candidates:
        why = market.prices.why_unknown("any of them")
        raise (Broken if market.prices.problem else AnnexError)(
            f"no instance type has a known price, and the autoscaler chooses by price: {why}"
        )
    made_of = (sorted(image.id for image in market.images.values()), request.config, request.user_data)
    return Stock(catalog, all_types, hashlib.sha256(repr(made_of).encode()).hexdigest()[:16], time.monotonic())


def check_launch(provider: Provider, site: Site, request: Request, stock: Stock) -> create.LaunchPlan:
    request = replace(request, types=[stock.catalog.candidates[0].type])
    return create.plan(provider, site, request, stock.catalog.market)


class Purchaser:
    """The market is read in a thread, as a price list that hangs must not hold up renewals."""

    def __init__(self, provider: Provider, site: Site, request: Request) -> None:
        self._provider, self._site, self._request = provider, site, request
        self.stock: Stock | None = None
        # Why nothing can be launched.
        self.problem: AnnexError | None = None
        self._checked: create.LaunchPlan | None = None
        self._loader: threading.Thread | None = None
        self._due_at = -math.inf

    @property
    def is_ready(self) -> bool:
        return bool(self._checked or self.problem)

    def refresh(self, wait_s: float | None = 0) -> None:
        """Start reading the market if that is due, and wait so long for it."""
        if not (self._loader and self._loader.is_alive()) and time.monotonic() > self._due_at:
            self._loader = threading.Thread(target=self._load, daemon=True)
            self._loader.start()
        if self._loader:
            self._loader.join(wait_s)

    def order(self, planned: PlannedLaunch, prospects: Prospects) -> create.LaunchPlan:
        """Plan the launch as `create` would, with its disk and lease sized for its jobs, and reserved for them."""
        assert self._checked, "nothing is planned before the launch has been checked"
        launch, request = planned.launch, self._request
        request = replace(
            request,
            amount=launch.count,
            types=[launch.candidate.type],
            duration_s=planned.lease_s,
            max_duration_s=planned.life_s,
            tags={**request.tags, **planned.tags},
        )
        return replace(
            self._checked,
            request=request,
            offers=[prospects.catalog.offer_for(launch)],
            bought_for=planned.purchase.owner,
            needed_for_s=planned.purchase.needed_for_s,
        )

    def _load(self) -> None:
        stock = self.stock
        try:
            if not stock or time.monotonic() > stock.loaded_at + REFRESH_S:
                self.stock = stock = load_stock(self._provider, self._site, self._request)
            self._checked = check_launch(self._provider, self._site, self._request, stock)
            self.problem, self._due_at = None, stock.loaded_at + REFRESH_S
        except Exception as error:  # Whatever it is, the passes have to hear of it.
            if not (self._checked and stock and time.monotonic() < stock.loaded_at + STALE_S):
                self.problem = error if isinstance(error, AnnexError) else AnnexError(repr(error))
            self._due_at = time.monotonic() + RETRY_S
