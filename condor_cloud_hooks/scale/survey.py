"""What the autoscaler sees: the pool's nodes, the jobs that wait, and the room that they could take."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from ..annex import Tag, lease_notice_s
from ..aws import instances
from ..aws.account import Account
from ..aws.instances import Instance
from ..manage.create import Request
from ..manage.ledger import Ledger
from ..pool import queue, slots
from ..pool.site import Site
from . import demand, fleet_view, machines, planner
from .demand import Waiting
from .fleet_view import Node
from .machines import Machines
from .model import Room
from .supply import Supply

_FREE_OR_OURS = 'DynamicSlot =!= true && (isString(EC2InstanceID) || (State == "Unclaimed" && Cpus > 0))'
_CLAIMED = 'isString(EC2InstanceID) && State == "Claimed"'


@dataclass(frozen=True)
class Look:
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


class Survey:
    def __init__(self, account: Account, site: Site, request: Request, ledger: Ledger, supply: Supply) -> None:
        self._account, self._site, self._request, self._ledger, self._supply = account, site, request, ledger, supply
        self._listed: list[Instance] = []
        self._limit_of = cache(queue.concurrency_limit)
        tags: dict[str, str] = {Tag.NAME: request.name, **request.owner_tags}
        facts = {"CloudRegion": account.region, "CloudInterruptible": request.spot}
        self._machines = Machines(supply.offers, tags, facts, bool(request.image or request.user_data))
        for name, ad in ledger.seen_ads(supply.image_key).items():
            self._machines.learn(name, ad)

    def is_ours(self, instance: Instance) -> bool:
        return (instance.name, instance.launched_by) == (self._request.name, self._site.user)

    def list_instances(self) -> list[Instance]:
        """Later looks use this listing. Returns this annex's part of it."""
        in_pool = instances.with_tags(self._account, {Tag.POOL: self._site.pool})
        # A terminated instance loses its tags, so those of the ledger's leases are found by id, and given them back.
        leased = {lease.id: lease.tags for lease in self._ledger.open_leases(of_all_annexes=True) if lease.type}
        untagged = instances.with_ids(self._account, leased.keys() - {each.id for each in in_pool})
        found = [
            each if each.exists else replace(each, tags={**leased.get(each.id, {}), **each.tags})
            for each in (*in_pool, *untagged)
        ]
        self._listed = [each for each in found if Tag.NAME in each.tags]
        return [each for each in self._listed if self.is_ours(each)]

    def nodes(self, ads: Sequence[Any], claims: Sequence[Any]) -> list[Node]:
        leases = self._ledger.open_leases(of_all_annexes=True)
        return fleet_view.combine(self._listed, leases, self._supply.market.types, ads, claims)

    def look(self, burst_after_s: float) -> Look:
        ads = slots.ads(_FREE_OR_OURS)
        nodes = self.nodes(ads, slots.query("slot", _CLAIMED, ["EC2InstanceID", "RemoteOwner", "Cpus"]))
        for node in nodes:
            if self.is_ours(node.instance) and Tag.RESERVATION in node.instance.tags:
                self._learn_type(node)
        now = time.time()
        jobs = queue.read(now - burst_after_s if burst_after_s else None)
        waiting = demand.sort_out(jobs.groups, self._machines.match, now, self._limit_of, self._request.limit_s)
        return Look(nodes, waiting, list(self._rooms(nodes, ads, waiting)), jobs.problems)

    def _learn_type(self, node: Node) -> None:
        name = node.instance.type
        shown = [slot for slot in node.slots if "CloudVMType" in slot and "AnnexState" in slot]
        if shown and not self._machines.knows(name):
            self._ledger.remember_ad(self._supply.image_key, name, ad := machines.to_remember(shown[0]))
            self._machines.learn(name, ad)

    def _rooms(self, nodes: list[Node], ads: Sequence[Any], waiting: Waiting) -> Iterator[Room]:
        def admits(ad: Any, kind: str, index: int) -> bool:
            return machines.matches(
                self._machines.job_for(waiting.groups[index], kind) if kind else waiting.groups[index].ad, ad
            )

        gone = {each.id for each in self._listed if not each.alive}
        by_id = {node.id: node for node in nodes}
        for ad in ads:
            node = by_id.get(str(ad.get("EC2InstanceID")))
            if ad.get("State") == "Unclaimed" and ad.get("EC2InstanceID") not in gone and not (node and node.draining):
                machines.as_if_open(ad)
                yield Room(
                    node.id if node else str(ad.get("Name")),
                    fleet_view.free_size(ad),
                    partial(admits, ad, ""),
                    node.awaited if node else (),
                )
        # One that is booting, or whose ad is missing, counts as empty: a missing ad never replaces a node.
        for node in nodes:
            if not node.slots and not node.draining and (offer := self._supply.offer_of(node.instance)):
                ad = self._machines.ad(offer, node.instance.tags)
                end = node.instance.lease_end
                ad["AnnexVacateAt"] = end - lease_notice_s(end - node.instance.launched_at)
                yield Room(node.id, offer.size, partial(admits, ad, offer.type), node.awaited)
