"""What a simulation cost, beside the least that any schedule could have, and how long its jobs waited."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import highspy
import numpy as np

from ..annex import NEVER
from ..autoscaler.catalog import Catalog
from ..planner.model import NO_ROOM
from .machine import Machine, Stay
from .simulation import Playback, Scenario
from .trace import Needs, TraceJob


class Bill(NamedTuple):
    """In dollars."""

    # The share of its node that each job asked for: of the CPUs, the memory or the GPUs, whichever is most in use.
    work: float
    boot: float
    # While a node had no job, and what is billed beyond its end.
    idle: float
    unused: float

    @property
    def total(self) -> float:
        return sum(self)


class Summary(NamedTuple):
    bill: Bill
    # For the jobs that finished.
    floor: float
    # From each job's submission to its first start, shortest first.
    waits_s: list[float]
    highest_hourly_cost: float


class Moment(NamedTuple):
    """The most that there were from then until the next."""

    at: float
    nodes: int
    waiting: int


def summarise(playback: Playback, scenario: Scenario) -> Summary:
    floor = floor_of((run.job for run in playback.runs if run.completed), scenario.catalog)
    costs = _levels([(each.instance.launched_at, each.ended_at, each.offer.price or 0) for each in playback.machines])
    waits_s = sorted(started_at - submitted_at for submitted_at, started_at in _waits(playback))
    return Summary(_bill_of(playback, scenario), floor, waits_s, max((cost for _, cost in costs), default=0))


def timeline(playback: Playback, steps: int) -> list[Moment]:
    start, end = min(playback.submitted_at.values()), max(each.ended_at for each in playback.machines)
    times = np.linspace(start, end, steps + 1).tolist()

    def peaks(spans: Iterable[tuple[float, float]]) -> list[int]:
        changed_at, counts = zip((-NEVER, 0), *_levels([(*span, 1) for span in spans]), strict=True)
        return [
            round(max(counts[bisect.bisect_right(changed_at, since) - 1 : bisect.bisect_left(changed_at, until)]))
            for since, until in itertools.pairwise(times)
        ]

    nodes = peaks((each.instance.launched_at, each.ended_at) for each in playback.machines)
    return list(map(Moment, times, nodes, peaks(_waits(playback))))


def _bill_of(playback: Playback, scenario: Scenario) -> Bill:
    runs_on = defaultdict(list)
    for run in playback.runs:
        runs_on[run.machine].append(run)
    parts = np.zeros(len(Bill._fields))
    for machine in playback.machines:
        billed_s = max(scenario.minimum_billed_s, machine.ended_at - machine.instance.launched_at)
        boot_s, (work_s, busy_s) = machine.joins_at - machine.instance.launched_at, _use_s(machine, runs_on[machine])
        parts += np.array([work_s, boot_s, billed_s - boot_s - busy_s, busy_s - work_s]) * (machine.offer.price or 0)
    return Bill(*(parts / 3600).tolist())


def floor_of(jobs: Iterable[TraceJob], catalog: Catalog) -> float:
    """The price of the cheapest mix of types, in fractions, that supplies the jobs' hours of CPUs, memory and GPUs."""
    archs, needed = set[str](), np.zeros(3)
    for needs, runtime_s in _totals(jobs):
        archs.update(needs.archs)
        needed += np.array(needs.size[:3]) * runtime_s / 3600
    prices = catalog.market.prices.on_demand | catalog.market.prices.spot
    offers = [each for each in catalog.candidates if each.arch in archs]
    if not needed.any():
        return 0
    lp: Any = highspy.Highs()
    lp.silent()
    hours = [lp.addVariable(obj=prices[each.type]) for each in offers]
    for resource in np.flatnonzero(needed):
        lp.addConstr(
            lp.qsum(each.size[resource] * x for each, x in zip(offers, hours, strict=True)) >= needed[resource]
        )
    lp.run()
    return float(lp.getObjectiveValue())


def _waits(playback: Playback) -> list[tuple[float, float]]:
    first_starts = {run.job.id: run.started_at for run in reversed(playback.runs)}
    return [(playback.submitted_at[id], at) for id, at in first_starts.items()]


def _levels(spans: Sequence[tuple[float, float, float]]) -> list[tuple[float, float]]:
    """Each span adds its amount from its start to its end. Return the sum after each time at which it changes."""
    changes: defaultdict[float, float] = defaultdict(float)
    for start, end, amount in spans:
        changes[start] += amount
        changes[end] -= amount
    times = sorted(changes)
    return list(zip(times, itertools.accumulate(changes[at] for at in times), strict=True))


def _totals(jobs: Iterable[TraceJob]) -> Iterable[tuple[Needs, float]]:
    totals: defaultdict[Needs, float] = defaultdict(float)
    for job in jobs:
        totals[job.needs] += job.runtime_s
    return totals.items()


def _use_s(machine: Machine, runs: Sequence[Stay]) -> tuple[float, float]:
    """How many seconds of the whole node its jobs asked for, and for how long it had any."""
    changes = sorted(
        (at, sign, run.job.needs.size) for run in runs for at, sign in ((run.started_at, -1), (run.ended_at, 1))
    )
    work_s = busy_s = since = 0.0
    used = NO_ROOM
    for at, sign, size in changes:
        if used.cpus:
            share = max(amount / whole for amount, whole in zip(used[:3], machine.size[:3], strict=True) if whole)
            work_s, busy_s = work_s + share * (at - since), busy_s + at - since
        since, used = at, used.less(size, sign)
    return work_s, busy_s
