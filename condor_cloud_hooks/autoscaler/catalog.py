"""What the autoscaler may buy, and at what price. Pure."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..annex import MAX_DISK_GIB, SYSTEM_DISK_GIB, Tag
from ..clouds.instance import Instance
from ..clouds.market import Market, Offer
from ..planner import planner
from ..planner.model import Candidate, Demand, Launch, Limits, Plan, Size
from ..planner.packing import Array
from .nodes import Node

# Jobs often write more than they ask for, and the file system takes its share.
DISK_HEADROOM = 1.25
_KEPT_ANSWERS, _KEPT_PLANS = 10_000, 100


class Catalog:
    def __init__(
        self, market: Market, fixed_disk_gib: int | None, candidates: Sequence[Candidate], kept_disk_mib: int = 0
    ) -> None:
        """`kept_disk_mib` is what the image was seen to keep from jobs, beyond its root disk."""
        self.market, self._fixed_disk_gib, self._kept_disk_mib = market, fixed_disk_gib, kept_disk_mib
        self.candidates = sorted(candidates, key=lambda each: (each.price, each.type))
        self.by_type = {each.type: each for each in self.candidates}
        self._capacity = np.array([each.size for each in self.candidates]).reshape(-1, len(Size._fields))
        self.prices = np.array([each.price for each in self.candidates])
        self.gpu_types = frozenset(name for name, kind in market.types.items() if kind.gpus)
        self.real_cpus = np.array([each.cpus for each in self.candidates])
        self.without_gpus = functools.lru_cache(_KEPT_ANSWERS)(self._without_gpus)
        self._mask = functools.lru_cache(_KEPT_ANSWERS)(self._mask_of)
        self.copies = functools.lru_cache(_KEPT_ANSWERS // 10)(self._copies)
        self.pack = functools.lru_cache(_KEPT_PLANS)(self._pack)
        self.over = functools.lru_cache(_KEPT_ANSWERS)(self._over)
        self.sizes_under = functools.lru_cache(_KEPT_ANSWERS)(self._sizes_under)
        self.cheapest = functools.lru_cache(_KEPT_ANSWERS)(self._cheapest)

    @classmethod
    def of(cls, market: Market, fixed_disk_gib: int | None = None) -> "Catalog":
        """Of the types that have a known price."""
        candidates = []
        for name, kind in market.types.items():
            system_gib = market.system_disk_gib(name)
            if hourly := market.prices.hourly(name, fixed_disk_gib or system_gib):
                most_gib = int((MAX_DISK_GIB - system_gib) / DISK_HEADROOM)
                for_jobs_gib = fixed_disk_gib - system_gib if fixed_disk_gib else most_gib
                candidates.append(Candidate.of(kind, SYSTEM_DISK_GIB + max(1, for_jobs_gib), hourly.current))
        return cls(market, fixed_disk_gib, candidates)

    def with_sizes(self, sizes: Sequence[Size], kept_disk_mib: int) -> "Catalog":
        """Correct each candidate by what real nodes have shown."""
        less_mib = kept_disk_mib if self._fixed_disk_gib else 0
        candidates = [
            replace(each, size=size._replace(disk_mib=max(0, size.disk_mib - less_mib)), real_cpus=each.cpus)
            for each, size in zip(self.candidates, sizes, strict=True)
        ]
        return Catalog(self.market, self._fixed_disk_gib, candidates, kept_disk_mib)

    def has_enough(self, size: Size) -> Array:
        """For each candidate and each resource, whether it has what one such job needs."""
        return self._capacity >= size

    def _copies(self, size: Size, types: frozenset[str]) -> Array:
        """How many such jobs each candidate holds, cheapest first. It is 0 unless its type is among these."""
        needed = np.flatnonzero(size)
        return (self._capacity[:, needed] // np.array(size)[needed]).min(axis=1) * self._mask(types)

    def _without_gpus(self, types: frozenset[str]) -> frozenset[str]:
        return types if types.isdisjoint(self.gpu_types) else types - self.gpu_types

    def _pack(self, demands: tuple[Demand, ...], limits: Limits) -> Plan:
        return planner.plan(demands, self.candidates, limits)

    def _over(self, limits: Limits) -> frozenset[str]:
        """The types of which not even one fits the limits."""
        return frozenset(
            each.type for each in self.candidates if each.cpus > limits.cpus or each.price > limits.hourly_cost
        )

    def _sizes_under(self, price: float, arch: str) -> list[tuple[int, int]]:
        """The CPUs and memory of the types that cost less."""
        cheaper = (each for each in self.candidates if each.price < price and each.arch == arch and not each.size.gpus)
        return sorted({each.size[:2] for each in cheaper})

    def _mask_of(self, types: frozenset[str]) -> Array:
        return np.array([each.type in types for each in self.candidates], dtype=bool)

    def _cheapest(self, size: Size, types: frozenset[str], jobs: int = 1) -> tuple[Candidate, float] | None:
        """The type that alone runs so many such jobs for the least, and that price for each job."""
        copies = self.copies(size, types)
        if not copies.any():
            return None
        nodes: Array = -(-jobs // copies.clip(min=1))
        costs: Array = np.where(copies > 0, self.prices * nodes, math.inf)
        return self.candidates[int(costs.argmin())], float(costs.min()) / jobs

    def offer_for(self, launch: Launch) -> Offer:
        name = launch.candidate.type
        for_jobs_gib = math.ceil((DISK_HEADROOM * launch.disk_mib + self._kept_disk_mib) / 1024)
        return self.market.offer(name, self._fixed_disk_gib or self.market.system_disk_gib(name) + for_jobs_gib)

    def disk_for_jobs_mib(self, instance: Instance) -> int:
        """As its tag tells. Without one, no job is taken to lack disk there."""
        system_gib = self.market.system_disk_gib(instance.type) if instance.type in self.by_type else SYSTEM_DISK_GIB
        return max(1, (disk_gib(instance) or MAX_DISK_GIB) - system_gib) * 1024 - self._kept_disk_mib

    def highest_price(self, instance: Instance) -> float | None:
        """The most that the instance can cost an hour. None if that is unknown."""
        tagged_gib = disk_gib(instance)
        listed = self.market.prices.hourly(instance.type, tagged_gib) if tagged_gib else None
        return listed.highest if listed else None

    def price(self, node: Node) -> float:
        return node.tagged_price or self.highest_price(node.instance) or math.inf


def disk_gib(instance: Instance) -> int | None:
    tagged = instance.tags.get(Tag.DISK, "")
    return int(tagged) if tagged.isdecimal() else None
