"""What to do with the nodes that run: renew them, or drain them. Pure."""

from collections.abc import Mapping, Sequence

from ..annex import DEFAULT_VACATE_TIME_S
from .nodes import Node

AHEAD_S = 30 * 60
# A renewal comes this much sooner, so that the lease is never less than AHEAD_S away.
SLACK_S = 5 * 60
RENEW_TO_S = 50 * 60
SHORTEST_RENEWAL_S = 60
OUT_OF_MONEY = "the budget does not cover a longer lease"


def to_renew(nodes: Sequence[Node], now: float, covered_s: float = 0) -> dict[str, int]:
    """The new end of each lease that is due. A draining node is renewed too: its jobs are meant to finish.

    A lease covers its jobs' MaxRuntime, up to `covered_s` ahead, so that they outlast a dead autoscaler.
    """
    renewals = {}
    for node in nodes:
        needed = node.runtime_ends_at + DEFAULT_VACATE_TIME_S
        is_short = node.lease_end < now + AHEAD_S + SLACK_S or (
            node.lease_end < needed and node.lease_end < now + covered_s / 2
        )
        if is_short and node.busy and node.lease_end < node.lease_limit:
            end = max(now + RENEW_TO_S, min(needed + RENEW_TO_S, now + covered_s))
            renewals[node.id] = int(min(node.lease_limit, end))
    return renewals


def as_granted(
    nodes: Sequence[Node], wanted: Mapping[str, int], granted: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, str]]:
    """The leases that are worth moving, and the nodes to drain because the budget falls short for them."""
    due = [node for node in nodes if node.id in wanted]
    short = {node.id: OUT_OF_MONEY for node in due if granted.get(node.id) != wanted[node.id] and not node.draining}
    least = {node.id: min(wanted[node.id], node.lease_end + SHORTEST_RENEWAL_S) for node in due}
    return {id: granted[id] for id in least if granted.get(id, 0) >= least[id]}, short


def to_drain(nodes: Sequence[Node], cpus_over_total: float, now: float) -> dict[str, str]:
    drain = {node.id: "it nears its lease limit" for node in nodes if not node.draining and _nears_limit(node, now)}
    if cpus_over_total <= 0:
        return drain
    staying = [node for node in nodes if not (node.draining or node.id in drain)]
    cpus_over_total -= sum(node.instance.cpus for node in nodes) - sum(node.instance.cpus for node in staying)
    for node in sorted(staying, key=lambda node: (node.busy, node.used_cpus, node.id)):
        if cpus_over_total > 0:
            drain[node.id] = "the region is over --total-cpus"
            cpus_over_total -= node.instance.cpus
    return drain


def _nears_limit(node: Node, now: float) -> bool:
    left_s = node.lease_limit - now
    return left_s < AHEAD_S and left_s < (node.lease_limit - node.instance.launched_at) / 2
