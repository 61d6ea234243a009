"""Each instance as the cloud, the ledger, the collector and the schedds see it together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from .. import annex, price_tags
from ..annex import OPEN_TO_ANY, UNRESERVED, BadValue, State, Tag
from ..clouds.instance import Instance
from ..planner.model import NO_ROOM, Size
from ..pool.classads import number, text
from ..pool.jobs import Likeness, workflow_of

# Where an ad does not say how long it holds.
_AD_LIFETIME_S = 900


class JobOnNode(NamedTuple):
    # Of its slot, which the next job can take over.
    size: Size
    likeness: Likeness
    started_at: float
    max_runtime_s: float = 0
    workflow: str = ""

    @classmethod
    def of(cls, job: Any, claim: Any) -> "JobOnNode":
        started_at, max_runtime_s = number(job, "JobCurrentStartDate", 0.0), number(job, "MaxRuntime", 0.0)
        return cls(size_of(claim), Likeness.of(job), started_at, max(0, max_runtime_s), workflow_of(job))


@dataclass(frozen=True)
class Node:
    """As of one look. It keeps what it has read from its tags."""

    instance: Instance
    # Of this autoscaler's annex.
    is_ours: bool = True
    # It stands for an instance that a launch of unknown outcome may have started, and has no id of the cloud's.
    is_presumed: bool = False
    # Whether there is fresh evidence that a job runs on it, and whose jobs the schedds say those are.
    busy: bool = False
    owners: frozenset[str] = frozenset()
    jobs: Sequence[JobOnNode] = ()
    # The rest is from its ads. One that is overdue for an update counts as none.
    has_ad: bool = False
    # Why it takes no jobs, if it does not.
    closed: str = ""
    job_starts: int = 0
    # By its own clock. 0 if that is unknown, and while it is not idle.
    joined_at: float = 0
    idle_since: float = 0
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
        by_name = {text(claim, "Name"): claim for claim in claims}
        return cls(
            instance,
            is_ours,
            busy=bool(jobs) or len(with_job) > len(checked),
            owners=frozenset(text(job, "User") for job in jobs),
            jobs=[JobOnNode.of(job, by_name.get(text(job, "RemoteHost"), {})) for job in jobs],
            has_ad=bool(slots),
            joined_at=min((number(slot, "DaemonStartTime", 0.0) for slot in slots), default=0),
            idle_since=min((number(slot, "AnnexIdleSince", 0.0) for slot in slots), default=0),
            closed=next((text(slot, "AnnexReason") or "it is closed" for slot in closed), ""),
            job_starts=int(sum(number(slot, "JobStarts", 0.0) for slot in slots)),
            used_cpus=sum(number(slot, "TotalSlotCpus", 0.0) - number(slot, "Cpus", 0.0) for slot in slots),
            next_room=free.less(largest, -1),
            is_doubted=any(text(claim, "Name") not in in_use for claim in checked),
        )

    @cached_property
    def id(self) -> str:
        return self.instance.id

    @cached_property
    def lease_end(self) -> float:
        return self.instance.lease_end

    @cached_property
    def lease_limit(self) -> float:
        try:
            return annex.parse_time(self.instance.tags.get(Tag.LEASE_LIMIT, ""))
        except BadValue:
            return self.lease_end

    @cached_property
    def runtime_ends_at(self) -> float:
        """When the last MaxRuntime of its jobs is over. 0 if none has one."""
        return max((job.started_at + job.max_runtime_s for job in self.jobs if job.max_runtime_s), default=0)

    @cached_property
    def tagged_price(self) -> float | None:
        return price_tags.read(self.instance.tags, self.instance.zone).current

    @cached_property
    def was_told_to_stop(self) -> bool:
        return Tag.STOP in self.instance.tags

    @cached_property
    def draining(self) -> bool:
        return bool(self.closed) or self.was_told_to_stop

    @cached_property
    def is_reserved(self) -> bool:
        return self.instance.tags.get(Tag.RESERVATION, UNRESERVED) not in (UNRESERVED, OPEN_TO_ANY)

    @cached_property
    def is_idle(self) -> bool:
        return bool(self.idle_since) and not (self.busy or self.used_cpus)

    @cached_property
    def too_small(self) -> tuple[tuple[int, int], ...]:
        return annex.too_small(self.instance.tags)

    @cached_property
    def awaited(self) -> tuple[tuple[Size, int], ...]:
        """The jobs that it was bought for and still waits for, in order."""
        try:
            reservation = annex.parse_reservation(self.instance.tags.get(Tag.RESERVATION, UNRESERVED))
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
