"""For how long each of an annex's nodes is expected to be needed, by the ledger's runs."""

from collections import defaultdict

from ..annex import BOOT_LIMIT_S, NEVER
from ..ledger import runs
from ..ledger.ledger import Ledger
from ..ledger.run_times import RunTimes
from .funding import FINISH_S, NodeNeed


def of_nodes(ledger: Ledger, annex: str, now: float) -> list[NodeNeed]:
    times, by_node, needs = RunTimes(ledger.db), defaultdict(list), []
    for run in runs.open_runs(ledger.db, annex):
        expected = times.of_run(run, now)
        by_node[run.instance].append((run.started_at + expected.seconds + FINISH_S, expected.is_guess, run))
    for lease in ledger.open_leases(annex):
        price = NEVER if lease.highest_price is None else lease.highest_price
        need = NodeNeed(lease.id, price, lease.lease_end, owner=lease.bought_for)
        if jobs := by_node[lease.id]:
            until, _, longest = max(jobs, key=lambda job: job[0])
            surely = max((end for end, is_guess, _ in jobs if not is_guess), default=0)
            since = min(run.started_at for _, _, run in jobs)
            need = need._replace(needed_until=until, surely_until=surely, owner=longest.owner, busy_since=since)
        elif now < lease.started_at + BOOT_LIMIT_S and not runs.owners_on(ledger.db, lease.id):
            need = need._replace(needed_until=lease.expected_end)
        needs.append(need)
    for launch in ledger.pending_launches(annex):
        needs.append(
            NodeNeed(launch.id, launch.highest_price or 0, launch.lease_end, launch.expected_end, 0, launch.bought_for)
        )
    return needs
