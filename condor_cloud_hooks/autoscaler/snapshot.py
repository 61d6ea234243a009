"""What the autoscaler sees: the pool's nodes, the jobs that wait, and the room that they could take."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from ..annex import SWEEP_LAG_S, Stop, Tag, format_time, lease_notice_s
from ..clouds.instance import Instance, InstanceState
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..ledger import settlement
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.ledger import FRESH_S, Ledger
from ..ledger.rows import Lease, PendingLaunch
from ..planner import demand, planner
from ..planner.demand import Waiting
from ..planner.model import Room
from ..pool import queue, slots
from ..pool.site import Site
from ..pool.slots import INSTANCE_ID, OF_A_NODE
from . import slot_ads
from .affording import within_allowances
from .nodes import Node, combine, free_size
from .purchasing import Purchaser
from .slot_ads import ExpectedAds

PRESUMED_BOOTING_S = 180
# Budgets tell jobs apart by these.
_FOR_BUDGETS = ("Cmd", "AcctGroup", "AccountingGroup")
_FREE_OR_OURS = f'DynamicSlot =!= true && ({OF_A_NODE} || (State == "Unclaimed" && Cpus > 0))'
_CLAIMED = f'{OF_A_NODE} && State == "Claimed"'


@dataclass(frozen=True)
class Snapshot:
    # Of every annex of the pool.
    nodes: list[Node]
    waiting: Waiting
    rooms: list[Room]
    problems: list[str]

    @cached_property
    def absorption(self) -> tuple[list[int], dict[str, int]]:
        return planner.absorb(self.waiting.demands, self.rooms)

    def shortage(self) -> Counter[object]:
        """The jobs that no room takes, by their needs."""
        left, _ = self.absorption
        shortage: Counter[object] = Counter()
        for each, count in zip(self.waiting.demands, left, strict=True):
            shortage[each.size, each.types] += count
        return +shortage


class Observer:
    """Takes snapshots. The pool is asked for each, and the cloud only by `list_instances`."""

    def __init__(self, provider: Provider, site: Site, request: Request, ledger: Ledger, purchaser: Purchaser) -> None:
        self._provider, self._site, self._request = provider, site, request
        self._ledger, self._purchaser = ledger, purchaser
        self._state = AutoscalerState(ledger.db, request.name, provider.region)
        self._listed: list[Instance] = []
        self._limit_of = cache(queue.concurrency_limit)
        tags: dict[str, str] = {Tag.NAME: request.name, **request.owner_tags}
        facts = {
            "CloudProvider": provider.cloud.name,
            "CloudPlatform": provider.cloud.platform,
            "CloudRegion": provider.region,
            "CloudInterruptible": request.spot,
        }
        self._expected = ExpectedAds(purchaser.candidates, tags, facts, bool(request.image or request.user_data))
        for name, ad in self._state.seen_ads(purchaser.image_key).items():
            self._expected.learn(name, ad)

    def is_ours(self, instance: Instance) -> bool:
        return (instance.name, instance.launched_by) == (self._request.name, self._site.user)

    def list_instances(self) -> None:
        """List the pool's instances for the snapshots to come, and settle the ledger by them."""
        in_pool = self._provider.instances({Tag.POOL: self._site.pool})
        known = self._ledger.leases([each.id for each in in_pool])
        listed = [each for each in in_pool if each.id in known or self.is_ours(each)]
        settled = settlement.settle(self._ledger, self._provider, listed, self._purchaser.highest_price)
        found = {each.id: each for each in (*in_pool, *settled)}.values()
        self._listed = [each for each in found if Tag.NAME in each.tags and each.tags.get(Tag.POOL) == self._site.pool]

    def nodes(self, ads: Sequence[Any], claims: Sequence[Any]) -> list[Node]:
        """The cloud's listing lags, so the ledger adds what was just launched, and takes out what has ended."""
        now, with_ads = time.time(), {ad.get(INSTANCE_ID) for ad in ads}
        instances = {each.id: each for each in self._listed}
        for lease in self._ledger.leases(instances).values():
            if lease.ended_at is not None:
                del instances[lease.id]
        for lease in filter(self._is_here, self._ledger.open_leases()):
            in_doubt = lease.missing_since and now < (lease.seen_at or 0) + FRESH_S
            if lease.id not in instances and (lease.missing_since is None or in_doubt or lease.id in with_ads):
                instances[lease.id] = self._unlisted(lease.id, lease)
        nodes = combine(instances.values(), ads, claims)
        for launch in filter(self._is_here, self._ledger.pending_launches()):
            # Jobs do not wait long for what may not exist. It counts towards the limits until the cloud proves it.
            stop: dict[str, str] = {Tag.STOP: Stop.DRAIN} if now > launch.started_at + PRESUMED_BOOTING_S else {}
            presumed = launch._replace(tags={**launch.tags, **stop})
            nodes += [
                Node(self._unlisted(f"{launch.id}-{n}", presumed), is_presumed=True) for n in range(launch.instances)
            ]
        return nodes

    def _is_here(self, row: Lease | PendingLaunch) -> bool:
        in_place = (row.cloud, row.region, row.pool) == (
            self._provider.cloud.name,
            self._provider.region,
            self._site.pool,
        )
        return in_place and time.time() < row.lease_end + SWEEP_LAG_S

    def _unlisted(self, id: str, row: Lease | PendingLaunch) -> Instance:
        tags = {
            Tag.NAME: row.annex,
            Tag.LAUNCHED_BY: row.user,
            **row.tags,
            Tag.LEASE_EXPIRES: format_time(row.lease_end),
        }
        cpus, state = self._purchaser.cpus_of(row.type), InstanceState.PENDING
        return Instance(id=id, type=row.type, state=state, cpus=cpus, launched_at=row.started_at, tags=tags)

    def snapshot(self, burst_after_s: float) -> Snapshot:
        ads = slots.ads(_FREE_OR_OURS)
        nodes = self.nodes(ads, slots.query("slot", _CLAIMED, [INSTANCE_ID, "RemoteOwner", "Cpus"]))
        for node in nodes:
            if self.is_ours(node.instance) and Tag.RESERVATION in node.instance.tags:
                self._learn_type(node)
        now = time.time()
        more = _FOR_BUDGETS if self._ledger.budgets(self._request.name) else ()
        jobs = queue.read(now - burst_after_s if burst_after_s else None, more)
        waiting = demand.sort_out(jobs.groups, self._expected.match, now, self._limit_of, self._request.limit_s)
        waiting = within_allowances(waiting, self._ledger, self._request.name, self._purchaser, now)
        return Snapshot(nodes, waiting, list(self._rooms(nodes, ads, waiting)), jobs.problems)

    def _learn_type(self, node: Node) -> None:
        name = node.instance.type
        shown = [slot for slot in node.slots if "CloudVMType" in slot and "AnnexState" in slot]
        if shown and not self._expected.knows(name):
            ad = slot_ads.to_remember(shown[0])
            self._state.remember_ad(self._purchaser.image_key, name, ad)
            self._expected.learn(name, ad)

    def _rooms(self, nodes: list[Node], ads: Sequence[Any], waiting: Waiting) -> Iterator[Room]:
        def admits(ad: Any, kind: str, index: int) -> bool:
            group = waiting.groups[index]
            return slot_ads.matches(self._expected.job_for(group, kind) if kind else group.ad, ad)

        gone = {each.id for each in self._listed if not each.alive}
        by_id = {node.id: node for node in nodes}
        for ad in ads:
            node = by_id.get(str(ad.get(INSTANCE_ID)))
            if ad.get("State") == "Unclaimed" and ad.get(INSTANCE_ID) not in gone and not (node and node.draining):
                slot_ads.as_if_open(ad)
                yield Room(
                    node.id if node else str(ad.get("Name")),
                    free_size(ad),
                    partial(admits, ad, ""),
                    node.awaited if node else (),
                )
        # One that is booting, or whose ad is missing, counts as empty: a missing ad never replaces a node.
        for node in nodes:
            if not node.slots and not node.draining and (capacity := self._purchaser.capacity_of(node.instance)):
                ad = self._expected.ad(capacity, node.instance.tags)
                end = node.instance.lease_end
                ad["AnnexVacateAt"] = end - lease_notice_s(end - node.instance.launched_at)
                yield Room(node.id, capacity.size, partial(admits, ad, capacity.type), node.awaited)
