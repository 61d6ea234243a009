"""For how long each of an annex's nodes is expected to be needed, by the ledger's runs."""

from collections import defaultdict

from ..annex import BOOT_LIMIT_S, NEVER
from ..ledger import runs
from ..ledger.ledger import Ledger
from ..ledger.run_times import RunTimes
from .funding import NodeNeed, need_for


def of_nodes(ledger: Ledger, annex: str, now: float) -> list[NodeNeed]:
    times, by_node, needs = RunTimes(ledger.db), defaultdict(list), []
    for run in runs.open_runs(ledger.db, annex):
        by_node[run.instance].append((run.started_at, times.of_run(run, now), run.owner))
    for lease in ledger.open_leases(annex):
        price = NEVER if lease.highest_price is None else lease.highest_price
        need = NodeNeed(lease.id, price, lease.lease_end, owner=lease.bought_for)
        if jobs := by_node[lease.id]:
            need = need_for(need, jobs)
        elif now < lease.started_at + BOOT_LIMIT_S and not runs.owners_on(ledger.db, lease.id):
            need = need._replace(needed_until=lease.expected_end)
        needs.append(need)
    for launch in ledger.pending_launches(annex):
        needs.append(
            NodeNeed(launch.id, launch.highest_price or 0, launch.lease_end, launch.expected_end, 0, launch.bought_for)
        )
    return needs
