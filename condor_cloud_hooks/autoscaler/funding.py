"""Sharing an annex's budget out: started work comes before new work, and no owner may hold it all. Pure."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..annex import DEFAULT_VACATE_TIME_S, SWEEP_LAG_S
from ..ledger.funds import Funds
from ..ledger.run_times import RunTime

# What a node needs beyond its job's run time: to boot and take the job, and to outlast it by the vacate time.
BOOT_S, FINISH_S = 300, DEFAULT_VACATE_TIME_S + 60
# Of what is free, one owner's jobs may hold this much beyond the usual lease.
OWNERS_SHARE = 2 / 3
BUDGET_REACHED = "the budget is reached"
HELD_BACK = f"{BUDGET_REACHED}, but for what running jobs are expected to need"
SHARE_REACHED = "their owner's long jobs hold as much of the budget as one owner may"


class NodeNeed(NamedTuple):
    """A node, and until when its jobs are expected to need it."""

    id: str
    highest_price: float
    lease_end: float
    # 0 if it has no job, and waits for none.
    needed_until: float = 0
    # The same, by those jobs alone whose run time is no guess.
    surely_until: float = 0
    # Of the job that needs it longest.
    owner: str = ""
    # When its oldest job started.
    busy_since: float = float("inf")


class Purchase(NamedTuple):
    """Prices are of all its nodes together."""

    price: float
    highest_price: float
    needed_for_s: float
    owner: str


def grant_renewals(funds: Funds, nodes: Sequence[NodeNeed], wanted: Mapping[str, float]) -> dict[str, float]:
    """Return the new end of each lease that is wanted longer, as far as the money goes. It may be the old one."""
    funds, paid_until, granted = funds.copy(), {node.id: node.lease_end for node in nodes}, {}
    oldest_first = sorted(nodes, key=lambda node: (node.busy_since, node.id))
    for node in oldest_first:
        start, end = node.lease_end + SWEEP_LAG_S, node.surely_until + SWEEP_LAG_S
        if end > start and funds.take_if_covered(node.highest_price, start, end):
            paid_until[node.id] = node.surely_until
    for node in oldest_first:
        if node.id in wanted:
            start = paid_until[node.id] + SWEEP_LAG_S
            end = min(wanted[node.id], funds.last_until(node.highest_price, start) - SWEEP_LAG_S) // 1
            funds.take(node.highest_price, start, end + SWEEP_LAG_S)
            granted[node.id] = end
    return granted


def need_for(idle: NodeNeed, jobs: Sequence[tuple[float, RunTime, str]]) -> NodeNeed:
    """`jobs` has the start, the expected run time and the owner of each job on the node."""
    ends = [(started_at + each.seconds + FINISH_S, each.is_guess, owner) for started_at, each, owner in jobs]
    until, _, owner = max(ends, key=lambda end: end[0])
    surely = max((end for end, is_guess, _ in ends if not is_guess), default=0)
    return idle._replace(needed_until=until, surely_until=surely, owner=owner, busy_since=min(job[0] for job in jobs))


@dataclass(frozen=True)
class Purse:
    """What launches may spend."""

    funds: Funds
    nodes: Sequence[NodeNeed]
    usual_lease_s: float
    # Whether the annex admits several owners.
    is_shared: bool
    now: float

    def obstacle(self, purchases: Sequence[Purchase]) -> str:
        """Why these cannot all be bought. Empty if they can."""
        if not self.funds.left:
            return ""
        if not self._covers(self.funds, purchases, self.now):
            return BUDGET_REACHED
        if not self._covers(self._free, purchases, self.now):
            return HELD_BACK
        by_owner = defaultdict(list)
        for each in purchases if self.is_shared else ():
            by_owner[each.owner].append(each)
        fair = all(self._covers(self._share_of(owner), own, self._usual_end) for owner, own in by_owner.items())
        return "" if fair else SHARE_REACHED

    def has_in_hand(self, purchases: Sequence[Purchase], seconds: float) -> bool:
        """Whether these and all the nodes could run for so much longer than they are needed."""
        hourly = sum(node.highest_price for node in self.nodes) + sum(each.highest_price for each in purchases)
        return not self.funds.left or self._covers(
            self._free, [*purchases, Purchase(hourly, hourly, seconds, "")], self.now
        )

    @cached_property
    def _free(self) -> Funds:
        free = self.funds.copy()
        for node in self.nodes:
            free.take(node.highest_price, node.lease_end + SWEEP_LAG_S, node.needed_until + SWEEP_LAG_S)
        return free

    @property
    def _usual_end(self) -> float:
        return self.now + self.usual_lease_s + SWEEP_LAG_S

    def _share_of(self, owner: str) -> Funds:
        held = Funds(dict.fromkeys(self.funds.left, 0))
        for node in self.nodes:
            if node.owner == owner:
                held.take(-node.highest_price, self._usual_end, max(node.lease_end, node.needed_until) + SWEEP_LAG_S)
        return Funds({span: OWNERS_SHARE * (self._free.left[span] + own) - own for span, own in held.left.items()})

    def _covers(self, funds: Funds, purchases: Sequence[Purchase], start: float) -> bool:
        funds = funds.copy()
        ends = ((each.highest_price, self.now + each.needed_for_s + SWEEP_LAG_S) for each in purchases)
        return all(funds.take_if_covered(hourly, start, end) for hourly, end in ends)


def most_affordable(counts: Mapping[int, int], is_affordable: Callable[[dict[int, int]], bool]) -> dict[int, int]:
    """Take as many jobs as can be afforded, in the order given. `counts` holds how many there are of each demand."""

    def first(total: int) -> dict[int, int]:
        taken = {}
        for index, count in counts.items():
            taken[index] = min(count, total)
            total -= taken[index]
        return taken

    return first(
        bisect.bisect_left(range(1, sum(counts.values()) + 1), True, key=lambda n: not is_affordable(first(n)))
    )
