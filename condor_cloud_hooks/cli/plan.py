"""plan."""

import contextlib
import json
import math
import os
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from .. import clouds
from ..annex import AnnexError, format_duration
from ..clouds.market import PriceList, Prices
from ..ledger import files
from ..ledger.ledger import Ledger
from ..ledger.run_times import SEARCHED_FOR_A_BATCH, RunTimes
from ..planner import estimate, offers_file, queue_file
from ..planner.model import Candidate, Limits
from ..pool import queue
from ..pool.jobs import PACING_ATTRIBUTES, Likeness
from .common import connect, load_site
from .output import dollars, say, warn


def limits(options: Namespace) -> Limits:
    given = (options.max_instances, options.max_cpus, options.max_hourly_cost)
    return Limits(*(math.inf if limit is None else limit for limit in given))


def price_list(options: Namespace) -> PriceList:
    """From --offers, or else the machines that an autoscaler would choose among."""
    if options.offers:
        dearest_first = sorted(offers_file.read_prices(options.offers), key=lambda offer: -offer[1])
        prices = {kind.name: price for kind, price in dearest_first}
        types = list(dict.fromkeys(kind for kind, _ in dearest_first))
        return PriceList(types, Prices(prices, {}, clouds.DEFAULT.billing.usual_disk_per_gib), [])
    listed = connect(options, load_site(optional=True)).price_list(options.spot)
    for warning in listed.warnings:
        warn(warning)
    return listed


def plan(options: Namespace) -> None:
    listed = price_list(options)
    hourly = listed.prices.spot if options.spot and not options.offers else listed.prices.on_demand
    candidates = [Candidate.of(kind, price=hourly[kind.name]) for kind in listed.types if kind.name in hourly]
    if not candidates:
        raise AnnexError(f"{listed.prices.why_unknown('this region')}; give the prices with --offers")
    if options.jobs:
        groups = queue_file.read(options.jobs)
    else:
        live = queue.read(more=PACING_ATTRIBUTES)
        groups = live.groups
        for problem in live.problems:
            warn(problem)
    result = estimate.estimate(
        groups, candidates, limits(options), _past_runs(options), listed.prices.disk_per_gib or 0
    )
    counts: Counter[str] = Counter()
    for launch in result.plan.launches:
        counts[launch.candidate.type] += launch.count
    per_gib, outlook = listed.prices.disk_per_gib, result.outlook
    cost, disk_cost = result.plan.hourly_cost, per_gib and result.disk_gib * per_gib
    if options.json:
        answer = {
            "hourly_cost": round(cost, 6),
            "disk_gib": result.disk_gib,
            "disk_hourly_cost": disk_cost and round(disk_cost, 6),
            "total_cost": outlook and round(outlook.dollars, 6),
            "finish_s": outlook and round(outlook.seconds),
            "launch": [{"instance_type": name, "count": count} for name, count in sorted(counts.items())],
            "unplaced": [{"count": count, "reason": reason} for reason, count in sorted(result.unplaced.items())],
        }
        say(json.dumps(answer, indent=2))
        return
    for name, count in sorted(counts.items()):
        say(f"{count:7,} {name}")
    disks = f"{dollars(disk_cost)} for {result.disk_gib:,} GiB of disk"
    total = f"{counts.total():,} instance(s): {dollars(cost)} an hour, and {disks}."
    say(total if counts else "Nothing to launch.")
    for reason, count in sorted(result.unplaced.items()):
        say(f"{count:,} job(s) are left out: {reason}.")
    if outlook:
        basis = "If jobs with no past runs use all their MaxRuntime" if outlook.is_ceiling else "By their past runs"
        whole = ", with the jobs that wait for the limit," if outlook.has_later_rounds else ""
        ends = f"ends in {format_duration(outlook.seconds)}"
        say(f"{basis}, the queue{whole} costs about {dollars(outlook.dollars)} and {ends}.")
    elif counts:
        say(f"There is no total, as {result.untimed:,} job(s) have neither past runs nor a MaxRuntime: see --history.")


def _past_runs(options: Namespace) -> Callable[[Likeness], Sequence[float]]:
    """How long the finished runs of such jobs took."""
    if options.history:
        from ..simulator import trace_file  # Late: most plans need no simulator.

        of_batch, of_command = defaultdict(list), defaultdict(list)
        for job in trace_file.read(options.history).jobs:
            of_batch[job.needs.likeness].append(job.runtime_s)
            of_command[job.needs.likeness[:2]].append(job.runtime_s)
        return lambda likeness: (of_batch[likeness] or of_command[likeness[:2]])[-SEARCHED_FOR_A_BATCH:]
    with contextlib.suppress(AnnexError):  # A plan from files needs neither a pool nor a ledger.
        site = load_site(optional=True)
        if os.access(files.own_folder(site) / files.FILE_NAME, os.R_OK):
            times = RunTimes(Ledger.open(site).db)
            return lambda likeness: times.past(likeness).lengths_s
    return lambda likeness: ()
