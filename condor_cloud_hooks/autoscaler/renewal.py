"""What to do with the nodes that run: renew them, or drain them. Pure."""

from collections.abc import Sequence

from ..annex import BadValue, Tag, parse_time
from .nodes import Node

AHEAD_S = 30 * 60
# A renewal comes this much sooner, so that the lease is never less than AHEAD_S away.
SLACK_S = 5 * 60
RENEW_TO_S = 50 * 60


def to_renew(nodes: Sequence[Node], now: float) -> dict[str, int]:
    """The new end of each lease that is due. A draining node is renewed too: its jobs are meant to finish."""
    due = (node for node in nodes if node.busy and node.instance.lease_end < min(now + AHEAD_S + SLACK_S, _limit(node)))
    return {node.id: int(min(now + RENEW_TO_S, _limit(node))) for node in due}


def to_drain(nodes: Sequence[Node], cpus_over_total: float, now: float) -> dict[str, str]:
    drain = {node.id: "it nears its lease limit" for node in nodes if not node.draining and _nears_limit(node, now)}
    staying = [node for node in nodes if not (node.draining or node.id in drain)]
    cpus_over_total -= sum(node.instance.cpus for node in nodes) - sum(node.instance.cpus for node in staying)
    for node in sorted(staying, key=lambda node: (node.busy, node.used_cpus, node.id)):
        if cpus_over_total > 0:
            drain[node.id] = "the region is over --total-cpus"
            cpus_over_total -= node.instance.cpus
    return drain


def _limit(node: Node) -> float:
    try:
        return parse_time(node.instance.tags.get(Tag.LEASE_LIMIT, ""))
    except BadValue:
        return node.instance.lease_end


def _nears_limit(node: Node, now: float) -> bool:
    return _limit(node) - now < min(AHEAD_S, (_limit(node) - node.instance.launched_at) / 2)
