"""The room that waiting jobs could take: free slots, claims that are about to start a job, and booting nodes."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..annex import DEFAULT_VACATE_TIME_S, lease_notice_s, renewed_until
from ..planner.model import Candidate, Room
from ..pool import slot_ads
from ..pool.classads import text
from ..pool.jobs import JobGroup
from . import nodes
from .expected_ads import ExpectedAds
from .node_observer import PoolView
from .nodes import Node
from .purchasing import Stock


def of_pool(pool: PoolView, stock: Stock, expected: ExpectedAds, groups: Sequence[JobGroup]) -> Iterator[Room]:
    def room(name: str, slot: Any, node: Node | None) -> Room:
        is_static = slot.get("PartitionableSlot") is not True
        reserved = node.awaited if node and not is_static else ()
        of_another = bool(node and not node.is_ours)
        return Room(
            name,
            nodes.size_of(slot),
            lambda index: slot_ads.matches(groups[index].ad, slot),
            reserved,
            is_static,
            of_another,
            node.too_small if node else (),
        )

    def is_of_user(user: str, index: int) -> bool:
        return text(groups[index].ad, "User") == user

    for slot in pool.other_slots:
        if slot.get("State") == "Unclaimed":
            slot_ads.as_if_open(slot)
            yield room(text(slot, "Name"), slot, None)
    for node in pool.nodes:
        for slot in pool.node_slots.get(node.id, ()):
            if slot.get("State") == "Unclaimed":
                slot_ads.as_if_open(slot)
                yield room(node.id, slot, node)
        for claim in pool.unused_claims.get(node.id, ()):  # Its job is still idle for a moment.
            yield Room(
                node.id, nodes.size_of(claim), functools.partial(is_of_user, text(claim, "RemoteUser")), is_static=True
            )
        if not (node.has_ad or node.busy or node.draining):
            yield from (room(node.id, slot, node) for slot in _slots_to_come(node, stock, expected))


def _slots_to_come(node: Node, stock: Stock, expected: ExpectedAds) -> list[Any]:
    """Of any annex's node, if its type is one that is known here."""
    instance, catalog = node.instance, expected.catalog
    if node.is_ours and instance.type in catalog.by_type:
        candidate, (size, count) = catalog.by_type[instance.type], expected.slots[instance.type]
    elif kind := stock.all_types.get(instance.type):
        size, count = (candidate := Candidate.of(kind)).size, 1
    else:
        return []
    ad = expected.ad(
        candidate,
        size._replace(disk_mib=catalog.disk_for_jobs_mib(instance)),
        instance.tags,
        node.is_ours and instance.type in catalog.by_type,
    )
    if instance.lease_end < math.inf:
        ad["AnnexVacateAt"] = instance.lease_end - lease_notice_s(instance.lease_end - instance.launched_at)
        ad["AnnexFinishBy"] = max(ad["AnnexVacateAt"], renewed_until(instance.tags) - DEFAULT_VACATE_TIME_S)
    return [ad] * count
