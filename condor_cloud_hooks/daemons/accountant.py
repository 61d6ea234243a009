"""The accountant, on an access point: charges runs to their owners, and holds owners and groups to their budgets.

It also tells each user their own spend. It never asks a cloud.
"""

import contextlib
import functools
import math
import signal
import sys
import syslog
import time

from ..annex import AnnexError
from ..ledger import enforcement, runs, spend_socket
from ..ledger.ledger import Ledger
from ..pool import start_limits
from ..pool.site import Site
from ..pool.start_limits import StartLimit

PERIOD_S = 5
# Without an owner's or a group's budget nothing is urgent: the epoch history keeps what has ended.
UNHURRIED_PERIOD_S = 20
OTHERS_PERIOD_S = 30
# On a large pool a pass is slow, and the schedds have other work. Jobs are killed 30 s before a budget ends.
PAUSE_PER_PASS_SECOND, LONGEST_PAUSE_S = 4, 15

load_site = functools.cache(Site.load)


class Accountant:
    def __init__(self) -> None:
        self._others: list[StartLimit] = []
        self._others_read_at = -math.inf

    def run_pass(self) -> list[str]:
        """Return the problems."""
        site = load_site()
        if not Ledger.exists(site):
            self._put_in_force([])
            return []
        # Opened for each pass, so that an admin can restore or replace the file.
        with contextlib.closing(Ledger.open(site)) as ledger:
            within_s = 0 if enforcement.annexes_to_enforce(ledger) else UNHURRIED_PERIOD_S
            try:
                problems = runs.refresh(ledger, site, within_s)
            except AnnexError as error:  # Such as a full disk. The budgets still hold, by what a copy shows.
                ledger.db.use_copy()
                problems = [str(error), *runs.refresh(ledger, site)]
            enforcement.enforce(ledger, site, self._put_in_force, _log)
        return problems

    def _put_in_force(self, own: list[StartLimit]) -> None:
        machine = load_site().config.get("FULL_HOSTNAME", "")
        if time.monotonic() > self._others_read_at + OTHERS_PERIOD_S:
            self._others_read_at = time.monotonic()
            with contextlib.suppress(AnnexError):  # The last ones stay.
                self._others = start_limits.of_other_access_points(machine)
        start_limits.apply(own, self._others, machine)


def _log(message: str) -> None:
    syslog.syslog(f"condor-cloud accountant: {message}")


def main() -> None:
    signal.signal(signal.SIGHUP, lambda *_: load_site.cache_clear())
    for ending in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(ending, lambda *_: sys.exit(0))
    spend_socket.serve(load_site)
    accountant, said = Accountant(), list[str]()
    while True:
        started = time.monotonic()
        try:
            problems = accountant.run_pass()
        except (AnnexError, OSError, ValueError) as error:
            problems = [str(error)]
        for problem in problems:
            if problem not in said:
                _log(problem)
        said = problems
        time.sleep(min(LONGEST_PAUSE_S, max(PERIOD_S, PAUSE_PER_PASS_SECOND * (time.monotonic() - started))))


if __name__ == "__main__":
    main()
