"""Keeps a node for the jobs that it was bought for. Small jobs could take their place, or outlast them. Pure."""

from collections.abc import Sequence

from ..annex import MEMORY_STEP_MIB

# The autoscaler lifts a reservation once it is filled or its jobs have gone. This covers an autoscaler that died.
LASTS_S = 300
# A request counts as the slot rounds it, which is also how the autoscaler counted it.
_CPUS = "quantize(TARGET.RequestCpus, {1})"
_MEMORY = f"quantize(TARGET.RequestMemory, {{{MEMORY_STEP_MIB}}})"
_GPUS = "ceiling(TARGET.RequestGpus ?: 0)"


def expression(reservation: Sequence[tuple[int, int, int, int]], too_small: Sequence[tuple[int, int]] = ()) -> str:
    """Write an expression that admits the sizes in order. The CPUs in use tell whose turn it is."""
    turns, used = [], 0
    for cpus, memory_mib, gpus, count in reservation:
        used += cpus * count
        size = f"{_CPUS} == {cpus} && {_MEMORY} == {memory_mib} && {_GPUS} == {gpus}"
        turns.append(f"MY.TotalSlotCpus - MY.Cpus < {used} ? ({size}) : ")
    in_turn = f"MY.PartitionableSlot =!= true || ({''.join(turns)}true)" if turns else "true"
    small = " || ".join(f"{_CPUS} <= {cpus} && {_MEMORY} <= {memory_mib}" for cpus, memory_mib in too_small)
    return f"({in_turn}) && ({_GPUS} == 0 && ({small})) =!= true" if small else in_turn


def whose_turn(reservation: Sequence[tuple[int, int, int, int]], used_cpus: int) -> tuple[int, int, int] | None:
    """The size that the expression admits now. None for any."""
    for cpus, memory_mib, gpus, count in reservation:
        used_cpus -= cpus * count
        if used_cpus < 0:
            return cpus, memory_mib, gpus
    return None
