"""What the planner takes and gives."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from ..annex import MAX_DISK_GIB, MEMORY_STEP_MIB, SYSTEM_DISK_GIB, usable_memory_mib
from ..clouds.market import InstanceType


class Size(NamedTuple):
    cpus: int
    memory_mib: int
    gpus: int
    disk_mib: int

    @classmethod
    def requested(cls, cpus: float, memory_mib: float, gpus: float, disk_kib: float) -> "Size":
        """Round a job's requests up, as a partitionable slot does."""
        memory_steps = max(1, math.ceil(memory_mib / MEMORY_STEP_MIB))
        return cls(max(1, math.ceil(cpus)), memory_steps * MEMORY_STEP_MIB, math.ceil(gpus), math.ceil(disk_kib / 1024))

    def copies_in(self, room: "Size") -> int:
        return max(0, min([have // need for need, have in zip(self, room, strict=True) if need]))

    def is_among(self, too_small: Collection[tuple[int, int]]) -> bool:
        return not self.gpus and any(self.cpus <= cpus and self.memory_mib <= mib for cpus, mib in too_small)

    def less(self, job: "Size", count: int) -> "Size":
        return Size(*[have - count * need for have, need in zip(self, job, strict=True)])


NO_ROOM = Size(0, 0, 0, 0)


@dataclass(frozen=True)
class Demand:
    """Waiting jobs that are alike."""

    size: Size
    count: int
    # The instance types that they match; None for all.
    types: Collection[str] | None = None
    # Whether each takes all that its slot has, as with request_cpus = TARGET.Cpus.
    fills_slot: bool = False
    # How much longer a node lives for each doubling of the jobs on it, as a share, since it waits for the last.
    straggling: float = 0


@dataclass(frozen=True)
class Candidate:
    """A machine that the planner may choose."""

    type: str
    # What jobs can use of it.
    size: Size
    arch: str
    price: float
    # The type's own CPUs, where an image offers jobs another number.
    real_cpus: int | None = None

    @property
    def cpus(self) -> int:
        """As a limit on CPUs counts them."""
        return self.real_cpus or self.size.cpus

    @classmethod
    def of(cls, kind: InstanceType, disk_gib: int = MAX_DISK_GIB, price: float = 0) -> "Candidate":
        """Take the system's share off the type's memory and off the disk."""
        disk_mib = max(0, disk_gib - SYSTEM_DISK_GIB) * 1024
        size = Size(kind.cpus, usable_memory_mib(kind.memory_mib), kind.gpus, disk_mib)
        return cls(kind.name, size, kind.arch, price)


@dataclass(frozen=True)
class Room:
    """Free or booting capacity."""

    name: str
    size: Size
    # Whether it matches the demand of that index. Asked only where the job would fit.
    admits: Callable[[int], bool]
    # The sizes of job that it still waits for, and how many of each.
    reserved: tuple[tuple[Size, int], ...] = ()
    # A static slot takes one job, however small.
    is_static: bool = False
    # Whether the jobs that it waits for may be missing from the demands, as on another annex's node.
    keeps_reserved: bool = False
    # The sizes of job that it turns away.
    too_small: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Limits:
    instances: float = math.inf
    cpus: float = math.inf
    hourly_cost: float = math.inf

    def less(self, instances: float, cpus: float, hourly_cost: float) -> "Limits":
        """No limit stays none, even after an unknown price."""
        pairs = ((self.instances, instances), (self.cpus, cpus), (self.hourly_cost, hourly_cost))
        return Limits(*(limit if limit == math.inf else limit - used for limit, used in pairs))


@dataclass(frozen=True)
class Launch:
    candidate: Candidate
    count: int
    # The jobs on each of these nodes: how many, by the index of their demand.
    jobs: dict[int, int]
    disk_mib: int


@dataclass(frozen=True)
class Plan:
    launches: list[Launch]
    # How many jobs and why, by the index of their demand.
    unplaced: dict[int, tuple[int, str]]

    @property
    def hourly_cost(self) -> float:
        return sum(launch.count * launch.candidate.price for launch in self.launches)
