"""Warnings about a plan: what the user would otherwise find out after paying."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..annex import CONDOR_ARCH, SYSTEM_DISK_GIB, format_duration, lease_notice_s
from ..planner import fit
from ..planner.model import Candidate
from ..pool import requirements
from ..pool.jobs import JobGroup
from .create import LaunchPlan

# A stock image installs HTCondor first.
_SLOWEST_BOOT_S = 300
# A warning is for a job that cannot run at all, and the system itself fills only about half of its share of the disk.
_SPARE_SYSTEM_GIB = SYSTEM_DISK_GIB // 2


def warnings(plan: LaunchPlan, waiting: Sequence[JobGroup]) -> Iterator[str]:
    request = plan.request
    if older := [offer.type.name for offer in plan.offers if not offer.type.live_tags]:
        yield f"{', '.join(older)} may never see a changed tag, so `extend` and `off --drain` may not reach it"
    if request.duration_s < _SLOWEST_BOOT_S:
        yield f"a lease of {format_duration(request.duration_s)} leaves little time after the boot"
    candidates = [Candidate.of(offer.type, offer.disk_gib + _SPARE_SYSTEM_GIB) for offer in plan.offers]
    matcher = fit.ArchitectureMatcher(candidates)
    misfits: Counter[str] = Counter()
    for group in waiting:
        types = matcher.types_for(group)
        if problem := _misfit(plan, group, [each for each in candidates if each.type in types]):
            misfits[problem] += group.count
    for problem, count in misfits.items():
        yield f"{count} of your waiting jobs {problem}"


def _misfit(plan: LaunchPlan, group: JobGroup, same_arch: list[Candidate]) -> str:
    request = plan.request
    if not same_arch:
        launched = CONDOR_ARCH[plan.offers[0].type.arch]
        needed = " or ".join(CONDOR_ARCH[arch] for arch in requirements.architectures(group.ad)) or "of another kind"
        return f'need Arch {needed}: choose such a type, or require Arch == "{launched}" in the jobs'
    if not fit.with_room(fit.size_of(group), same_arch):
        return "need more CPUs, memory, disk or GPUs than a node has: raise --instance-type or --disk"
    if group.ad.get("WantContainer") is True and not (request.image or request.user_data):
        return "need a container runtime, which Debian 13 lacks: add one with --image or --user-data"
    if group.number("MaxRuntime") >= request.duration_s - lease_notice_s(request.duration_s):
        return "declare a MaxRuntime that does not fit the lease: raise --duration"
    return ""
