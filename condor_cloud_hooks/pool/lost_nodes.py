"""Telling the pool of instances that the cloud says are gone."""

import contextlib
import time
from collections.abc import Collection

from .. import condor
from . import queue, schedds, slots
from .jobs import RUNNING

# Time for a shadow to fetch an edit. If it is too short, the schedd itself ends the run within 5 minutes.
_SHADOW_UPDATE_S = 2


def requeue_jobs_of(instance_ids: Collection[str]) -> None:
    """Remove the nodes' ads, which would still match, and vacate their jobs, which would wait out the job lease."""
    pattern = "|".join(instance_ids)
    _remove_ads(pattern)
    running_there = f"JobStatus == {RUNNING} && {condor.runs_on(pattern)} =?= true"
    for schedd in schedds.find():
        with contextlib.suppress(condor.CondorError):
            _give_up_runs(schedd.address, running_there)


def _remove_ads(id_pattern: str) -> None:
    stale = slots.query("slot", f'regexp("^({id_pattern})$", {slots.INSTANCE_ID}) =?= true', ["Name", "MyAddress"])
    with contextlib.suppress(condor.CondorError):  # It takes a right that a user may not have.
        for ad in stale:
            names = "".join(f"{name} = {condor.literal(ad[name])}\n" for name in ("Name", "MyAddress"))
            query = f'MyType = "Query"\nTargetType = "Machine"\n{names}'
            condor.run("condor_advertise", "-tcp", "INVALIDATE_STARTD_ADS", stdin=query)


def _give_up_runs(address: str, constraint: str) -> None:
    """A shadow that cannot reach its node sleeps out the job lease, even when vacated. So this run's lease is cut."""
    runs = set()
    for job in queue.job_ads(constraint, ["NumShadowStarts", "JobLeaseDuration"], address):
        lease = repr(job.lookup("JobLeaseDuration")) if "JobLeaseDuration" in job else "undefined"
        runs.add((job.get("NumShadowStarts", "undefined"), lease))
    for starts, lease in runs:
        these = f"{constraint} && NumShadowStarts == {starts} && JobLeaseDuration =?= ({lease})"
        cut = f"JobStatus == {RUNNING} && NumShadowStarts == {starts} ? 1 : ({lease})"
        condor.run("condor_qedit", "-forward", "-name", address, "-constraint", these, "JobLeaseDuration", cut)
    if runs:
        time.sleep(_SHADOW_UPDATE_S)
        condor.run("condor_vacate_job", "-addr", address, "-fast", "-constraint", constraint)
