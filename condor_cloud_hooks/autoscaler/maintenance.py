"""Looks after an annex's running nodes: leases, retirement, lost instances, spend, and nodes that do no work."""

from collections import Counter
from collections.abc import Callable, Sequence

from .. import console
from ..annex import Stop, Tag, format_time
from ..clouds.instance import Instance
from ..clouds.provider import Provider
from ..ledger.ledger import Ledger, OverBudget
from ..pool import lost_nodes
from . import renewal
from .nodes import Node

MAX_USELESS_NODES = 3
# After a longer gap between two passes, nothing is known of what happened in it.
WATCHED_WITHIN_S = 120


class Maintenance:
    """Acts on the running nodes, and keeps what it has seen of them in the ledger's notes."""

    def __init__(self, provider: Provider, ledger: Ledger, say: Callable[[str], None], dry_run: bool) -> None:
        self._provider, self._ledger, self._say, self._dry_run = provider, ledger, say, dry_run

    def observe(self, nodes: Sequence[Node], wanted: Sequence[str], now: float) -> None:
        """Record what each node does, and charge its jobs' owners. `wanted` names those that jobs should soon use."""
        notes = self._ledger.notes
        gap_s = now - notes.get("looked_at", 0)
        watched = gap_s < WATCHED_WITHIN_S
        records = notes.get("nodes", {})
        for node in nodes:
            record = records.setdefault(node.id, {})
            if node.slots:
                record |= {"joined": True, "busy": node.busy, "passed_over": node.id in wanted}
                record["worked"] = record.get("worked") or node.has_worked
        worked = any(node.busy for node in nodes if node.instance.launched_at > notes.get("last_useless_launch", 0))
        self._ledger.note(looked_at=now, nodes=records, **({"useless": 0} if worked else {}))
        if watched:
            prices = {each.id: each.price or 0 for each in self._ledger.open_leases()}
            dollars: Counter[str] = Counter()
            for node in nodes:
                per_cpu = (
                    prices.get(node.id, 0) * gap_s / 3600 / max(node.instance.cpus, sum(node.cpus_by_owner.values()), 1)
                )
                dollars.update({owner: cpus * per_cpu for owner, cpus in node.cpus_by_owner.items()})
            self._ledger.charge(dollars)

    def record_ends(self, ended: Sequence[Instance], now: float) -> None:
        """Requeue the jobs of ended instances, and stop the launches once several in a row have done no work."""
        if not ended:
            return
        notes = self._ledger.notes
        records, useless = notes.get("nodes", {}), notes.get("useless", 0)
        watched = now - notes.get("looked_at", 0) < WATCHED_WITHIN_S
        for instance in ended:
            record = records.pop(instance.id, None)
            self._say(f"{instance.id} has ended.")
            # One that a person or the cloud ended, or that was not needed after all, is no sign of a fault.
            by_itself = instance.ended_itself and Tag.STOP not in instance.tags
            if (
                watched
                and by_itself
                and record is not None
                and not record.get("worked")
                and record.get("passed_over", True)
            ):
                useless += 1
                self._ledger.note(last_useless_launch=instance.launched_at)
                if useless >= MAX_USELESS_NODES and not notes.get("halted"):
                    what = "got no job although jobs waited" if record.get("joined") else "never joined the pool"
                    said = self._last_complaint(instance)
                    notes["halted"] = f"{useless} nodes in a row did no work; {instance.id} {what} ({said})"
        self._ledger.note(nodes=records, useless=useless, halted=notes.get("halted", ""))
        if not self._dry_run:
            lost_nodes.requeue_jobs_of([instance.id for instance in ended])

    def _last_complaint(self, instance: Instance) -> str:
        """Read the console's last message, but for that of the idle timeout, which every such node has."""
        messages = [each for each in console.parse(self._provider.console(instance.id)) if not each.is_idle_end]
        return str(messages[-1]) if messages else "no message"

    def maintain(self, nodes: Sequence[Node], cpus_over_total: float, now: float) -> None:
        last_seen_busy = {id for id, record in self._ledger.notes.get("nodes", {}).items() if record.get("busy")}
        decided = renewal.decide(nodes, last_seen_busy, cpus_over_total, now)
        end, renewed = int(now + renewal.RENEW_TO_S), []
        drain = {node.id: reason for node, reason in decided.drain}
        for node in decided.renew:
            try:
                self._ledger.reserve_until({node.id: min(end, renewal.limit(node))})
                renewed.append(node.instance)
            except OverBudget:
                if not node.draining:
                    drain[node.id] = "the budget does not cover a longer lease"
        if renewed:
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
