"""Why one job does not run on an annex, by its ad and the nodes' ads."""

import difflib
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..annex import State, format_duration
from ..pool import slot_ads, wait_reasons
from ..pool.classads import number, text
from ..pool.jobs import HELD, IDLE, IN_A_SLOT_NOW, NOT_IN_A_SLOT, PARALLEL, WAIT_REASON


def waits_for_an_annex(job: Any) -> bool:
    wants_one = job.eval("MayUseAWS") is True if "MayUseAWS" in job else bool(text(job, "TargetAnnexName"))
    return wants_one and job["JobStatus"] == IDLE and job["JobUniverse"] not in (*NOT_IN_A_SLOT, PARALLEL)


def state_of(job: Any) -> str:
    name, status = f"Job {job['ClusterId']}.{job['ProcId']}", job["JobStatus"]
    if status in IN_A_SLOT_NOW:
        return f"{name} is running" + (f" on {text(job, 'RemoteHost')}." if "RemoteHost" in job else ".")
    if status == HELD:
        return f"{name} is held, until `condor_release`: {text(job, 'HoldReason')}"
    if status != IDLE:
        return f"{name} is leaving the queue."
    if job["JobUniverse"] in (*NOT_IN_A_SLOT, PARALLEL):
        universe = "the parallel universe" if job["JobUniverse"] == PARALLEL else "a universe that needs no slot"
        return f"{name} is of {universe}, and such jobs never run on an annex."
    if not waits_for_an_annex(job):
        return f"{name} may not use an annex: submit it with +MayUseAWS = True."
    return f"{name} is idle."


def explain(job: Any, slots: Sequence[Any], autoscaled: Collection[str]) -> Iterator[str]:
    """`slots` holds the ads of every annex's nodes."""
    by_annex, target, told = defaultdict(list), text(job, "TargetAnnexName"), text(job, WAIT_REASON)
    for slot in slots:
        by_annex[text(slot, "AnnexName")].append(slot)
    # An ordinary user's autoscaler has no ad, and is known only by what it has told the job.
    if is_told := told.startswith(wait_reasons.prefix(target) if target else "annex "):
        yield f"From the autoscaler of {told}"
    known = {*by_annex, *autoscaled}
    if not is_told and (serving := sorted({target} & {*autoscaled} if target else autoscaled)):
        yield f"The autoscaler of {', '.join(serving)} has not told it anything yet"
    elif not is_told and not (target in known if target else known):
        yield _no_such_annex(target, known)
    for name in sorted(by_annex.keys() & {target} if target else by_annex):
        for verdict, count in Counter(_verdict(job, slot) for slot in by_annex[name]).most_common():
            yield f"Annex {name}, {count} slot(s): {verdict}"


def _no_such_annex(target: str, known: Collection[str]) -> str:
    start = "nodes that still boot do not show here, and `condor_cloud create` starts some"
    if not target:
        return f"No annex has a node in the pool, or an autoscaler: {start}"
    by_case = {name.lower(): name for name in known}
    close = [by_case[name] for name in difflib.get_close_matches(target.lower(), by_case, 1)]
    hint = f"did you mean {close[0]}? `condor_qedit` can change TargetAnnexName" if close else start
    others = f" (there are {', '.join(sorted(known))})" if known else ""
    return f"It names the annex {target}, which has no node in the pool and no autoscaler{others}: {hint}"


def _verdict(job: Any, slot: Any) -> str:
    owners, runtime_s = text(slot, "AnnexOwners"), number(job, "MaxRuntime", 0.0)
    if not slot_ads.admits_owner(owners, job):
        return f"only for jobs of {owners}"
    if slot.get("AnnexState") != State.OPEN:
        return f"closed to new jobs ({text(slot, 'AnnexReason') or 'starting'})"
    if time.time() + runtime_s >= number(slot, "AnnexFinishBy", number(slot, "AnnexVacateAt", float("inf"))):
        mend = "lower it, or run `condor_cloud extend`"
        return f"its MaxRuntime of {format_duration(runtime_s)} is longer than the lease: {mend}"
    if not slot_ads.matches(job, slot_ads.as_if_empty(slot)):
        return "too small for it, or its requirements or START refuse: see `condor_q -better-analyze`"
    is_kept = not slot_ads.matches(job, slot) and slot.get("AnnexReservation", True) is not True
    slot_ads.as_if_open(slot)
    if is_kept and slot_ads.matches(job, slot):
        return "it has room, but is kept for larger jobs, or for those that it was bought for"
    if slot.get("State") == "Unclaimed" and slot_ads.matches(job, slot):
        return "free for it, so it waits for the negotiator, a cap of HTCondor's or its owner's budget"
    return "it fits, once other jobs have left"
