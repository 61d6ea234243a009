"""The queues of every access point. The schedd groups jobs that are alike, so no job's own ad is fetched."""

import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import classad2
import htcondor2  # noqa: F401  It adds split(), stringListMember() and the like to ClassAds. Without it they are errors.

from .. import condor
from . import classads, schedds
from .jobs import HELD, IDLE, NOT_IN_A_SLOT, WAIT_REASON, JobGroup
from .schedds import Schedd

# The schedd adds whatever these refer to.
_ALIKE = """Requirements RequestCpus RequestMemory RequestGpus RequestDisk Owner User MayUseAWS TargetAnnexName
    MaxRuntime JobStatus JobUniverse ConcurrencyLimits DeferralTime DeferralPrepTime AcctGroup AccountingGroup
    NumShadowStarts SuccessCheckpointExitCode""".split()  # noqa: SIM905
_OF_ONE_READING = ("JobCount", "JobIds", "Id", "ServerTime", WAIT_REASON)
_IDLE_SINCE = "EnteredCurrentStatus"
_FACTORY = ("ClusterId", "TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializeLimit", "JobsPresent")
_HELD_BACK = (
    "min({TotalSubmitProcs - JobMaterializeNextProcId, (JobMaterializeLimit ?: TotalSubmitProcs) - JobsPresent})"
)
ANNEX_JOB = (
    f"(MayUseAWS =?= true || TargetAnnexName =!= undefined) && !member(JobUniverse, {{{str(NOT_IN_A_SLOT)[1:-1]}}})"
)


@dataclass(frozen=True)
class Queue:
    groups: list[JobGroup]
    # One for each access point that did not answer.
    problems: list[str]


def read(
    young_after: float | None = None,
    more: Sequence[str] = (),
    of: Sequence[Schedd] | None = None,
    timed_after: float | None = None,
) -> Queue:
    """Read the annex jobs that are idle or held. Jobs are alike only if they also agree in the attributes of `more`.

    Only those that became idle since `timed_after` tell when they did, as an old queue would fall into many groups.
    """
    waiting = f"(JobStatus == {IDLE} || JobStatus == {HELD})"
    parts: dict[str, Sequence[str]] = {waiting: ()}
    if timed_after:
        is_recent = f"({_IDLE_SINCE} > {timed_after:.0f})"
        parts = {f"{waiting} && {is_recent} =!= true": (), f"{waiting} && {is_recent} =?= true": [_IDLE_SINCE]}

    def read_one(schedd: Schedd) -> list[JobGroup]:
        groups = _merged(
            group for part, by in parts.items() for group in waiting_groups(schedd, young_after, more, part, by)
        )
        return [*groups, *(_not_yet_materialized(schedd, young_after, more) if groups else ())]

    with ThreadPoolExecutor() as threads:
        answers = {schedd: threads.submit(read_one, schedd) for schedd in (schedds.find() if of is None else of)}
    found = Queue([], [])
    for schedd, answer in answers.items():
        try:
            found.groups.extend(answer.result())
        except condor.CondorError as error:
            found.problems.append(schedds.unanswered(schedd.name, error))
    return found


def waiting_groups(
    schedd: Schedd, young_after: float | None, more: Sequence[str], constraint: str, by: Sequence[str] = ()
) -> Iterator[JobGroup]:
    """Group the annex jobs that meet the constraint. `by` splits the groups further, and leaves their signatures."""
    # The schedd also tests each group, which has no QDate, against the constraint.
    ages = (
        {False: f"(QDate <= {young_after:.0f}) =!= false", True: f"(QDate > {young_after:.0f}) =!= false"}
        if young_after
        else {False: "true"}
    )
    asked_for = {name.lower() for name in more}
    apart_from_kind = asked_for - {name.lower() for name in _ALIKE} | {"jobstatus", "numshadowstarts"}
    for young, age in ages.items():
        for ad in _grouped(schedd.address, f"{constraint} && {ANNEX_JOB} && {age}", WAIT_REASON, *more, *by):
            count, reason, ids = ad["JobCount"], classads.text(ad, WAIT_REASON), ad["JobIds"].split()
            for name in _OF_ONE_READING:
                ad.pop(name, None)
            lines = _without(sorted(ad.printOld().splitlines()), {name.lower() for name in by} - asked_for)
            alike = "\n".join(_without(lines, apart_from_kind))
            first, last = (int(id.partition(".")[0]) for id in (ids[0], ids[-1]))
            yield JobGroup(
                ad,
                count,
                young,
                schedd=schedd.name,
                kind=hashlib.sha256(alike.encode()).hexdigest()[:16],
                signature="\n".join([f"{schedd.name} {young}", *lines]),
                first_job=ids[0],
                clusters=range(first, last + 1),
                wait_reasons=frozenset([reason]),
                arrivals=((classads.number(ad, _IDLE_SINCE, 0.0), count),),
            )


def waiting_for(owner: str, annex: str) -> list[JobGroup]:
    """The owner's idle jobs on this access point that the annex could run."""
    wants = f"(TargetAnnexName =?= undefined ? MayUseAWS =?= true : TargetAnnexName =?= {condor.literal(annex)})"
    constraint = f"JobStatus == {IDLE} && Owner == {condor.literal(owner)} && {wants}"
    return [JobGroup(ad, ad["JobCount"]) for ad in _grouped("", constraint, "WantContainer")]


def one_job(id: str) -> Any:
    """The whole ad of a job on this access point, or None. Of a cluster it is that of an idle job, if it has one."""
    for only in (("-constraint", f"JobStatus == {IDLE}"), ()):
        for ad in classad2.parseAds(condor.run("condor_q", "-allusers", id, *only, "-limit", "1", "-long")):
            return ad
    return None


def job_ads(constraint: str, attributes: Sequence[str], schedd: str = "", *options: str) -> Iterator[Any]:
    """Ask the schedd at that address, or this machine's, for these attributes of anyone's jobs."""
    where = ("-address", schedd) if schedd else ()
    asked = ("-allusers", *options, "-long", "-constraint", constraint, "-attributes", ",".join(attributes))
    return classad2.parseAds(condor.run("condor_q", *where, *asked))  # type: ignore[no-any-return]


def _grouped(schedd: str, constraint: str, *more: str) -> Iterator[Any]:
    return job_ads(constraint, [*_ALIKE, *more], schedd, "-group-by")


def _without(lines: list[str], names: set[str]) -> list[str]:
    """Leave out these attributes, but for those that another refers to."""
    pairs = [line.lower().partition(" = ") for line in lines]
    mentioned = set(re.findall(r"\w+", " ".join(value for _, _, value in pairs))) if names else set()
    return [line for line, (name, _, _) in zip(lines, pairs, strict=True) if name not in names or name in mentioned]


def _merged(groups: Iterable[JobGroup]) -> list[JobGroup]:
    """Join the groups that differ only in what they have been told, and in when they came."""
    merged: dict[str, JobGroup] = {}
    for group in groups:
        if other := merged.get(group.signature):
            clusters = range(
                min(other.clusters.start, group.clusters.start), max(other.clusters.stop, group.clusters.stop)
            )
            reasons = other.wait_reasons | group.wait_reasons
            merged[group.signature] = replace(
                other,
                count=other.count + group.count,
                clusters=clusters,
                wait_reasons=reasons,
                arrivals=other.arrivals + group.arrivals,
            )
        else:
            merged[group.signature] = group
    return [replace(group, arrivals=tuple(sorted(group.arrivals))) for group in merged.values()]


def _not_yet_materialized(schedd: Schedd, young_after: float | None, more: Sequence[str]) -> Iterator[JobGroup]:
    """Count what a factory with max_idle still holds back. One with max_materialize has let out all that may run."""
    active = f"{ANNEX_JOB} && JobMaterializeMaxIdle =!= undefined && (JobMaterializePaused ?: 0) == 0"
    held_back = {}
    for factory in job_ads(active, _FACTORY, schedd.address, "-factory"):
        factory["HeldBack"] = classad2.ExprTree(_HELD_BACK)
        if (count := int(classads.number(factory, "HeldBack", 0.0))) > 0:
            held_back[factory["ClusterId"]] = count
    if held_back:
        clusters = f"JobStatus == {IDLE} && member(ClusterId, {{{','.join(map(str, held_back))}}})"
        for group in waiting_groups(schedd, young_after, more, clusters, ["ClusterId"]):
            if count := held_back.pop(group.clusters.start, 0):
                yield replace(group, count=count, clusters=range(0), arrivals=((time.time(), count),))
