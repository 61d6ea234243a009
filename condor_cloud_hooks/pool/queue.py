"""The queues of every access point. The schedd groups jobs that are alike, so no job's own ad is fetched."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import classad2
import htcondor2  # noqa: F401  It adds split(), stringListMember() and the like to ClassAds. Without it they are errors.

from .. import condor
from . import slots

IDLE, RUNNING, HELD = 1, 2, 5
NOT_IN_A_SLOT = (7, 9, 12)
# Time for a shadow to fetch an edit. If it is too short, the schedd itself ends the run within 5 minutes.
_SHADOW_UPDATE_S = 2
# The schedd adds whatever these refer to.
_ALIKE = """Requirements RequestCpus RequestMemory RequestGpus RequestDisk Owner User MayUseAWS TargetAnnexName
    MaxRuntime JobStatus JobUniverse ConcurrencyLimits DeferralTime DeferralPrepTime
    NumShadowStarts SuccessCheckpointExitCode""".split()  # noqa: SIM905
_ANNEX_JOB = (
    f"(MayUseAWS =?= true || TargetAnnexName =!= undefined) && !member(JobUniverse, {{{str(NOT_IN_A_SLOT)[1:-1]}}})"
)


@dataclass(frozen=True)
class Group:
    ad: Any
    count: int
    young: bool = False

    def number(self, name: str, default: float = 0) -> float:
        value = self.ad.eval(name) if name in self.ad else None
        return float(value) if type(value) in (int, float) else default  # type: ignore[arg-type]


@dataclass(frozen=True)
class Queue:
    groups: list[Group]
    # One for each access point that did not answer.
    problems: list[str]


def read(young_after: float | None = None) -> Queue:
    """Annex jobs that are idle or held, and any running job that holds a concurrency limit."""
    groups, problems = [], []
    wanted = f"(JobStatus == {IDLE} || JobStatus == {HELD}) && {_ANNEX_JOB}"
    limited = f"JobStatus == {RUNNING} && ConcurrencyLimits =!= undefined"
    for schedd in schedds():
        try:
            # The schedd also tests each group, which has no QDate, against the constraint.
            old = f"{wanted} && (QDate <= {young_after:.0f}) =!= false" if young_after else wanted
            found = [Group(ad, ad["JobCount"]) for ad in _grouped(schedd["MyAddress"], f"({limited}) || ({old})")]
            if young_after:
                young = _grouped(schedd["MyAddress"], f"{wanted} && (QDate > {young_after:.0f}) =!= false")
                found += [Group(ad, ad["JobCount"], young=True) for ad in young]
            groups += [*found, *_not_yet_materialized(schedd["MyAddress"], old)]
        except condor.CondorError as error:
            problems.append(f"the access point {schedd['Name']} does not answer: {error}")
    return Queue(groups, problems)


def local_groups(constraint: str, *attributes: str) -> list[Group]:
    """This machine's jobs that meet the constraint."""
    return [Group(ad, ad["JobCount"]) for ad in _grouped("", constraint, *attributes)]


def schedds() -> list[dict[str, Any]]:
    """They are asked by address, as their names need not resolve."""
    return slots.query("schedd", "true", ["Name", "MyAddress"])


def concurrency_limit(name: str) -> float:
    for knob in (f"{name}_LIMIT", f"CONCURRENCY_LIMIT_DEFAULT_{name.partition('.')[0]}", "CONCURRENCY_LIMIT_DEFAULT"):
        with contextlib.suppress(condor.CondorError, ValueError):
            return float(condor.run("condor_config_val", "-negotiator", knob))
    return 0


def limits_of(group: Group) -> Counter[str]:
    """How much of each concurrency limit one such job takes."""
    text = group.ad.eval("ConcurrencyLimits") if "ConcurrencyLimits" in group.ad else ""
    found = re.findall(r"(\w[\w.]*)(?::(\d+(?:\.\d*)?))?", text.lower() if isinstance(text, str) else "")
    return Counter({name: float(amount or 1) or 1 for name, amount in found})


def requeue_jobs_of(instance_ids: Collection[str]) -> None:
    """For instances that EC2 says are gone. Otherwise their jobs wait out the job lease, and their ads still match."""
    pattern = "|".join(instance_ids)
    stale = slots.query("slot", f'regexp("^({pattern})$", EC2InstanceID) =?= true', ["Name", "MyAddress"])
    with contextlib.suppress(condor.CondorError):  # It takes a right that a user may not have.
        for ad in stale:
            names = "".join(f"{name} = {condor.literal(ad[name])}\n" for name in ("Name", "MyAddress"))
            condor.run(
                "condor_advertise",
                "-tcp",
                "INVALIDATE_STARTD_ADS",
                stdin=f'MyType = "Query"\nTargetType = "Machine"\n{names}',
            )
    there = f"JobStatus == {RUNNING} && {condor.runs_on(pattern)} =?= true"
    for schedd in schedds():
        with contextlib.suppress(condor.CondorError):
            _give_up_runs(schedd["MyAddress"], there)


def _give_up_runs(address: str, constraint: str) -> None:
    """A shadow that cannot reach its node sleeps out the job lease, even when vacated. So this run's lease is cut."""
    asked = ("-allusers", "-constraint", constraint, "-af:tr", "NumShadowStarts", "JobLeaseDuration")
    runs = set(condor.run("condor_q", "-address", address, *asked).splitlines())
    for starts, lease in (run.split("\t") for run in runs):
        these = f"{constraint} && NumShadowStarts == {starts} && JobLeaseDuration =?= ({lease})"
        cut = f"JobStatus == {RUNNING} && NumShadowStarts == {starts} ? 1 : ({lease})"
        condor.run("condor_qedit", "-forward", "-name", address, "-constraint", these, "JobLeaseDuration", cut)
    if runs:
        time.sleep(_SHADOW_UPDATE_S)
        condor.run("condor_vacate_job", "-addr", address, "-fast", "-constraint", constraint)


def _grouped(schedd: str, constraint: str, *more: str) -> Iterator[Any]:
    asked = ("-allusers", "-group-by", "-long", "-constraint", constraint, "-attributes", ",".join([*_ALIKE, *more]))
    where = ("-address", schedd) if schedd else ()
    return classad2.parseAds(condor.run("condor_q", *where, *asked))  # type: ignore[no-any-return]


def _not_yet_materialized(schedd: str, constraint: str) -> Iterator[Group]:
    """What a factory with max_idle still holds back. One with max_materialize has let out all that may run."""
    to_come = (
        "min({TotalSubmitProcs - JobMaterializeNextProcId, (JobMaterializeLimit ?: TotalSubmitProcs) - JobsPresent})"
    )
    active = f"{_ANNEX_JOB} && JobMaterializeMaxIdle =!= undefined && (JobMaterializePaused ?: 0) == 0"
    asked = (
        "condor_q",
        "-address",
        schedd,
        "-allusers",
        "-factory",
        "-constraint",
        active,
        "-af",
        "ClusterId",
        to_come,
    )
    rows = (line.split() for line in condor.run(*asked).splitlines())
    if extra := {int(cluster): int(count) for cluster, count in rows if count.isdecimal() and int(count)}:
        clusters = f"JobStatus == {IDLE} && member(ClusterId, {{{','.join(map(str, extra))}}}) && {constraint}"
        for ad in _grouped(schedd, clusters, "ClusterId"):
            if count := extra.pop(ad["ClusterId"], 0):
                yield Group(ad, count)
