"""How autoscalers that share a ledger share jobs out: the cheapest that can serve a job does. Pure."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ..ledger.autoscaler_rows import Bid, Prospect
from .catalog import Catalog
from .snapshot import Match, Mismatch, Peer, WaitingJobs

# Prices that are closer than this are the same.
_MARGIN = 0.99


def prices(jobs: Sequence[WaitingJobs], types: Mapping[int, frozenset[str]], catalog: Catalog) -> dict[str, float]:
    """What one job of each kind costs an hour here. The count is rounded, so that bids seldom change."""
    counts: Counter[str] = Counter()
    for each in jobs:
        counts[each.kind] += each.count
    found = {}
    for index, usable in types.items():
        kind, match = jobs[index].kind, jobs[index].match
        if isinstance(match, Match):
            count = 1 if match.fills_slot else 1 << (counts[kind].bit_length() - 1)
            if cheapest := catalog.cheapest(match.packed_size, usable, count):
                found[kind] = cheapest[1]
    return found


def why_left_to_a_peer(kind: str, price: float, peers: Sequence[Peer]) -> str:
    offers = [
        (bid.price, peer.name) for peer in peers if (bid := peer.bids.get(kind)) and bid.prospect == Prospect.SERVES
    ]
    if offers and min(offers)[0] < _MARGIN * price:
        return f"the annex {min(offers)[1]} serves them for less"
    undecided = [peer.name for peer in peers if peer.is_looking and kind not in peer.bids]
    return f"the annex {undecided[0]} has yet to say whether it serves them for less" if undecided else ""


def bids(jobs: Sequence[WaitingJobs], price_of: Mapping[str, float], held_back: Collection[int]) -> list[Bid]:
    """An annex serves a kind only if it serves all its jobs, or a peer would leave the rest to it."""
    found: dict[str, set[Prospect]] = {}
    for index, each in enumerate(jobs):
        if isinstance(each.match, Mismatch):
            prospect = each.match.prospect
        else:
            prospect = Prospect.HELD_BACK if index in held_back or each.kind not in price_of else Prospect.SERVES
        found.setdefault(each.kind, set()).add(prospect)
    return [
        Bid(kind, Prospect.SERVES, price_of[kind])
        if each == {Prospect.SERVES}
        else Bid(kind, max(min(each), Prospect.HELD_BACK))
        for kind, each in found.items()
    ]


def is_ours_to_explain(name: str, own: Bid, peers: Sequence[Peer]) -> bool:
    """The annex that can do most for a job tells it why it waits."""
    if any(peer.is_looking and own.kind not in peer.bids for peer in peers):
        return False
    others = ((*bid[1:], peer.name) for peer in peers if (bid := peer.bids.get(own.kind)))
    return all((*own[1:], name) < other for other in others)
