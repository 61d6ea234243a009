"""Checks the simulator: parts of two traces run on real daemons, shrunk in time, and their history is simulated."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from condor_cloud_hooks.simulator import trace_file
from condor_cloud_hooks.simulator.trace import TraceJob
from testcloud.aws import prices
from testcloud.cloud import Cloud
from testcloud.instance import Instance
from testcloud.waiting import wait_for

from .bill import simulate, waits_s
from .figures import Rows

SHRUNK = 5
# Two cores carry so many jobs, and the replay waits for none that ran longer.
JOBS, LONGEST_S = 80, 600
OURS, OLD_RULE = f"--max-wait {600 // SHRUNK}", f"--max-wait 0 --idle {900 // SHRUNK}"
TYPES = {"m5.large": 2, "m5.xlarge": 4, "m5.2xlarge": 8, "m5.4xlarge": 16}
CYCLE_S = 20 // SHRUNK
_TIMERS = f"""
NEGOTIATOR_CYCLE_DELAY = {CYCLE_S}
NEGOTIATOR_INTERVAL = {60 // SHRUNK}
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
"""
# HTCondor is held back for so long after the launch, and takes a few seconds more to join.
_HELD_BACK_S = 15
_NODES = 'condor_status -af CloudInstanceID DaemonStartTime -constraint "PartitionableSlot"'


class Figures(NamedTuple):
    dollars: float
    mean_wait_s: float


def measure(folder: Path) -> Rows:
    traces = [*sorted(folder.glob("workflow-*.csv"))[:1], *sorted(folder.glob("grid-*.csv"))[:1]]
    for trace in traces or [folder / "trace.csv"]:
        jobs, is_quiet = _part_of(trace_file.read(trace).jobs), Event()
        with ThreadPoolExecutor() as threads:  # The old rule's idle nodes leave the cores free.
            under_old_rule = threads.submit(_replay, jobs, OLD_RULE, is_quiet.set)
            under_old_rule.add_done_callback(lambda _, is_quiet=is_quiet: is_quiet.set())  # type: ignore[misc]
            is_quiet.wait()
            ours, old = _replay(jobs, OURS, lambda: None), under_old_rule.result()
        for options, (real, simulated) in ((OURS, ours), (OLD_RULE, old)):
            name = f"{len(jobs)} jobs of {trace.stem} with {options}"
            yield f"{name}: the bill", *_compared(real.dollars * 100, simulated.dollars * 100, "cents")
            yield f"{name}: the mean wait", *_compared(real.mean_wait_s, simulated.mean_wait_s, "s")
        saved, simulated_saving = (1 - new.dollars / before.dollars for new, before in zip(ours, old, strict=True))
        yield f"{trace.stem}: the saving", f"{saved:.0%}", f"simulated, {simulated_saving:.0%}"


def _compared(real: float, simulated: float, unit: str) -> tuple[str, str]:
    return f"{real:.1f} {unit}", f"simulated, {simulated:.1f} {unit}: {simulated / real - 1:+.0%}"


def _part_of(jobs: Sequence[TraceJob]) -> list[TraceJob]:
    """The first jobs; or of a workflow, its first parts that hang together."""
    if not any(job.parents for job in jobs):
        return [job for job in jobs if job.runtime_s <= LONGEST_S][:JOBS]
    kept: set[int | str] = set()
    for first in jobs:
        reached = {first.id} - kept if len(kept) < JOBS else set()
        while reached:
            kept |= reached
            reached = {id for job in jobs if kept & {job.id, *job.parents} for id in (job.id, *job.parents)} - kept
    return [job for job in jobs if job.id in kept and job.needs.workflow]


def _replay(jobs: Sequence[TraceJob], options: str, on_last_job: Callable[[], None]) -> tuple[Figures, Figures]:
    """Return the real figures, and the simulated ones."""
    with Cloud(config=_TIMERS) as cloud, ThreadPoolExecutor() as threads:
        cloud.set_up_account()
        head, records = cloud.pool.head, cloud.aws.ec2.records
        machines = f"--image {cloud.baked_image(prepare=_hold_back)} --instance-type {','.join(TYPES)}"
        scaler = threads.submit(
            cloud.cli, f"autoscale a --no-owner --max-hourly-cost 100 {machines} {options}", timeout_s=1800
        )
        wait_for("the autoscaler", lambda: any(call.action == "DryRunCreateFleet" for call in cloud.aws.calls))
        submitter = threads.submit(_submit_workflow if jobs[-1].parents else _submit_in_turn, cloud, jobs)
        joined_at: dict[str, str] = {}

        def is_done() -> bool:
            joined_at.update(line.partition(" ")[::2] for line in head.run(_NODES).splitlines())
            return submitter.done() and not head.run("condor_q -allusers -af ProcId").strip()

        try:
            wait_for("the last job", is_done, 1200, 4)
            submitter.result()
            on_last_job()
            wait_for("the last node", lambda: all(each.ended_at for each in records.values()), 600, 2)
            history = head.run("condor_history -json -constraint 'JobUniverse == 5'")
        finally:
            head.attempt("pkill condor_cloud")
        lives = [(each.type, (each.ended_at or 0) - each.launched_at) for each in records.values()]
        boot_s = statistics.fmean(float(at) - records[id].launched_at for id, at in joined_at.items())
    ads = json.loads(history)
    if len(ads) != len(jobs):
        raise SystemExit(f"{len(ads)} of {len(jobs)} jobs ran: {scaler.result().stdout}")
    real = Figures(_cost(lives), statistics.fmean(ad["JobStartDate"] - ad["QDate"] for ad in ads))
    return real, _simulated(history, f"--boot {boot_s:.1f} --cycle {CYCLE_S} {options}")


def _hold_back(instance: Instance) -> None:
    wait = f"until [ $$(date +%%s) -ge {instance.launched_at + _HELD_BACK_S:.0f} ]; do sleep 0.3; done"
    instance.write("/etc/systemd/system/condor.service.d/late.conf", f"[Service]\nExecStartPre=/bin/sh -c '{wait}'\n")


def _submit_file(job: TraceJob) -> str:
    needs = job.needs
    limit = f"+MaxRuntime = {needs.max_runtime_s:.0f}\n" if needs.max_runtime_s else ""
    return (
        f"executable = /srv/jobs/{needs.likeness.batch}\narguments = {job.runtime_s / SHRUNK}\n{limit}"
        f"request_cpus = {needs.size.cpus}\nrequest_memory = {needs.size.memory_mib}\nrequest_disk = 1M\n"
        "+MayUseAWS = True\nshould_transfer_files = YES\nqueue\n"
    )


def _write_executables(cloud: Cloud, jobs: Sequence[TraceJob]) -> None:
    for batch in {job.needs.likeness.batch for job in jobs}:
        cloud.pool.head.write(f"/srv/jobs/{batch}", '#!/bin/sh\nexec sleep "$1"\n', 0o755)


def _submit_in_turn(cloud: Cloud, jobs: Sequence[TraceJob]) -> None:
    _write_executables(cloud, jobs)
    began = time.time()
    for job in jobs:
        time.sleep(max(0, began + (job.submit_s - jobs[0].submit_s) / SHRUNK - time.time()))
        cloud.pool.head.run("condor_submit", "alice", _submit_file(job))


def _submit_workflow(cloud: Cloud, jobs: Sequence[TraceJob]) -> None:
    _write_executables(cloud, jobs)
    for job in jobs:
        cloud.pool.head.write(f"/srv/jobs/{job.id}.sub", _submit_file(job), 0o644)
    nodes = [f"JOB n{job.id} /srv/jobs/{job.id}.sub" for job in jobs]
    edges = [f"PARENT {' '.join(f'n{id}' for id in job.parents)} CHILD n{job.id}" for job in jobs if job.parents]
    cloud.pool.head.run("cat > flow.dag && condor_submit_dag flow.dag", "alice", "\n".join([*nodes, *edges, ""]))


def _simulated(history: str, options: str) -> Figures:
    rows = [f"{name},{cpus},{cpus * 4096},0,x86_64,{prices.on_demand(name)}" for name, cpus in TYPES.items()]
    with tempfile.TemporaryDirectory() as folder:
        trace, offers = Path(folder, "history.json"), Path(folder, "offers.csv")
        trace.write_text(history)
        offers.write_text("\n".join(["instance_type,cpus,memory_mib,gpus,arch,price", *rows]))
        result: dict[str, Any] = simulate(trace, offers, options)
    lives = [(node["type"], node["ended_s"] - node["launched_s"]) for node in result["nodes"]]
    return Figures(_cost(lives), statistics.fmean(waits_s(result)))


def _cost(lives: Sequence[tuple[str, float]]) -> float:
    """Without the shortest billed time, which does not shrink."""
    return sum(prices.on_demand(name) * seconds / 3600 for name, seconds in lives)
