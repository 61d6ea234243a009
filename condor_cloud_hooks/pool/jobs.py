"""What a user's waiting annex jobs ask for."""

from collections import Counter
from dataclasses import dataclass

from .. import condor

_NUMBERS = ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGpus", "MaxRuntime")


@dataclass(frozen=True)
class Needs:
    # EC2's names of the architectures that would do.
    archs: tuple[str, ...]
    cpus: float
    memory_mib: float
    disk_kib: float
    gpus: float
    runtime_s: float
    container: bool


def waiting(owner: str, annex: str) -> Counter[Needs]:
    """Of the jobs on this access point."""
    from . import queue, requirements  # Late: most commands need no ClassAds.

    wants = f"(TargetAnnexName =?= undefined ? MayUseAWS =?= true : TargetAnnexName =?= {condor.literal(annex)})"
    constraint = f"JobStatus == {queue.IDLE} && Owner == {condor.literal(owner)} && {wants}"
    found: Counter[Needs] = Counter()
    for group in queue.local_groups(constraint, "WantContainer"):
        cpus, memory_mib, disk_kib, gpus, runtime_s = map(group.number, _NUMBERS)
        container = group.ad.get("WantContainer") is True
        found[Needs(requirements.architectures(group.ad), cpus, memory_mib, disk_kib, gpus, runtime_s, container)] += (
            group.count
        )
    return found
