"""The ledger with a long history: a renewal, and `spend` as a command."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import cast

from condor_cloud_hooks.annex import Tag
from condor_cloud_hooks.autoscaler import renewal
from condor_cloud_hooks.autoscaler.maintenance import Maintenance
from condor_cloud_hooks.autoscaler.nodes import Node
from condor_cloud_hooks.clouds.instance import Instance, InstanceState
from condor_cloud_hooks.clouds.provider import Provider
from condor_cloud_hooks.ledger import files
from condor_cloud_hooks.ledger.budget import DAY_S, Budget, Period
from condor_cloud_hooks.ledger.ledger import Ledger
from condor_cloud_hooks.ledger.rows import Lease, Location, Run
from condor_cloud_hooks.pool.site import Site

from .figures import Rows, timed

WHERE = Location("AWS", "1", "region", "pool", "site")
DAYS, ANNEXES, TYPES, OWNERS, BUSY_NODES = 365, 5, 20, 50, 50
VIEWS = ("", "--by type", "--by day --month last", "--by group --since 30d", "--by job --month last", "--by job")


def measure() -> Rows:
    for ended in (1000, 1_000_000):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            ledger = Ledger.open(Site({"CLOUD_ANNEX_STATE_DIR": folder}))
            _write_history(ledger, ended)
            size = f"{ended:,} nodes and as many jobs"
            for options in VIEWS:
                seconds = statistics.median(timed(lambda: _spend(folder, options)) for _ in range(3))
                yield f"`{f'spend {options}'.strip()}`, {size}", f"{seconds:.2f} s"
            yield f"The file, {size}", f"{Path(folder, files.FILE_NAME).stat().st_size / 1e6:.0f} MB"
            seconds = statistics.median(_renewals_s(ledger))
            yield f"A renewal under a monthly budget, {size}, {BUSY_NODES} busy", f"{seconds * 1000:.1f} ms"
            ledger.close()


def _write_history(ledger: Ledger, count: int) -> None:
    dice, first = random.Random(1), time.time() - (DAYS + 1) * DAY_S
    for batch in range(0, count, 50_000):
        with ledger.charging() as charges:
            for number in range(batch, min(count, batch + 50_000)):
                start, price = first + DAYS * DAY_S * number / count, dice.uniform(0.05, 2)
                end, owner = start + dice.uniform(600, 4 * 3600), dice.randrange(OWNERS)
                id, annex, kind = f"i-{number:017x}", f"annex{dice.randrange(ANNEXES)}", f"t{dice.randrange(TYPES)}"
                charges.charge(Lease(id, annex, *WHERE, kind, start, end, start, 0, price, price, ended_at=end), end)
                whose = (f"user{owner}@pool", f"group{owner % 7}", "/home/user/analysis")
                job = f"{number}.0"
                charges.replace_run(
                    None, Run(job, start, "ap", id, annex, kind, *whose, 0, price / 2, start, end, True, True)
                )


def _spend(folder: str, options: str) -> None:
    command = [sys.executable, "-m", "condor_cloud_hooks", "spend", *options.split()]
    Path(folder, "condor_config_val").write_text(f"#!/bin/sh\necho CLOUD_ANNEX_STATE_DIR = {folder}\n")
    Path(folder, "condor_status").write_text("#!/bin/sh\n")
    for tool in Path(folder).glob("condor_*"):  # A pool with no access point.
        tool.chmod(0o755)
    subprocess.run(command, env=os.environ | {"PATH": folder}, check=True, stdout=subprocess.DEVNULL)


def _renewals_s(ledger: Ledger) -> list[float]:
    """The autoscaler's own step, without the cloud's call."""
    now, nodes = time.time(), []
    ledger.set_budgets("annex0", [Budget(1e9, Period.MONTH)])
    with ledger.charging() as charges:
        for number in range(BUSY_NODES):
            id, tags = f"i-busy{number}", {str(Tag.LEASE_EXPIRES): f"{now + 900}", Tag.LEASE_LIMIT: f"{now + DAY_S}"}
            charges.keep(Lease(id, "annex0", *WHERE, "t0", now, now + 900, now, 0, 1, 1, tags=tags))
            whose = (f"user{number % 5}@pool", "", "/home/user/analysis")
            charges.replace_run(None, Run(id, now, "ap", id, "annex0", "t0", *whose, 0, 1, now, now))
            instance = Instance(id=id, type="t0", state=InstanceState.RUNNING, cpus=2, launched_at=now, tags=tags)
            nodes.append(Node(instance, busy=True))
    provider = cast(Provider, SimpleNamespace(region="region", set_tag=lambda *_: None))
    maintenance = Maintenance(provider, ledger, "annex0", lambda _: None, dry_run=False)
    return [timed(lambda: maintenance.renew([node], renewal.to_renew([node], now), time.time())) for node in nodes]
