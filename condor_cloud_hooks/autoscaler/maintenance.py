"""Looks after an annex's running nodes: leases, retirement, lost instances, and nodes that do no work."""

from collections.abc import Callable, Collection, Sequence

from .. import console
from ..annex import Stop, Tag, format_time
from ..clouds.instance import Instance
from ..clouds.provider import Provider
from ..ledger.autoscaler_state import AutoscalerState, WatchedNode
from ..ledger.ledger import Ledger
from ..ledger.rows import EndReason
from ..pool import lost_nodes
from . import funding, needs, renewal
from .nodes import Node

MAX_USELESS_NODES = 3
SHORTEST_RENEWAL_S = 60
# After a longer gap between two passes, nothing is known of what happened in it.
WATCHED_WITHIN_S = 120


class Maintenance:
    def __init__(
        self, provider: Provider, ledger: Ledger, annex: str, say: Callable[[str], None], dry_run: bool
    ) -> None:
        self._provider, self._ledger, self._annex, self._say, self._dry_run = provider, ledger, annex, say, dry_run
        self._state = AutoscalerState(ledger.db, annex, provider.region)

    def observe(self, nodes: Sequence[Node], wanted: Collection[str], now: float) -> None:
        """Record what each node does. `wanted` names those that jobs should soon use."""
        with self._ledger.db.transaction():
            health, watched = self._state.health(), self._state.watched()
            seen = [WatchedNode(node.id) for node in nodes if not node.slots and node.id not in watched]
            for node in filter(lambda node: node.slots, nodes):
                worked = node.has_worked or (node.id in watched and watched[node.id].worked)
                seen.append(WatchedNode(node.id, True, node.busy, worked, node.id in wanted))
            self._state.watch(each for each in seen if each != watched.get(each.id))
            any_works = any(node.busy for node in nodes if node.instance.launched_at > health.last_useless_launch)
            self._state.set_health(health._replace(looked_at=now, useless=0 if any_works else health.useless))

    def handle_ends(self, now: float) -> None:
        """Requeue the jobs of ended instances, and stop the launches once several in a row have done no work."""
        watched, health = self._state.watched(), self._state.health()
        ended = [lease for lease in self._ledger.leases(watched).values() if lease.ended_at is not None]
        if not ended:
            return
        was_watching = now - (health.looked_at or 0) < WATCHED_WITHIN_S
        for lease in ended:
            node = watched[lease.id]
            self._say(f"{lease.id} has ended.")
            # One that a person or the cloud ended, or that was not needed after all, is no sign of a fault.
            if was_watching and lease.end_reason == EndReason.POWERED_OFF and not node.worked and node.passed_over:
                health = health._replace(useless=health.useless + 1, last_useless_launch=lease.started_at)
                if health.useless >= MAX_USELESS_NODES and not health.halted:
                    what = "got no job although jobs waited" if node.joined else "never joined the pool"
                    said = self._last_complaint(lease.id)
                    halted = f"{health.useless} nodes in a row did no work; {lease.id} {what} ({said})"
                    health = health._replace(halted=halted)
        with self._ledger.db.transaction():
            self._state.set_health(health)
            self._state.forget(lease.id for lease in ended)
        # A node that is only missing from the listing may still run its jobs.
        gone = [lease.id for lease in ended if lease.end_reason != EndReason.UNLISTED]
        if gone and not self._dry_run:
            lost_nodes.requeue_jobs_of(gone)

    def _last_complaint(self, id: str) -> str:
        """Read the console's last message, but for that of the idle timeout, which every such node has."""
        messages = [each for each in console.parse(self._provider.console(id)) if not each.is_idle_end]
        return str(messages[-1]) if messages else "no message"

    def maintain(self, nodes: Sequence[Node], cpus_over_total: float, now: float) -> None:
        last_seen_busy = {id for id, node in self._state.watched().items() if node.busy}
        decided = renewal.decide(nodes, last_seen_busy, cpus_over_total, now)
        drain = {node.id: reason for node, reason in decided.drain}
        wanted = {node.id: int(min(now + renewal.RENEW_TO_S, renewal.limit(node))) for node in decided.renew}
        granted = self._reserve(wanted, now) if wanted else {}
        for node in decided.renew:
            if granted.get(node.id) != wanted[node.id] and not node.draining:
                drain[node.id] = "the budget does not cover a longer lease"
            if granted.get(node.id, 0) < min(wanted[node.id], node.instance.lease_end + SHORTEST_RENEWAL_S):
                granted.pop(node.id, None)
        for end in sorted(set(granted.values())):
            renewed = [node.instance for node in decided.renew if granted.get(node.id) == end]
            self._say(f"Renewing {len(renewed)} busy node(s) until {format_time(end)}.")
            self.tag(renewed, Tag.LEASE_EXPIRES, format_time(end))
        for id, reason in drain.items():
            self._say(f"Draining {id}: {reason}.")
        self.tag([node.instance for node in nodes if node.id in drain], Tag.STOP, Stop.DRAIN)

    def tag(self, which: Sequence[Instance], key: Tag, value: str) -> None:
        if not self._dry_run:
            self._provider.set_tag([each.id for each in which], key, value)
        for instance in which:  # So that the next pass sees it before the cloud's listing does.
            instance.tags[key] = value

    def _reserve(self, wanted: dict[str, int], now: float) -> dict[str, float]:
        ledger, annex = self._ledger, self._annex
        with ledger.db.transaction():
            funds = ledger.funds(annex, now)
            granted: dict[str, float] = dict(wanted)
            if funds.left:
                granted = funding.grant_renewals(funds, needs.of_nodes(ledger, annex, now), wanted)
            ledger.record_promises(granted)
        return granted
