"""What a job's requirements say of the machine's architecture, with all else about the machine unknown."""

import functools
from typing import Any

import classad2
import htcondor2  # noqa: F401  It adds split(), stringListMember() and the like to ClassAds.

from ..annex import CONDOR_ARCH


def architectures(job: Any) -> tuple[str, ...]:
    """List the keys of CONDOR_ARCH that the job's requirements do not rule out."""
    requirements = job.lookup("Requirements") if "Requirements" in job else None
    if not isinstance(requirements, classad2.ExprTree):
        return tuple(CONDOR_ARCH)
    # Flattening works out what it can, and leaves the rest as it is written.
    for_this_job = job.flatten(requirements)
    # Requirements that are false by the job's own attributes may still name an architecture.
    return _architectures(repr(for_this_job if isinstance(for_this_job, classad2.ExprTree) else requirements))


@functools.lru_cache(maxsize=10_000)
def _architectures(text: str) -> tuple[str, ...]:
    requirements = classad2.ExprTree(text)
    possible = [arch for arch in CONDOR_ARCH if _machine(arch, {}).flatten(requirements) is not False]
    # Flattening leaves a function of a list alone, as in member(Arch, {...}), so two extreme machines are tried too.
    names = (name.rpartition(".")[2] for name in classad2.ClassAd().externalRefs(requirements))
    all_true = {name: True for name in names if name and name.lower() != "arch"}
    extremes: tuple[dict[str, bool], ...] = ({}, all_true)
    likely = [
        arch for arch in possible if any(requirements.eval(_machine(arch, known)) is not False for known in extremes)
    ]
    return tuple(likely or possible)


def _machine(arch: str, attributes: dict[str, bool]) -> Any:
    ad = {**attributes, "Arch": CONDOR_ARCH[arch]}
    return classad2.ClassAd({**ad, "TARGET": ad})
