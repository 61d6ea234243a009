"""autoscale."""

import math
import signal
import sqlite3
import sys
import time
from argparse import Namespace
from dataclasses import replace

from ..annex import AnnexError, format_time
from ..aws.errors import AWS_ERRORS, explain
from ..scale.autoscaler import Autoscaler, Rules
from .common import connect, launch_fields, load_site, machine_request
from .output import say
from .plan import limits

PERIOD_S = 1
# On a large pool a pass is slow, and the schedds have other work.
PAUSE_PER_PASS_SECOND = 4
RETRY_S = 15


def autoscale(options: Namespace) -> None:
    site = load_site()
    request = replace(machine_request(options, options.name), **launch_fields(options))
    total_cpus = math.inf if options.total_cpus is None else options.total_cpus
    rules = Rules(limits(options), options.budget, total_cpus, options.burst_after, options.dry_run, options.resume)
    if options.once or options.dry_run:
        Autoscaler(connect(options, site), site, request, rules, say).run_pass()
        return

    def log(message: str) -> None:
        say(f"{format_time(time.time())} {message}")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    autoscaler, last_problem, quickest_s = Autoscaler(connect(options, site), site, request, rules, log), "", math.inf
    while True:
        started, problem = time.monotonic(), ""
        try:
            autoscaler.run_pass()
        except (AnnexError, OSError, sqlite3.Error, *AWS_ERRORS) as error:
            problem = explain(error) if isinstance(error, AWS_ERRORS) else str(error)
            if problem != last_problem:
                log(f"Trying again: {problem}.")
        # A pass that launched was slow for another reason, so the quicker of the last two counts.
        took_s, last_problem = time.monotonic() - started, problem
        time.sleep(RETRY_S if problem else max(PERIOD_S, PAUSE_PER_PASS_SECOND * min(took_s, quickest_s, 5)))
        quickest_s = took_s
