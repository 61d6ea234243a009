"""Writes AnnexWaitReason into idle jobs' ads. A schedd logs each edit, so only changes are sent."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .. import condor
from . import queue
from .classads import text
from .jobs import IDLE, WAIT_REASON, JobGroup
from .schedds import Schedd
from .site import login

# One query and its edits cover so many clusters, which keeps the schedd's pauses short.
CLUSTERS_AT_ONCE = 500
_JOBS_AT_ONCE = 2000


def prefix(annex: str) -> str:
    """How that annex's autoscaler begins its reasons."""
    return f"annex {annex}: "


def may_edit(group: JobGroup) -> bool:
    return os.geteuid() == 0 or text(group.ad, "Owner") == login()


def write(
    schedd: Schedd, young_after: float | None, more: Sequence[str], reasons: Mapping[str, str], span: range
) -> None:
    """Give each group its reason, by its signature. `span` holds the clusters that have one to change.

    A group names only its first and last job, so the others are looked up.
    """
    idle = f"JobStatus == {IDLE} && {queue.ANNEX_JOB} && {_within(span.start, span.stop - 1)}"
    asked = ("ClusterId", "JobStatus", "JobUniverse", "MayUseAWS", "TargetAnnexName")
    clusters = sorted({ad["ClusterId"] for ad in queue.job_ads(idle, asked, schedd.address, "-group-by")})
    for start in range(0, len(clusters), CLUSTERS_AT_ONCE):
        some = clusters[start : start + CLUSTERS_AT_ONCE]
        _write_within(schedd, young_after, more, reasons, _within(some[0], some[-1]))


def _within(first: int, last: int) -> str:
    return f"ClusterId >= {first} && ClusterId <= {last}"


def _write_within(
    schedd: Schedd, young_after: float | None, more: Sequence[str], reasons: Mapping[str, str], window: str
) -> None:
    def idle_groups(within: str, *by: str) -> list[tuple[JobGroup, str | None]]:
        groups = queue.waiting_groups(schedd, young_after, more, f"JobStatus == {IDLE} && {within}", by)
        return [(group, reasons.get(group.signature)) for group in groups]

    in_cluster, changing = defaultdict(set), set()
    for group, reason in idle_groups(window, "ClusterId"):
        in_cluster[group.clusters.start].add(reason)
        if reason and group.wait_reasons != {reason}:
            changing.add(group.clusters.start)
    mixed = {cluster for cluster in changing if len(in_cluster[cluster]) > 1}
    whole = defaultdict(list)
    for cluster in changing - mixed:
        whole[in_cluster[cluster].pop() or ""].append(cluster)
    for reason, ids in whole.items():
        differs = f"{WAIT_REASON} =!= {condor.literal(reason)}"
        _edit(
            schedd,
            reason,
            "-constraint",
            f"{window} && {_one_of(ids)} && JobStatus == {IDLE} && {queue.ANNEX_JOB} && {differs}",
        )
    single = defaultdict(list)
    for group, reason in idle_groups(_one_of(mixed), "ClusterId", "ProcId") if mixed else ():
        if reason and group.wait_reasons != {reason}:
            single[reason].append(group.first_job)
    for reason, jobs in single.items():
        for start in range(0, len(jobs), _JOBS_AT_ONCE):
            _edit(schedd, reason, *jobs[start : start + _JOBS_AT_ONCE])


def _one_of(clusters: Iterable[int]) -> str:
    return f"member(ClusterId, {{{','.join(map(str, clusters))}}})"


def _edit(schedd: Schedd, reason: str, *which: str) -> None:
    condor.run("condor_qedit", "-name", schedd.address, *which, WAIT_REASON, condor.literal(reason))
