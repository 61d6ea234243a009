"""create, extend, off and bundle."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from .. import atomic, clouds
from ..annex import NEVER, SWEEP_LAG_S, AnnexError, Hold, Stop, format_duration, format_time
from ..autoscaler import needs
from ..clouds.errors import CloudError
from ..condor import CondorError
from ..launcher import arrival, budgets, lease, misfits
from ..launcher import create as creating
from ..ledger import settlement
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.budget import EACH, NO_BUDGET, Budget, Scope
from ..ledger.database import LedgerError
from ..ledger.ledger import Ledger, require_funds
from ..pool import queue, tokens
from ..pool.site import login
from . import steering
from .common import confirm, connect, launch_fields, load_site, machine_request, named_annex, read_config_dir
from .output import dollars, progress, say, standing_line, warn


def create(options: Namespace) -> int:
    site = load_site()
    provider = connect(options, site)
    amount = {"amount": options.count or options.cpus, "by_cpus": bool(options.cpus)}
    request = replace(machine_request(options, options.name), **amount, **launch_fields(options))
    budgets.check(options.budgets)
    ledger = Ledger.open(site, scratch=options.dry_run)
    plan = creating.plan(provider, site, request)
    _describe(plan, provider.region)
    _check_budget(ledger, lease.Annex(provider, site.pool, site.user, request.name), plan, options.budgets)
    try:
        waiting = queue.waiting_for(login(), request.name)
    except CondorError:  # This machine has no schedd.
        waiting = []
    for warning in (*plan.warnings, *misfits.warnings(plan, waiting)):
        warn(warning)
    if options.dry_run:
        return 0
    confirm(options, "Start it?")

    if options.budgets:
        budgets.give(ledger, provider, site.user, request.name, options.budgets)
    try:
        outcome = creating.launch(provider, site, plan, ledger)
    except (CloudError, LedgerError) as error:
        raise AnnexError(f"{error}; `condor_cloud status {request.name}` shows anything that did start") from None
    ids = outcome.started.types
    if ids:
        kinds = ", ".join(f"{count} {name}" for name, count in Counter(ids.values()).items())
        say(f"Started {kinds}, with a lease until {format_time(outcome.lease_end)}.")
    joined = 0
    if options.wait:
        joined = _wait_for_nodes(lease.Annex(provider, site.pool, site.user, request.name), ids)
    elif ids:
        say(f"Nodes join in a few minutes: `condor_cloud status {request.name}`. Jobs need +MayUseAWS = True.")
    if outcome.shortfall:
        unit = "CPUs" if request.by_cpus else "instances"
        raise AnnexError(f"only {outcome.amount} of {request.amount} {unit} started, because {outcome.shortfall}")
    return int(options.wait and joined < len(ids))


def extend(options: Namespace) -> int:
    annex = named_annex(options)
    ledger = Ledger.open(load_site())
    try:
        extension = lease.extend(annex, options.duration, ledger)
    finally:
        if ledger.budget(annex.name).dollars < NEVER:
            say(f"{standing_line(ledger.standing(annex.name, time.time()))}.")
    for end, count in sorted(Counter(extension.ends.values()).items()):
        capped = ", the limit that --max-duration set at launch" if end < extension.asked else ""
        say(f"The lease of {count} instance(s) now ends at {format_time(end)}{capped}.")
    try:
        seen, behind = lease.confirm(annex.name, extension)
    except CondorError as error:
        raise AnnexError(f"it is unknown whether the nodes saw it: {error}") from None
    absent = len(extension.ends) - len(seen) - len(behind)
    say(
        f"{len(seen)} node(s) confirmed it." + (f" {absent} not in the pool will read it themselves." if absent else "")
    )
    if behind:
        why = lease.why_unconfirmed(annex, extension, behind)
        raise AnnexError(f"{len(behind)} node(s), such as {min(behind)}, still advertise another end: {why}")
    return 0


def off(options: Namespace) -> int:
    stop = None if options.now else Stop.DRAIN if options.drain else Stop.EVICT
    annex, (ledger, problem) = named_annex(options), Ledger.open_or_stand_in(load_site())
    is_scaled, unheld = steering.is_autoscaled(annex, ledger), ""
    try:
        if is_scaled:  # First, or it would replace the nodes.
            steering.hold(annex, ledger, Hold.OFF)
    except AnnexError as error:
        unheld = f"the autoscaler of {annex.name} may launch again, because {error}"
    count = lease.turn_off(annex, stop, ledger, say, may_be_empty=is_scaled)
    for each in filter(None, (problem, unheld)):
        warn(each)
    done = "will each end when their jobs have finished" if options.drain else "are terminated"
    say(f"{count} instance(s) of {options.name} {done}, and the annex's secrets are removed.")
    if is_scaled and not unheld:
        say(f"Its autoscaler launches nothing until `condor_cloud resume {options.name}`.")
    return int(bool(unheld))


def write_bundle(options: Namespace) -> None:
    if options.max_duration == NEVER:
        raise AnnexError("a token has to expire: give --max-duration a length, such as 30d")
    if not options.file.parent.is_dir() or options.file.is_dir():
        raise AnnexError(f"{options.file} cannot be written: name a file in a folder that exists")
    config, expires_at = read_config_dir(options.config_dir), time.time() + options.max_duration
    atomic.write(options.file, creating.pack_bundle(config, tokens.issue(load_site(), expires_at)), 0o600)
    say(f"Wrote {options.file}. Its token expires at {format_time(expires_at)}.")
    say(f"Put it in a private {clouds.DEFAULT.storage} bucket, and name it in the instances' htcondor:Bundle tag.")


def _check_budget(ledger: Ledger, annex: lease.Annex, plan: creating.LaunchPlan, given: Sequence[Budget]) -> None:
    """Refuse before asking, and before any budget is changed. The launch checks again."""
    name, provider = annex.name, annex.provider
    in_force = {(each.scope, each.holder): each for each in (*ledger.budgets(name), *given)}
    budgets.require_accountant(list(in_force.values()))
    ledger.claim(provider, annex.user, name).check(has_budget=bool(in_force))
    for problem in settlement.settle_everywhere(ledger, provider, annex.instances() if in_force else (), adopt=name):
        warn(problem)
    budget, now = in_force.get((Scope.ANNEX, EACH), NO_BUDGET), time.time()
    if budget.dollars < NEVER:
        say(f"{standing_line(ledger.standing(name, now, budget))}.")
        need = (plan.highest_hourly_cost, now, now + plan.request.duration_s + SWEEP_LAG_S)
        funds = ledger.funds(name, now, budget)
        if AutoscalerState(ledger.db, name, provider.region).exists():  # It will renew nodes for their running jobs.
            for node in needs.of_nodes(ledger, name, now):
                funds.take(node.highest_price, node.lease_end + SWEEP_LAG_S, node.surely_until + SWEEP_LAG_S)
        require_funds(funds, name, [need])


def _wait_for_nodes(annex: lease.Annex, ids: Collection[str]) -> int:
    """Show the nodes joining, and return how many did."""
    joined = 0
    with progress("Joined", len(ids)) as advance:
        for news in arrival.follow(annex, ids):
            if news.joined:
                joined += 1
                advance()
            say(f"{news.id} {news.text}" + (f" ({joined} of {len(ids)})" if news.joined else ""))
    return joined


def _describe(plan: creating.LaunchPlan, region: str) -> None:
    request = plan.request
    amount = f"{request.amount} {'CPU' if request.by_cpus else 'instance'}(s)"
    say(f"Annex {request.name} in {region}: {amount}, {'spot' if request.spot else 'on demand'}, from")
    for offer in plan.offers:
        kind = offer.type
        gpus = f", {kind.gpus} GPU(s)" if kind.gpus else ""
        size = f"{kind.cpus} CPUs, {kind.memory_mib / 1024:g} GiB{gpus}, {offer.disk_gib} GiB disk"
        say(f"  {kind.name}: {size}, {offer.image.id}, {dollars(offer.price)} an hour")
        if kind.burstable:
            say("    It is burstable, and runs in unlimited mode: that price includes the surcharge for full speed.")
    idle = "" if request.idle_s == NEVER else f", or after {format_duration(request.idle_s)} without a job"
    owners = ", ".join(request.owners) or "anyone"
    say(f"They run jobs of {owners}, and end after {format_duration(request.duration_s)}{idle}.")
    if (most := plan.highest_cost) is not None:
        say(f"This costs at most {dollars(most)}, without data transfer, image fees and tax.")
