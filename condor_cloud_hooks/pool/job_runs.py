"""The runs of jobs on annex nodes: from the queue while they last, and from the epoch history afterwards."""

import re
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import condor
from .access_points import AccessPoint
from .classads import number, text
from .jobs import Likeness, accounting_group

_ATTRIBUTES = """ClusterId ProcId RemoteHost User AcctGroup AccountingGroup Cmd JobBatchName MaxRuntime
    CpusProvisioned MachineAttrCpus0 RequestCpus JobCurrentStartDate EpochWriteDate ExitCode
    LastVacateTime""".split()  # noqa: SIM905
_VACATED_AT_ONCE = 1000


class JobRun(NamedTuple):
    # CLUSTER.PROCESS
    job: str
    started_at: float
    ended_at: float | None
    completed: bool
    instance: str
    owner: str
    acct_group: str
    command: str
    cpus: float
    max_runtime_s: float
    batch: str = ""


def read(point: AccessPoint, id_pattern: str, ended_since: float) -> list[JobRun]:
    """The queue is read first, so that a run which ends in between is in both answers, and not in neither."""
    slot_name = f"@({id_pattern})[.@]"  # A node's slots are named after its id.
    asked = (
        "-json",
        "-attributes",
        ",".join(_ATTRIBUTES),
        "-constraint",
        f'regexp("{slot_name}", RemoteHost) =?= true',
    )
    running = condor.run("condor_q", *(("-address", point.address) if point.address else ()), "-allusers", *asked)
    ended = _epoch_history(point, "-since", f"EpochWriteDate < {ended_since:.0f}", *asked)
    runs = [_run(ad, slot_name, None) for ad in condor.parse_json(running)] + [
        _run(ad, slot_name, number(ad, "EpochWriteDate", 0.0)) for ad in condor.parse_json(ended)
    ]
    return [run for run in runs if run.started_at and run.instance]


def vacate(point: AccessPoint, ids: Sequence[str], fast: bool) -> None:
    """Send jobs back to the queue."""
    options = (*(("-addr", point.address) if point.address else ()), *(("-fast",) if fast else ()))
    for start in range(0, len(ids), _VACATED_AT_ONCE):
        condor.run("condor_vacate_job", *options, *ids[start : start + _VACATED_AT_ONCE])


def _epoch_history(point: AccessPoint, *options: str) -> str:
    """A schedd's name need not resolve, and given only an address the tool would read the wrong history.

    So another machine's schedd is passed off as this one's, whose address and version the tool reads from a file.
    """
    if not point.address:
        return condor.run("condor_history", "-epochs", *options)
    name = "schedd@elsewhere"
    with tempfile.NamedTemporaryFile("w") as file:
        print(point.address, point.version, sep="\n", file=file, flush=True)
        knobs = {"NAME": name, "ADDRESS_FILE": file.name, "SUPER_ADDRESS_FILE": file.name, "DAEMON_AD_FILE": "/absent"}
        as_own = {f"_CONDOR_SCHEDD_{knob}": value for knob, value in knobs.items()}
        return condor.run("condor_history", "-name", name, "-epochs", *options, env=as_own)


def _run(ad: dict[str, Any], slot_name: str, ended_at: float | None) -> JobRun:
    started_at, node = number(ad, "JobCurrentStartDate", 0.0), re.search(slot_name, text(ad, "RemoteHost"))
    cpus = (number(ad, name, 0.0) for name in ("MachineAttrCpus0", "CpusProvisioned", "RequestCpus"))
    return JobRun(
        job=f"{number(ad, 'ClusterId', 0.0):.0f}.{number(ad, 'ProcId', 0.0):.0f}",
        started_at=started_at,
        ended_at=ended_at,
        completed=ad.get("ExitCode") == 0 and number(ad, "LastVacateTime", 0.0) < started_at,
        instance=node[1] if node else "",
        owner=text(ad, "User"),
        acct_group=accounting_group(ad),
        command=text(ad, "Cmd"),
        cpus=next((count for count in cpus if count > 0), 1),
        max_runtime_s=max(0, number(ad, "MaxRuntime", 0.0)),
        batch=Likeness.of(ad).batch,
    )
