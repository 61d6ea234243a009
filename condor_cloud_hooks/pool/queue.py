"""The queues of every access point. The schedd groups jobs that are alike, so no job's own ad is fetched."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import classad2
import htcondor2  # noqa: F401  It adds split(), stringListMember() and the like to ClassAds. Without it they are errors.

from .. import condor
from . import classads, slots
from .jobs import HELD, IDLE, NOT_IN_A_SLOT, RUNNING, JobGroup

# The schedd adds whatever these refer to.
_ALIKE = """Requirements RequestCpus RequestMemory RequestGpus RequestDisk Owner User MayUseAWS TargetAnnexName
    MaxRuntime JobStatus JobUniverse ConcurrencyLimits DeferralTime DeferralPrepTime
    NumShadowStarts SuccessCheckpointExitCode""".split()  # noqa: SIM905
_FACTORY = ("ClusterId", "TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializeLimit", "JobsPresent")
_HELD_BACK = (
    "min({TotalSubmitProcs - JobMaterializeNextProcId, (JobMaterializeLimit ?: TotalSubmitProcs) - JobsPresent})"
)
_ANNEX_JOB = (
    f"(MayUseAWS =?= true || TargetAnnexName =!= undefined) && !member(JobUniverse, {{{str(NOT_IN_A_SLOT)[1:-1]}}})"
)


@dataclass(frozen=True)
class Queue:
    groups: list[JobGroup]
    # One for each access point that did not answer.
    problems: list[str]


def read(young_after: float | None = None, more: Sequence[str] = ()) -> Queue:
    """Read the annex jobs that are idle or held, and any running job that holds a concurrency limit.

    Jobs are alike only if they also agree in the attributes of `more`.
    """
    groups, problems = [], []
    wanted = f"(JobStatus == {IDLE} || JobStatus == {HELD}) && {_ANNEX_JOB}"
    limited = f"JobStatus == {RUNNING} && ConcurrencyLimits =!= undefined"
    for schedd in schedds():
        try:
            # The schedd also tests each group, which has no QDate, against the constraint.
            old = f"{wanted} && (QDate <= {young_after:.0f}) =!= false" if young_after else wanted
            found = [
                JobGroup(ad, ad["JobCount"]) for ad in _grouped(schedd["MyAddress"], f"({limited}) || ({old})", *more)
            ]
            if young_after:
                young = _grouped(schedd["MyAddress"], f"{wanted} && (QDate > {young_after:.0f}) =!= false")
                found += [JobGroup(ad, ad["JobCount"], young=True) for ad in young]
            groups += [*found, *_not_yet_materialized(schedd["MyAddress"], old, more)]
        except condor.CondorError as error:
            problems.append(f"the access point {schedd['Name']} does not answer: {error}")
    return Queue(groups, problems)


def waiting_for(owner: str, annex: str) -> list[JobGroup]:
    """The owner's idle jobs on this access point that the annex could run."""
    wants = f"(TargetAnnexName =?= undefined ? MayUseAWS =?= true : TargetAnnexName =?= {condor.literal(annex)})"
    constraint = f"JobStatus == {IDLE} && Owner == {condor.literal(owner)} && {wants}"
    return [JobGroup(ad, ad["JobCount"]) for ad in _grouped("", constraint, "WantContainer")]


def job_ads(constraint: str, attributes: Sequence[str], schedd: str = "", *options: str) -> Iterator[Any]:
    """Ask the schedd at that address, or this machine's, for these attributes of anyone's jobs."""
    where = ("-address", schedd) if schedd else ()
    asked = ("-allusers", *options, "-long", "-constraint", constraint, "-attributes", ",".join(attributes))
    return classad2.parseAds(condor.run("condor_q", *where, *asked))  # type: ignore[no-any-return]


def schedds() -> list[dict[str, Any]]:
    """List each schedd's name and address. Ask it by address, as its name need not resolve."""
    return slots.query("schedd", "true", ["Name", "MyAddress"])


def concurrency_limit(name: str) -> float:
    for knob in (f"{name}_LIMIT", f"CONCURRENCY_LIMIT_DEFAULT_{name.partition('.')[0]}", "CONCURRENCY_LIMIT_DEFAULT"):
        with contextlib.suppress(condor.CondorError, ValueError):
            return float(condor.run("condor_config_val", "-negotiator", knob))
    return 0


def _grouped(schedd: str, constraint: str, *more: str) -> Iterator[Any]:
    return job_ads(constraint, [*_ALIKE, *more], schedd, "-group-by")


def _not_yet_materialized(schedd: str, constraint: str, more: Sequence[str]) -> Iterator[JobGroup]:
    """Count what a factory with max_idle still holds back. One with max_materialize has let out all that may run."""
    active = f"{_ANNEX_JOB} && JobMaterializeMaxIdle =!= undefined && (JobMaterializePaused ?: 0) == 0"
    held_back = {}
    for factory in job_ads(active, _FACTORY, schedd, "-factory"):
        factory["HeldBack"] = classad2.ExprTree(_HELD_BACK)
        if (count := int(classads.number(factory, "HeldBack", 0.0))) > 0:
            held_back[factory["ClusterId"]] = count
    if held_back:
        clusters = f"JobStatus == {IDLE} && member(ClusterId, {{{','.join(map(str, held_back))}}}) && {constraint}"
        for ad in _grouped(schedd, clusters, "ClusterId", *more):
            if count := held_back.pop(ad["ClusterId"], 0):
                yield JobGroup(ad, count)
