"""Warnings about a plan: what the user would otherwise find out after paying."""

from collections import Counter
from collections.abc import Iterator

from ..annex import CONDOR_ARCH, SYSTEM_DISK_GIB, format_duration, lease_notice_s, usable_memory_mib
from ..pool.jobs import Needs
from .create import Plan

# A stock image installs HTCondor first.
_SLOWEST_BOOT_S = 300


def warnings(plan: Plan, waiting: Counter[Needs]) -> Iterator[str]:
    request = plan.request
    if older := [shape.type.name for shape in plan.shapes if not shape.type.nitro]:
        yield f"{', '.join(older)} may never see a changed tag, so `extend` and `off --drain` may not reach it"
    if request.duration_s < _SLOWEST_BOOT_S:
        yield f"a lease of {format_duration(request.duration_s)} leaves little time after the boot"
    job_time_s = request.duration_s - lease_notice_s(request.duration_s)
    misfits: Counter[str] = Counter()
    for needs, count in waiting.items():
        same_arch = [shape for shape in plan.shapes if shape.type.arch in needs.archs]
        if not same_arch:
            wanted = CONDOR_ARCH[plan.shapes[0].type.arch]
            needed = " or ".join(CONDOR_ARCH[arch] for arch in needs.archs) or "of another kind"
            misfits[f'need Arch {needed}: choose such a type, or require Arch == "{wanted}" in the jobs'] += count
        elif not any(
            needs.cpus <= shape.type.cpus
            and needs.gpus <= shape.type.gpus
            and needs.memory_mib <= usable_memory_mib(shape.type.memory_mib)
            and needs.disk_kib <= (shape.disk_gib - SYSTEM_DISK_GIB / 2) * 2**20
            for shape in same_arch
        ):
            misfits["need more CPUs, memory, disk or GPUs than a node has: raise --instance-type or --disk"] += count
        elif needs.container and not (request.image or request.user_data):
            misfits["need a container runtime, which Debian 13 lacks: add one with --image or --user-data"] += count
        elif needs.runtime_s >= job_time_s:
            misfits["declare a MaxRuntime that does not fit the lease: raise --duration"] += count
    for problem, count in misfits.items():
        yield f"{count} of your waiting jobs {problem}"
