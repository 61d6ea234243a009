"""Which waiting jobs the free and booting slots will take. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .model import NO_ROOM, Demand, Room
from .planner import hardest_first


class Absorption(NamedTuple):
    # How many jobs of each demand no room takes.
    left: list[int]
    # By the room's name, how many jobs of each demand it takes.
    taken: dict[str, Counter[int]]


def absorb(demands: Sequence[Demand], rooms: Sequence[Room], last: Collection[int] = ()) -> Absorption:
    """Fill the rooms. The demands in `last` get only what the others leave."""
    left, sizes = [demand.count for demand in demands], [room.size for room in rooms]
    taken: defaultdict[str, Counter[int]] = defaultdict(Counter)
    waiting = (index for index, count in enumerate(left) if count)
    in_order = sorted(waiting, key=lambda index: (index in last, hardest_first(demands[index].size)))
    by_size = defaultdict(list)
    for index in in_order:
        by_size[demands[index].size[:3]].append(index)

    def take(at: int, index: int, most: float) -> int:
        takes_all = rooms[at].is_static or demands[index].fills_slot
        count = int(min(most, left[index], demands[index].size.copies_in(sizes[at]), 1 if takes_all else math.inf))
        if not count or demands[index].size.is_among(rooms[at].too_small) or not rooms[at].admits(index):
            return 0
        left[index] -= count
        sizes[at] = NO_ROOM if takes_all else sizes[at].less(demands[index].size, count)
        taken[rooms[at].name][index] += count
        return count

    for at, room in enumerate(rooms):
        for size, count in room.reserved:
            for index in by_size[size[:3]]:
                count -= take(at, index, count)
            if room.keeps_reserved:
                sizes[at] = sizes[at].less(size, count)
    smallest_first = sorted(range(len(rooms)), key=lambda at: hardest_first(sizes[at]), reverse=True)
    for index in in_order:
        smallest_first = [at for at in smallest_first if sizes[at].cpus > 0]
        for at in smallest_first:
            if not left[index]:
                break
            take(at, index, math.inf)
    return Absorption(left, dict(taken))
