"""What to do with the nodes that run: renew them, or drain them. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..annex import BadValue, Tag, parse_time
from .nodes import Node

AHEAD_S = 30 * 60
# A renewal comes this much sooner, so that the lease is never less than AHEAD_S away.
SLACK_S = 5 * 60
RENEW_TO_S = 50 * 60


@dataclass(frozen=True)
class Renewals:
    renew: list[Node]
    # Each with the reason.
    drain: list[tuple[Node, str]]


def decide(nodes: Sequence[Node], last_seen_busy: Collection[str], cpus_over_total: float, now: float) -> Renewals:
    """Choose the nodes to renew and to drain. One whose ad is missing is taken to be as it was last seen."""

    def busy(node: Node) -> bool:
        return node.busy if node.slots else node.id in last_seen_busy

    drain = [(node, "it nears its lease limit") for node in nodes if not node.draining and _nears_limit(node, now)]
    leaving = {node.id for node in nodes if node.draining} | {node.id for node, _ in drain}
    cpus_over_total -= sum(node.instance.cpus for node in nodes if node.id in leaving)
    for node in sorted(nodes, key=lambda node: (busy(node), sum(node.cpus_by_owner.values()), node.id)):
        if cpus_over_total > 0 and node.id not in leaving:
            drain.append((node, "the region is over --total-cpus"))
            cpus_over_total -= node.instance.cpus
    # A draining node is renewed too: its jobs are meant to finish.
    due = (node for node in nodes if busy(node) and node.instance.lease_end < min(now + AHEAD_S + SLACK_S, limit(node)))
    return Renewals(sorted(due, key=lambda node: node.instance.lease_end), drain)


def limit(node: Node) -> float:
    try:
        return parse_time(node.instance.tags.get(Tag.LEASE_LIMIT, ""))
    except BadValue:
        return node.instance.lease_end


def _nears_limit(node: Node, now: float) -> bool:
    return limit(node) - now < min(AHEAD_S, (limit(node) - node.instance.launched_at) / 2)
