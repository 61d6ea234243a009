"""simulate."""

import json
import statistics
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from typing import Any

from .. import clouds
from ..annex import BOOT_LIMIT_S, DEFAULT_IDLE_TIMEOUT_S, NEVER, SYSTEM_DISK_GIB, AnnexError, format_duration
from ..autoscaler.catalog import Catalog
from ..clouds.market import Market
from ..clouds.request import Request
from ..launcher import budgets, create
from ..ledger.budget import Budget, Scope
from ..simulator import report, trace_file
from ..simulator.simulation import Playback, Scenario, Simulation
from ..simulator.trace import Trace
from .output import Table, dollars, say, show, warn
from .plan import price_list
from .rules import rules_of
from .values import DEFAULT_HOURLY_COST

DRAWN_ROWS, BAR_WIDTH = 24, 24
_PARTS = ("Work", "Boot", "Idle", "Unused room")


def simulate(options: Namespace) -> None:
    request = _request(options)
    budget = _budget(options.budgets)
    trace = trace_file.read(options.trace, options.constraint, request.owners)
    rules = rules_of(options, request)
    if not request.owners:
        rules = replace(rules, is_shared=len({job.needs.likeness.owner for job in trace.jobs}) > 1)
    minimum_billed_s = clouds.DEFAULT.billing.minimum_billed_s
    scenario = Scenario(_catalog(options), rules, options.boot, options.cycle, minimum_billed_s, request.idle_s, budget)
    playback = Simulation(trace, scenario).run()
    summary = report.summarise(playback, scenario)
    for reason, count in (trace.left_out + playback.unfinished).most_common():
        warn(f"{count:,} job(s) are left out, as {reason}")
    if options.json:
        say(json.dumps(_as_json(trace, playback, summary)))
    elif not playback.runs:
        raise AnnexError("no job ran, so there is no bill")
    else:
        _print(trace, playback, summary, scenario)
        if options.draw:
            show("", _drawing(trace, playback))


def _request(options: Namespace) -> Request:
    if options.boot >= BOOT_LIMIT_S:
        raise AnnexError(f"a node that has not joined after {format_duration(BOOT_LIMIT_S)} is ended: lower --boot")
    if options.cycle == NEVER:
        raise AnnexError("no job would ever start: give --cycle a length, such as 20s")
    idle_s = DEFAULT_IDLE_TIMEOUT_S if options.idle is None else options.idle
    request = Request("simulated", duration_s=options.duration, max_duration_s=options.max_duration, idle_s=idle_s)
    create.check(request)
    return replace(request, owners=options.owner or ())


def _budget(given: list[Budget]) -> Budget:
    if any(each.scope is not Scope.ANNEX for each in given):
        raise AnnexError("owners' and groups' budgets are not simulated: leave them out, or give --budget")
    budgets.check(given)
    return given[0] if given else Budget(NEVER)


def _catalog(options: Namespace) -> Catalog:
    listed = price_list(options)
    names = {kind.name for kind in listed.types}
    if missing := [name for name in options.instance_type or () if name not in names]:
        raise AnnexError(f"{missing[0]} is not among the offers: correct --instance-type, or list it with --offers")
    if options.disk and options.disk < SYSTEM_DISK_GIB:
        raise AnnexError(f"the system needs a disk of {SYSTEM_DISK_GIB} GiB: raise --disk")
    types = [kind for kind in listed.types if kind.name in (options.instance_type or names)]
    catalog = Catalog.of(Market.on_paper(types, listed.prices), options.disk)
    if not catalog.candidates:
        raise AnnexError(f"{listed.prices.why_unknown('any of the types')}; give the prices with --offers")
    return catalog


def _as_json(trace: Trace, playback: Playback, summary: report.Summary) -> dict[str, Any]:
    def second(moment: float) -> float:
        return round(moment - trace.start, 3)

    return {
        "bill": round(summary.bill.total, 6),
        "floor": round(summary.floor, 6),
        "parts": {name: round(part, 6) for name, part in summary.bill._asdict().items()},
        "highest_hourly_cost": round(summary.highest_hourly_cost, 6),
        "left_out": [{"count": n, "reason": why} for why, n in (trace.left_out + playback.unfinished).most_common()],
        "nodes": [
            {
                "id": each.instance.id,
                "type": each.instance.type,
                "disk_gib": each.offer.disk_gib,
                "launched_s": second(each.instance.launched_at),
                "ended_s": second(each.ended_at),
            }
            for each in playback.machines
        ],
        "runs": [
            {
                "job": run.job.id,
                "node": run.machine.instance.id,
                "submitted_s": second(playback.submitted_at[run.job.id]),
                "started_s": second(run.started_at),
                "ended_s": second(run.ended_at),
                "completed": run.completed,
            }
            for run in playback.runs
        ],
    }


def _print(trace: Trace, playback: Playback, summary: report.Summary, scenario: Scenario) -> None:
    bill, waits_s, max_wait_s = summary.bill, summary.waits_s, scenario.rules.max_wait_s
    ended_s = max(run.ended_at for run in playback.runs) - min(playback.submitted_at.values())
    say(f"{len(waits_s):,} job(s) ran on {len(playback.machines):,} node(s), within {format_duration(ended_s)}.\n")
    rows = [(name, dollars(part), f"{part / bill.total:.0%}") for name, part in zip(_PARTS, bill, strict=True)]
    multiple = f"{bill.total / summary.floor:.2f} times the floor" if summary.floor else ""
    totals = [
        ("The bill", dollars(bill.total), multiple),
        ("The floor", dollars(summary.floor), "no schedule costs less"),
    ]
    show(Table(("Paid for", "Dollars", "Share"), [*rows, *totals]), "")
    mean, most, longest = map(
        format_duration, (statistics.fmean(waits_s), waits_s[len(waits_s) * 95 // 100], waits_s[-1])
    )
    say(f"Jobs waited {mean} on average, 95% of them up to {most}, and one {longest}.")
    if max_wait_s:
        in_time = sum(each <= max_wait_s for each in waits_s) * 1000 // len(waits_s) / 10
        say(f"{in_time:g}% started within --max-wait, which is {format_duration(max_wait_s)}.")
    if evicted := sum(not run.completed for run in playback.runs):
        say(f"{evicted:,} run(s) were cut off by the end of a lease, and their work was lost.")
    types = Counter(each.instance.type for each in playback.machines).most_common(3)
    say(f"Launched most: {', '.join(f'{count:,} {name}' for name, count in types)}.")
    say(f"At its largest the annex cost {dollars(summary.highest_hourly_cost)} an hour.")
    if scenario.rules.has_no_limit and summary.highest_hourly_cost > DEFAULT_HOURLY_COST:
        say(f"`autoscale` stops at ${DEFAULT_HOURLY_COST} an hour unless it is given a limit: see --max-hourly-cost.")


def _drawing(trace: Trace, playback: Playback) -> Table:
    rows = report.timeline(playback, DRAWN_ROWS)
    most_nodes, most_waiting = max(row.nodes for row in rows), max(row.waiting for row in rows)

    def bar(count: int, most: int) -> str:
        return "#" * -(-count * BAR_WIDTH // max(1, most))

    return Table(
        ("From", "Nodes", "", "Waiting jobs", ""),
        [
            (
                format_duration(at - trace.start),
                f"{nodes:,}",
                bar(nodes, most_nodes),
                f"{waiting:,}",
                bar(waiting, most_waiting),
            )
            for at, nodes, waiting in rows
        ],
    )
