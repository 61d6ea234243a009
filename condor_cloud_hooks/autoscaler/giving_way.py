"""Which nodes drain under a limit, so that others can be bought in their place. No job is stopped for it. Pure."""

from collections.abc import Collection, Mapping, Sequence

from ..ledger.autoscaler_rows import AutoscalerMemory
from ..planner.model import Launch, Limits
from .basket import Basket
from .catalog import Catalog
from .nodes import Node
from .snapshot import Match

# A busy node gives way to another owner's jobs only at this age, so that two owners cannot spend their time booting.
SHORTEST_STAY_S = 10 * 60
# A node that has drained for longer has long jobs, and is not waited for.
SOON_S = 30 * 60


def could_take(node: Node, match: Match, is_booting: bool) -> bool:
    """Whether such a job would find room there without a new node, when its turn comes."""
    if node.draining or node.instance.type not in match.possible_types:
        return False
    return is_booting or not node.has_ad or bool(match.size._replace(disk_mib=0).copies_in(node.next_room))


class GivingWay:
    def __init__(
        self, basket: Basket, catalog: Catalog, nodes: Sequence[Node], memory: AutoscalerMemory, now: float
    ) -> None:
        self._basket, self._catalog, self._now = basket, catalog, now
        self._leaving = [
            node
            for node in nodes
            if node.draining and not node.is_presumed and now < memory.nodes[node.id].draining_since + SOON_S
        ]
        self._staying = [node for node in nodes if node.has_ad and not node.draining]
        self.drain: dict[str, str] = {}

    def to_waiting_jobs(self, wanted: Collection[str]) -> None:
        """An idle node that no waiting job can use only takes up the limit."""
        for node in list(self._staying):
            if not (node.busy or node.used_cpus) and node.id not in wanted:
                self._retire(node, "waiting jobs cannot use it, and it counts towards a limit")

    def to_starved_jobs(self, launch: Launch, limits: Limits) -> None:
        """`limits` is what was free when its turn came."""
        old_enough = [node for node in self._staying if self._now > node.instance.launched_at + SHORTEST_STAY_S]
        for node in sorted(old_enough, key=lambda node: (node.busy, node.used_cpus, node.id)):
            if not self._basket.obstacle([launch], self._freed(limits, self._leaving)):
                return
            if self._basket.obstacle([launch], self._freed(limits, [*self._leaving, *old_enough])):
                return
            old_enough.remove(node)
            self._retire(node, "another owner's jobs need a node that the limits have no room for")

    def to_larger_nodes(self, left: Mapping[int, tuple[int, frozenset[str]]]) -> None:
        """Under a limit on instances, a node gives way if one of twice its size would be filled."""
        basket, catalog, limits = self._basket, self._catalog, self._basket.limits
        cpus = {index: count * basket.match(index).packed_size.cpus for index, (count, _) in left.items()}
        index = max(cpus, key=cpus.__getitem__)
        job_cpus, waiting_cpus = basket.match(index).packed_size.cpus, sum(cpus.values())
        smallest_first = sorted(self._staying, key=lambda node: (node.instance.cpus, node.used_cpus, node.id))
        for node in [*self._leaving, *smallest_first]:
            limits = self._freed(limits, [node])
            if not (launch := basket.largest_for(index, left[index][1], waiting_cpus // job_cpus, limits)):
                return
            filled_cpus, own = launch.jobs[index] * job_cpus, catalog.by_type.get(node.instance.type)
            if not (node.draining or node.id in self.drain):
                if filled_cpus < 2 * (own.size.cpus if own else node.instance.cpus) or basket.obstacle(
                    [launch], limits
                ):
                    return
                self.drain[node.id] = "a larger node takes its place under --max-instances"
            limits, waiting_cpus = (
                limits.less(1, launch.candidate.cpus, basket.price(launch)),
                waiting_cpus - filled_cpus,
            )

    def _retire(self, node: Node, reason: str) -> None:
        self.drain[node.id] = reason
        self._staying.remove(node)
        self._leaving.append(node)

    def _freed(self, limits: Limits, nodes: Sequence[Node]) -> Limits:
        prices = sum(self._catalog.price(node) for node in nodes)
        return limits.less(-len(nodes), -sum(node.instance.cpus for node in nodes), -prices)
