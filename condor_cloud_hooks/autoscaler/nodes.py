"""Each instance as the cloud, the ledger and the collector see it together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import annex
from ..annex import BadValue, State, Tag
from ..clouds.instance import Instance
from ..planner.model import Size
from ..pool.classads import number
from ..pool.slots import INSTANCE_ID


@dataclass(frozen=True)
class Node:
    instance: Instance
    # Its ads, without those of dynamic slots. Empty if the collector lists none.
    slots: Sequence[Any] = ()
    # The CPUs that each owner's jobs have.
    cpus_by_owner: Mapping[str, float] = field(default_factory=dict)
    # It stands for an instance that a launch of unknown outcome may have started, and has no id of the cloud's.
    is_presumed: bool = False

    @property
    def id(self) -> str:
        return self.instance.id

    @property
    def busy(self) -> bool:
        if self.cpus_by_owner:  # A claim shows at once, and the watchdog's word only after its next run.
            return True
        return any(number(slot, "AnnexIdleSince", None) is None and "AnnexState" in slot for slot in self.slots)

    @property
    def has_worked(self) -> bool:
        return self.busy or any(number(slot, "JobStarts", 0.0) for slot in self.slots)

    @property
    def draining(self) -> bool:
        closed = any(slot.get("AnnexState") in (State.DRAINING, State.EVICTING) for slot in self.slots)
        return closed or Tag.STOP in self.instance.tags

    @property
    def awaited(self) -> tuple[tuple[Size, int], ...]:
        """The jobs that it was bought for and still waits for, in order."""
        try:
            reservation = annex.parse_reservation(self.instance.tags.get(Tag.RESERVATION, "none"))
        except BadValue:
            return ()
        # The node admits the sizes in order, so its CPUs in use tell how far it has got.
        used_cpus = sum(number(slot, "TotalSlotCpus", 0.0) - number(slot, "Cpus", 0.0) for slot in self.slots)
        awaited = []
        for cpus, memory_mib, gpus, count in reservation:
            started = min(count, int(used_cpus // cpus))
            if started == count:
                used_cpus -= started * cpus
            else:
                awaited.append((Size(cpus, memory_mib, gpus, 0), count - started))
                used_cpus = 0
        return tuple(awaited)


def free_size(slot: Any) -> Size:
    cpus, memory, gpus, disk_kib = (int(number(slot, name, 0.0)) for name in ("Cpus", "Memory", "GPUs", "Disk"))
    return Size(cpus, memory, gpus, disk_kib // 1024)


def combine(instances: Iterable[Instance], slots: Iterable[Any], claims: Iterable[Mapping[str, Any]]) -> list[Node]:
    """Join each live instance to its ads."""
    ads: defaultdict[str, list[Any]] = defaultdict(list)
    owners: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for slot in slots:
        ads[str(slot.get(INSTANCE_ID))].append(slot)
    for claim in claims:
        owners[str(claim.get(INSTANCE_ID))][str(claim.get("RemoteOwner"))] += number(claim, "Cpus", 0.0)
    return [Node(each, ads[each.id], owners[each.id]) for each in instances if each.alive]
