"""Carries out what was decided about running nodes: renewals, drains and reservations."""

from collections.abc import Callable, Mapping, Sequence

from ..annex import Stop, Tag, format_time
from ..clouds.instance import Instance
from ..clouds.provider import Provider
from ..ledger.ledger import Ledger
from . import funding, needs, renewal
from .nodes import Node


class Maintenance:
    def __init__(
        self, provider: Provider, ledger: Ledger, annex: str, say: Callable[[str], None], dry_run: bool
    ) -> None:
        self._provider, self._ledger, self._annex, self._say, self._dry_run = provider, ledger, annex, say, dry_run

    def renew(self, nodes: Sequence[Node], wanted: Mapping[str, int], now: float) -> dict[str, str]:
        """Move the leases as far as the budget goes. Return the nodes that it falls short for, to be drained."""
        granted, short = renewal.as_granted(nodes, wanted, self._reserve(wanted, now) if wanted else {})
        for end in sorted(set(granted.values())):
            renewed = [node.instance for node in nodes if granted.get(node.id) == end]
            self._say(f"Renewing {len(renewed)} busy node(s) until {format_time(end)}.")
            self._tag(renewed, Tag.LEASE_EXPIRES, format_time(end))
        return short

    def drain(self, nodes: Sequence[Node], reasons: Mapping[str, str]) -> None:
        for id, reason in reasons.items():
            self._say(f"Draining {id}: {reason}.")
        self._tag([node.instance for node in nodes if node.id in reasons], Tag.STOP, Stop.DRAIN)

    def unreserve(self, nodes: Sequence[Node], values: Mapping[str, str]) -> None:
        for value in sorted(set(values.values())):
            self._tag([node.instance for node in nodes if values.get(node.id) == value], Tag.RESERVATION, value)

    def _tag(self, which: Sequence[Instance], key: Tag, value: str) -> None:
        if which and not self._dry_run:
            self._provider.set_tag([each.id for each in which], key, value)
        for instance in which:  # So that the next pass sees it before the cloud's listing does.
            instance.tags[key] = value

    def _reserve(self, wanted: Mapping[str, int], now: float) -> dict[str, float]:
        ledger, annex = self._ledger, self._annex
        with ledger.db.transaction():
            funds = ledger.funds(annex, now)
            granted: dict[str, float] = dict(wanted)
            if funds.left:
                granted = funding.grant_renewals(funds, needs.of_nodes(ledger, annex, now), wanted)
            ledger.record_promises(granted)
        return granted
