"""plan."""

import json
import math
from argparse import Namespace
from collections import Counter

from ..annex import AnnexError
from ..pool import queue
from ..scale import estimate, offers, queue_file
from ..scale.model import Limits, Offer
from .output import dollars, say, warn

# gp3 in us-east-1, for offers from a file.
USUAL_DISK_PER_GIB_HOUR = 0.08 / 720


def limits(options: Namespace) -> Limits:
    given = (options.max_instances, options.max_cpus, options.max_hourly_cost)
    return Limits(*(math.inf if limit is None else limit for limit in given))


def plan(options: Namespace) -> None:
    on_offer, per_gib = (
        (offers.read_csv(options.offers), USUAL_DISK_PER_GIB_HOUR) if options.offers else _live_offers(options)
    )
    if options.jobs:
        groups = queue_file.read(options.jobs)
    else:
        live = queue.read()
        groups = live.groups
        for problem in live.problems:
            warn(problem)
    result = estimate.estimate(groups, on_offer, limits(options))
    counts: Counter[str] = Counter()
    for launch in result.plan.launches:
        counts[launch.offer.type] += launch.count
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


def _live_offers(options: Namespace) -> tuple[list[Offer], float | None]:
    from ..aws import availability, catalog, market  # Late: a plan from files needs no AWS.
    from .common import connect, load_site

    account = connect(options, load_site(optional=True))
    account_plan = availability.account_plan(account)
    if account_plan.problem:
        warn(account_plan.problem)
    available = availability.Availability(account.region, availability.offerings(account), bool(account_plan.free))
    # A burstable type's CPUs are only part-time.
    types = [kind for kind in available.launchable(catalog.instance_types(account), options.spot) if not kind.burstable]
    prices = market.Prices.load(account, types, options.spot)
    hourly = prices.spot if options.spot else prices.on_demand
    found = [
        offers.offer(t.name, t.cpus, t.memory_mib, t.gpus, t.arch, hourly[t.name], spot=options.spot)
        for t in types
        if hourly.get(t.name)
    ]
    if not found:
        raise AnnexError(f"{prices.why_unknown(account.region)}; give the prices with --offers")
    return found, prices.disk_per_gib
