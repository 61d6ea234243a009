"""The bill on real workloads, by `condor_cloud simulate`, beside the peers' rules in the same simulator."""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from condor_cloud_hooks.planner import offers_file
from condor_cloud_hooks.planner.model import Candidate
from condor_cloud_hooks.simulator import trace_file

from .figures import Rows, timed

MAX_WAIT_S, LONG_TRACE_JOBS = 600, 100_000
# The peers buy for every job at once.
OLD_RULE, PACKING, ONE_TYPE = "--max-wait 0 --idle 15m", "--max-wait 0 --idle 30s", "--max-wait 0 --idle 10m"
TYPES_TRIED = 3


def simulate(trace: Path, offers: Path, options: str = "") -> dict[str, Any]:
    files = ("--trace", str(trace), "--offers", str(offers))
    command = [sys.executable, "-m", "condor_cloud_hooks", "simulate", "--json", *files, *options.split()]
    result: dict[str, Any] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if result["left_out"]:
        raise SystemExit(f"Not every job of {trace.name} ran with {options!r}: {result['left_out']}")
    return result


def waits_s(result: dict[str, Any]) -> list[float]:
    return [run["started_s"] - run["submitted_s"] for run in result["runs"]]


def measure(folder: Path) -> Rows:
    offers, families = folder / "offers.csv", defaultdict(list)
    traces = sorted(set(folder.glob("*.csv")) - {offers})
    in_time, delays_s = [], []
    with ThreadPoolExecutor(2) as threads:
        for trace in traces:
            one_type = (f"{ONE_TYPE} --instance-type {name}" for name in _types_for_all(trace, offers))
            settings = ["", OLD_RULE, PACKING, *one_type]
            ours, *others = threads.map(simulate, [trace] * len(settings), [offers] * len(settings), settings)
            multiple, old, packing, *by_type = (each["bill"] / each["floor"] for each in (ours, *others))
            families[trace.stem.partition("-")[0]].append((multiple, old, packing, min(by_type)))
            yield (
                f"{trace.stem}, over its floor of ${ours['floor']:,.2f}",
                *_multiples(multiple, old, packing, min(by_type)),
            )
            in_time.append(statistics.fmean(each <= MAX_WAIT_S for each in waits_s(ours)))
            if any(job.parents for job in trace_file.read(trace).jobs):
                delays_s.append(_end_s(ours) - min(map(_end_s, (simulate(trace, offers, "--max-wait 0"), others[0]))))
    for family, rows in families.items():
        yield f"{family}: the geometric mean", *_multiples(*map(statistics.geometric_mean, zip(*rows, strict=True)))
    yield "Jobs that start within --max-wait, on the worst trace", f"{min(in_time):.1%}"
    if delays_s:
        yield "A workflow ends later than with --max-wait 0 by", f"{min(delays_s):.0f} to {max(delays_s):.0f} s"
    largest = {trace.stem.partition("-")[0]: trace for trace in sorted(traces, key=lambda each: each.stat().st_size)}
    for trace in largest.values():
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as long:
            _write_repeated(trace, long)
            took_s = timed(lambda: simulate(Path(long.name), offers))
        yield f"Simulating {LONG_TRACE_JOBS:,} jobs: {trace.stem}, over and over", f"{took_s:.0f} s"


def _multiples(ours: float, old: float, packing: float, one_type: float) -> tuple[str, str]:
    return f"{ours:.2f}", f"packing {packing:.2f}, one type {one_type:.2f}; with {OLD_RULE}, {old:.2f}"


def _end_s(result: dict[str, Any]) -> float:
    return float(max(run["ended_s"] for run in result["runs"]))


def _types_for_all(trace: Path, offers: Path) -> list[str]:
    """The cheapest types of different sizes that fit every job."""
    needs = {job.needs for job in trace_file.read(trace).jobs}
    by_size: dict[object, str] = {}
    for kind, _ in sorted(offers_file.read_prices(offers), key=lambda offer: offer[1]):
        if all(kind.arch in each.archs and each.size.copies_in(Candidate.of(kind).size) for each in needs):
            by_size.setdefault((kind.cpus, kind.memory_mib), kind.name)
    return list(by_size.values())[:TYPES_TRIED]


def _write_repeated(trace: Path, file: Any) -> None:
    """Each copy starts when the last was all submitted, and a workflow's a day later."""
    rows = list(csv.DictReader(trace.read_text().splitlines()))
    span_s, last_id = max(float(row["submit_s"]) for row in rows) or 86400, max(int(row["job"]) for row in rows)
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    for copy in range(-(-LONG_TRACE_JOBS // len(rows))):
        for row in rows[: LONG_TRACE_JOBS - copy * len(rows)] if not any(x["parents"] for x in rows) else rows:
            job, *parents = (int(id) + copy * last_id for id in (row["job"], *row["parents"].split()))
            moved = {
                "job": job,
                "submit_s": float(row["submit_s"]) + copy * span_s,
                "parents": " ".join(map(str, parents)),
            }
            writer.writerow(row | moved)
    file.flush()
