"""Each instance as the cloud, the ledger, the collector and the schedds see it together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from .. import annex
from ..annex import BadValue, State, Tag
from ..clouds.instance import Instance
from ..planner.model import NO_ROOM, Size
from ..pool.classads import number, text

# Where an ad does not say how long it holds.
_AD_LIFETIME_S = 900


@dataclass(frozen=True)
class Node:
    instance: Instance
    # Of this autoscaler's annex.
    is_ours: bool = True
    # It stands for an instance that a launch of unknown outcome may have started, and has no id of the cloud's.
    is_presumed: bool = False
    # Whether there is fresh evidence that a job runs on it, and whose jobs the schedds say those are.
    busy: bool = False
    owners: frozenset[str] = frozenset()
    # The rest is from its ads. One that is overdue for an update counts as none.
    has_ad: bool = False
    # Why it takes no jobs, if it does not.
    closed: str = ""
    job_starts: int = 0
    used_cpus: float = 0
    # The most room that there would be in one slot, once one job has left.
    next_room: Size = NO_ROOM
    # It shows a job that the job's schedd does not.
    is_doubted: bool = False

    @classmethod
    def of(
        cls,
        instance: Instance,
        slots: Sequence[Any],
        claims: Sequence[Any],
        jobs: Sequence[Any],
        answered: Collection[str],
        is_ours: bool,
    ) -> "Node":
        """`slots` and `claims` are its fresh ads, and `jobs` is what the schedds named in `answered` run on it."""
        in_use = {text(job, "RemoteHost") for job in jobs}
        with_job = [claim for claim in claims if text(claim, "GlobalJobId")]
        checked = [claim for claim in with_job if text(claim, "GlobalJobId").partition("#")[0] in answered]
        closed = (slot for slot in slots if slot.get("AnnexState") in (State.DRAINING, State.EVICTING))
        free = max((size_of(slot) for slot in slots if slot.get("PartitionableSlot") is True), default=NO_ROOM)
        largest = max(map(size_of, (*claims, *(slot for slot in slots if not free.memory_mib))), default=NO_ROOM)
        return cls(
            instance,
            is_ours,
            busy=bool(jobs) or len(with_job) > len(checked),
            owners=frozenset(text(job, "User") for job in jobs),
            has_ad=bool(slots),
            closed=next((text(slot, "AnnexReason") or "it is closed" for slot in closed), ""),
            job_starts=int(sum(number(slot, "JobStarts", 0.0) for slot in slots)),
            used_cpus=sum(number(slot, "TotalSlotCpus", 0.0) - number(slot, "Cpus", 0.0) for slot in slots),
            next_room=free.less(largest, -1),
            is_doubted=any(text(claim, "Name") not in in_use for claim in checked),
        )

    @property
    def id(self) -> str:
        return self.instance.id

    @property
    def was_told_to_stop(self) -> bool:
        return Tag.STOP in self.instance.tags

    @property
    def draining(self) -> bool:
        return bool(self.closed) or self.was_told_to_stop

    @property
    def is_reserved(self) -> bool:
        return self.instance.tags.get(Tag.RESERVATION, "none") != "none"

    @property
    def awaited(self) -> tuple[tuple[Size, int], ...]:
        """The jobs that it was bought for and still waits for, in order."""
        try:
            reservation = annex.parse_reservation(self.instance.tags.get(Tag.RESERVATION, "none"))
        except BadValue:
            return ()
        # The node admits the sizes in order, so its CPUs in use tell how far it has got.
        used_cpus, awaited = self.used_cpus, []
        for cpus, memory_mib, gpus, count in reservation:
            started = min(count, int(used_cpus // cpus))
            if started == count:
                used_cpus -= started * cpus
            else:
                awaited.append((Size(cpus, memory_mib, gpus, 0), count - started))
                used_cpus = 0
        return tuple(awaited)


def size_of(slot: Any, prefix: str = "") -> Size:
    """What a slot has now. With the prefix TotalSlot, what it has when empty; with Total, what its machine has."""
    cpus, memory, gpus, disk_kib = (
        int(number(slot, prefix + name, 0.0)) for name in ("Cpus", "Memory", "GPUs", "Disk")
    )
    return Size(cpus, memory, gpus, disk_kib // 1024)


def is_fresh(slot: Any, now: float) -> bool:
    """A node updates its ads three times in their lifetime."""
    return now - number(slot, "LastHeardFrom", now) < number(slot, "ClassAdLifetime", float(_AD_LIFETIME_S)) / 2


def is_complete(slot: Any) -> bool:
    """Whether the probe and the watchdog have both added to a node's ad."""
    return "CloudVMType" in slot and "AnnexState" in slot
