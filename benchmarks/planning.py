"""The planner's cost and speed. Seed 1 was used for tuning; these seeds were not."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from condor_cloud_hooks.planner.model import Candidate, Demand
from condor_cloud_hooks.planner.planner import plan

from . import queues
from .figures import Rows, timed

SEEDS = (101, 102)


def measure() -> Rows:
    savings: dict[str, list[float]] = {family: [] for family in queues.FAMILIES}
    for jobs, shapes in ((1000, 20), (1000, 50), (100_000, 50)):
        gaps = []
        for family in queues.FAMILIES:
            for seed in SEEDS:
                demands, offers = queues.queue(family, seed, jobs, shapes), queues.ec2_offers(seed)
                cost = plan(demands, offers).hourly_cost
                gaps.append(cost / queues.lower_bound(demands, offers, within=0.004) - 1)
                savings[family].append(1 - cost / queues.peer_cost(demands, offers))
        yield (
            f"Plan over the LP bound, {jobs:,} jobs of {shapes} shapes",
            f"{statistics.mean(gaps):.1%}, at worst {max(gaps):.1%}",
        )
    for family, saved in savings.items():
        yield (
            f"Saving on the peers' best types, {family} queues",
            f"{statistics.mean(saved):.0%}, at least {min(saved):.0%}",
        )
    for jobs, shapes in ((1000, 20), (1000, 200), (100_000, 200)):
        cases = [
            (queues.queue(family, SEEDS[0], jobs, shapes), queues.ec2_offers(SEEDS[0])) for family in queues.FAMILIES
        ]
        function_s = max(timed(lambda case=case: plan(*case)) for case in cases)  # type: ignore[misc]
        command_s, peak_mb = map(max, zip(*(_run_command(*case) for case in cases), strict=True))
        figures = f"{function_s:.2f} s; {command_s:.2f} s and {peak_mb:.0f} MB as `condor_cloud plan`"
        yield f"Planning {jobs:,} jobs of {shapes} shapes over 800 types, at worst", figures


def _run_command(demands: list[Demand], offers: list[Candidate]) -> tuple[float, float]:
    """Its seconds and peak MB. This process's own account of its children would include other sections'."""
    with tempfile.TemporaryDirectory() as folder:
        with open(jobs := Path(folder, "jobs"), "w") as file:
            for each in demands:
                ad = dict(zip(("RequestCpus", "RequestMemory", "RequestGpus"), each.size, strict=False))
                file.write(f"[{','.join([json.dumps(ad | {'JobStatus': 1, 'RequestDisk': 10**6})] * each.count)}]\n")
        sizes = (
            (o.type, o.size.cpus, round((o.size.memory_mib + 129) / 0.925), o.size.gpus, o.arch, o.price)
            for o in offers
        )
        rows = ["instance_type,cpus,memory_mib,gpus,arch,price", *(",".join(map(str, size)) for size in sizes)]
        (table := Path(folder, "offers")).write_text("\n".join(rows))
        command = [sys.executable, "-m", "condor_cloud_hooks", "plan", "--jobs", str(jobs), "--offers", str(table)]
        done = subprocess.run(["time", "--format=%e %M", *command], check=True, capture_output=True)
        seconds, peak_kb = map(float, done.stderr.split()[-2:])
        return seconds, peak_kb / 1000
