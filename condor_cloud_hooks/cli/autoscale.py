"""autoscale."""

import signal
import sys
import time
from argparse import Namespace
from dataclasses import replace

from ..annex import AnnexError, format_time
from ..autoscaler import loop, purchasing
from ..autoscaler.autoscaler import Autoscaler, Mode
from ..launcher import budgets, create
from ..planner.model import Limits
from .common import connect, launch_fields, load_site, machine_request
from .output import say
from .rules import rules_of
from .values import DEFAULT_HOURLY_COST


def autoscale(options: Namespace) -> None:
    site, once = load_site(), options.once or options.dry_run
    budgets.check(options.budgets)
    request = replace(machine_request(options, options.name), **launch_fields(options))
    create.check(replace(request, types=()))
    provider = connect(options, site)
    if options.check:
        if once:
            raise AnnexError("--once and --dry-run do not keep running: leave them out")
        purchasing.check_launch(provider, site, request, purchasing.load_stock(provider, site, request))
        say("The options are good.")
        return

    def log(message: str) -> None:
        say(message if once else f"{format_time(time.time())} {message}")

    rules = rules_of(options, request)
    if once:
        rules = replace(rules, is_single_pass=True, releases=False, keeps_running=not options.once)
    if rules.has_no_limit:
        rules = replace(rules, limits=Limits(hourly_cost=DEFAULT_HOURLY_COST))
        log(f"No limit is given, so the annex costs ${DEFAULT_HOURLY_COST} an hour at most: see --max-hourly-cost.")
    autoscaler = Autoscaler(provider, site, request, rules, options.budgets, Mode(once, options.dry_run), log)
    if options.resume:
        autoscaler.state.forget_failures()
    if not once:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        loop.run(autoscaler)
    elif problem := autoscaler.run_pass():
        raise problem
