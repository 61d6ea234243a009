"""plan."""

import json
import math
from argparse import Namespace
from collections import Counter

from .. import clouds
from ..annex import AnnexError
from ..planner import estimate, offers_file, queue_file
from ..planner.model import Candidate, Limits
from ..pool import queue
from .common import connect, load_site
from .output import dollars, say, warn


def limits(options: Namespace) -> Limits:
    given = (options.max_instances, options.max_cpus, options.max_hourly_cost)
    return Limits(*(math.inf if limit is None else limit for limit in given))


def plan(options: Namespace) -> None:
    candidates, per_gib = (
        (offers_file.read_csv(options.offers), clouds.DEFAULT.billing.usual_disk_per_gib)
        if options.offers
        else _live_offers(options)
    )
    if options.jobs:
        groups = queue_file.read(options.jobs)
    else:
        live = queue.read()
        groups = live.groups
        for problem in live.problems:
            warn(problem)
    result = estimate.estimate(groups, candidates, limits(options))
    counts: Counter[str] = Counter()
    for launch in result.plan.launches:
        counts[launch.candidate.type] += launch.count
    cost, disk_cost = result.plan.hourly_cost, per_gib and result.disk_gib * per_gib
    if options.json:
        answer = {
            "hourly_cost": round(cost, 6),
            "disk_gib": result.disk_gib,
            "disk_hourly_cost": disk_cost and round(disk_cost, 6),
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


def _live_offers(options: Namespace) -> tuple[list[Candidate], float | None]:
    """Return the machines that an autoscaler would choose among, and the price of a GiB of disk."""
    provider = connect(options, load_site(optional=True))
    listed = provider.price_list(options.spot)
    for warning in listed.warnings:
        warn(warning)
    hourly = listed.prices.spot if options.spot else listed.prices.on_demand
    found = [Candidate.of(kind, price=hourly[kind.name]) for kind in listed.types if kind.name in hourly]
    if not found:
        raise AnnexError(f"{listed.prices.why_unknown(provider.region)}; give the prices with --offers")
    return found, listed.prices.disk_per_gib
