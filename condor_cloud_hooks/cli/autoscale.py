"""autoscale."""

import math
import signal
import sys
import time
from argparse import Namespace
from dataclasses import replace

from ..annex import format_time
from ..autoscaler import loop
from ..autoscaler.autoscaler import Autoscaler, Rules
from ..launcher import budgets
from .common import connect, launch_fields, load_site, machine_request
from .output import say
from .plan import limits


def autoscale(options: Namespace) -> None:
    site = load_site()
    budgets.check(options.budgets)
    request = replace(machine_request(options, options.name), **launch_fields(options))
    total_cpus = math.inf if options.total_cpus is None else options.total_cpus
    rules = Rules(limits(options), options.budgets, total_cpus, options.burst_after, options.dry_run, options.resume)
    if options.once or options.dry_run:
        Autoscaler(connect(options, site), site, request, rules, say).run_pass()
        return

    def log(message: str) -> None:
        say(f"{format_time(time.time())} {message}")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    loop.run(Autoscaler(connect(options, site), site, request, rules, log), log)
