"""Which idle nodes to let go, because keeping them is likely to cost more than booting others. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ..annex import NEVER
from ..ledger.autoscaler_rows import AutoscalerMemory
from ..planner.absorption import absorb
from ..planner.model import NO_ROOM, Demand
from . import watching
from .nodes import Node
from .snapshot import Match, Prospects, Rules

RELEASED = "it is idle, and no waiting job can use it"
# An idle node is kept for these shares of a boot: usually, and while a workflow may be about to submit its next stage.
KEPT, KEPT_FOR_A_WORKFLOW = 0.1, 0.5
# A node's ad and a new job each take a moment to be seen.
SHORTEST_KEPT_S = 2


class Releases(NamedTuple):
    nodes: list[Node]
    # When the next one is due.
    due_at: float


def idle_nodes(
    nodes: Sequence[Node],
    prospects: Prospects,
    wanting: Sequence[int],
    memory: AutoscalerMemory,
    rules: Rules,
    now: float,
) -> Releases:
    """`wanting` counts the jobs that could start. A node that `create` started keeps to its own timeout."""
    idle = [node for node in nodes if node.is_idle and not node.draining and memory.watched(node.id).image]
    if not (idle and rules.releases):
        return Releases([], NEVER)
    ids = {node.id for node in idle}
    demands = [
        Demand(each.match.size, count) if isinstance(each.match, Match) else Demand(NO_ROOM, 0)
        for each, count in zip(prospects.jobs, wanting, strict=True)
    ]
    wanted = absorb(demands, [room for room in prospects.rooms if room.name in ids]).taken
    boot_s = watching.boot_s(memory, rules.max_wait_s)
    has_workflow = any(now < each.seen_at + boot_s for each in memory.delays.values())
    released, due_at = [], NEVER
    latest_first = sorted((node for node in idle if node.id not in wanted), key=lambda node: -node.idle_since)
    for place, node in enumerate(latest_first, 1):
        # The next stage may need one node, and is less likely to need each further one.
        share = max(KEPT, KEPT_FOR_A_WORKFLOW / place if has_workflow else 0)
        if (until := node.idle_since + max(SHORTEST_KEPT_S, share * boot_s)) <= now:
            released.append(node)
        else:
            due_at = min(due_at, until)
    return Releases(released, due_at)
