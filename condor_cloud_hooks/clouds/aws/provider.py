"""AWS behind the provider interface. botocore's exceptions go no further than this."""

from argparse import Namespace
from collections.abc import Callable, Collection, Mapping, Sequence

from ...annex import Tag
from ..instance import Instance
from ..market import InstanceType, Market, PriceList, SpotHistory
from ..order import Order, Started
from ..preflight import FindPool, Preflight
from ..provider import Provider, Say
from ..request import Request
from ..storage import Mark, StoredBundle
from . import bucket, catalog, ends, fleet, instances, offers, prices, provision, setup_command, sweeper_health
from .account import Account
from .description import AWS
from .errors import translated
from .preflight import AwsPreflight


class AwsProvider(Provider):
    cloud = AWS

    @translated()
    def __init__(self, region: str | None, fallback_region: str | None) -> None:
        self._account = Account(region, fallback_region)
        self.region = self._account.region

    @translated()
    def account(self) -> str:
        return self._account.identity[1]

    @translated()
    def set_up(self, users: Sequence[str], options: Namespace, say: Say, warn: Say) -> None:
        setup_command.run(self._account, users, options, say, warn)

    @translated()
    def tear_down(self, confirm: Callable[[], None]) -> bool:
        return provision.tear_down(self._account, confirm)

    @translated()
    def instance_types(self, names: Sequence[str] = ()) -> list[InstanceType]:
        return catalog.instance_types(self._account, names)

    @translated()
    def price_list(self, spot: bool) -> PriceList:
        return offers.price_list(self._account, spot)

    @translated()
    def offers(self, request: Request, user: str, find_pool: FindPool) -> Market:
        with AwsPreflight(self._account, user, request, find_pool) as checks:
            available, address_price = checks.availability(request.types), checks.address_price()
        return offers.for_autoscaler(self._account, request, available, address_price)

    @translated()
    def spot_history(self, types: Collection[str], since: float) -> SpotHistory:
        return prices.spot_history(self._account, types, since)

    def validate(
        self, request: Request, user: str, find_pool: FindPool | None, market: Market | None = None
    ) -> Preflight:
        return AwsPreflight(self._account, user, request, find_pool, market)

    @translated()
    def require_sweeper(self) -> None:
        sweeper_health.require(self._account)

    @translated()
    def launch(self, order: Order) -> Started:
        return fleet.launch(self._account, order)

    @translated()
    def instances(self, tags: Mapping[Tag, str]) -> list[Instance]:
        return instances.with_tags(self._account, tags)

    @translated()
    def instances_by_id(self, ids: Collection[str]) -> list[Instance]:
        return instances.with_ids(self._account, ids)

    @translated()
    def recorded_ends(self, user: str, since: float) -> list[Instance]:
        return ends.since(self._account, user, since)

    @translated()
    def running_instances(self) -> list[Instance]:
        return instances.running(self._account)

    @translated()
    def set_tag(self, ids: Collection[str], tag: Tag, value: str) -> None:
        instances.set_tag(self._account, ids, tag, value)

    @translated()
    def terminate(self, ids: Collection[str]) -> None:
        instances.terminate(self._account, ids)

    @translated()
    def stop(self, id: str) -> None:
        self._account.client("ec2").stop_instances(InstanceIds=[id])

    @translated()
    def start(self, id: str) -> None:
        self._account.client("ec2").start_instances(InstanceIds=[id])

    @translated()
    def console(self, id: str) -> str:
        return instances.console(self._account, id)

    @translated()
    def upload(self, url: str, content: bytes) -> None:
        bucket.put(self._account, *bucket.split_url(url), content)

    def download_command(self, url: str) -> str:
        return bucket.download_command(self.region, url)

    @translated()
    def bundles(self, user: str, pool: str, name: str) -> list[StoredBundle]:
        return bucket.bundles(self._account, user, pool, name)

    @translated()
    def delete_bundles(self, urls: Collection[str]) -> None:
        bucket.delete_urls(self._account, urls)

    @translated()
    def marks(self, kind: Mark, user: str, name: str) -> list[str]:
        return bucket.marks(self._account, kind, user, name)

    @translated()
    def set_mark(self, kind: Mark, user: str, name: str, text: str | None) -> None:
        bucket.set_mark(self._account, kind, user, name, text)
