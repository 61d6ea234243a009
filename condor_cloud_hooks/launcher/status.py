"""The cloud's view of the instances, merged with the collector's."""

import time
from collections.abc import Container, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import StrEnum

from ..annex import BOOT_LIMIT_S, NEVER, Tag
from ..clouds.instance import EndCause, Instance
from ..clouds.provider import Provider
from ..condor import CondorError
from ..console import TOKEN_REFUSED, Event, Message
from ..ledger import settlement
from ..ledger.budget import NO_BUDGET, Standing
from ..ledger.ledger import Ledger, is_unseen
from ..ledger.rows import Lease, Location
from ..pool import slots
from .consoles import Consoles

_END_REASONS: dict[EndCause | None, str] = {
    EndCause.INTERRUPTED: "spot interruption",
    EndCause.REQUESTED: "terminated by `off`, the sweeper or a person",
    EndCause.POWERED_OFF: "it powered itself off",
}


class Phase(StrEnum):
    BOOTING = "booting"
    IDLE = "idle"
    BUSY = "busy"
    DRAINING = "draining"
    CUT_OFF = "cut off"
    MISSING = "missing"
    ENDED = "ended"


@dataclass(frozen=True)
class Row:
    annex: str
    id: str
    type: str
    zone: str
    spot: bool
    state: Phase
    reason: str
    jobs: int
    launched_at: float
    # None for a lease that never ends.
    lease_left_s: float | None
    hourly_price: float | None
    cost: float | None
    # A cloud may not say when an instance shut itself down.
    cost_is_upper_bound: bool


@dataclass(frozen=True)
class AnnexMoney:
    # From its first node on, in every region. None if a listed node's price is unknown.
    cost: float | None
    cost_is_upper_bound: bool
    standing: Standing


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    # By name. It also has the annexes whose nodes are no longer listed.
    money: dict[str, AnnexMoney]
    ledger_problems: list[str]
    # Why the pool's side is missing, if it is.
    collector_problem: str = ""


def annex_instances(provider: Provider, pool: str, user: str, name: str | None) -> list[Instance]:
    """List the instances of one of the user's annexes, or without a name those of all."""
    tags = {Tag.POOL: pool, Tag.LAUNCHED_BY: user}
    if name:
        tags[Tag.NAME] = name
    return [each for each in provider.instances(tags) if Tag.POOL_HOST not in each.tags]


def report(
    provider: Provider, ledger: Ledger, pool: str, user: str, name: str | None, consoles: Consoles | None = None
) -> Report:
    """Describe each instance. A caller that repeats this passes the same `consoles`."""
    consoles = consoles or Consoles(provider)
    with ThreadPoolExecutor() as threads:
        in_pool = threads.submit(slots.nodes, name)
        # A terminated instance loses its tags one by one.
        listed = annex_instances(provider, pool, user, name)
        found = [each for each in listed if each.name or each.exists]
        ledger_problems = settlement.settle_everywhere(ledger, provider, listed)
        try:
            nodes, problem = in_pool.result(), ""
        except CondorError as error:
            nodes, problem = None, str(error)
    now = time.time()
    leases = ledger.leases([each.id for each in found])
    where = Location(provider.cloud.name, "", provider.region, pool, user)
    rows = [merge(each, leases.get(each.id) or _as_listed(each, where, now), nodes, now) for each in found]
    names = {row.annex for row in rows} | (
        ({name} if ledger.knows(name) else set()) if name else set(ledger.annexes_of(user, now))
    )
    money = {
        each: _money(ledger, each, [row for row in rows if row.annex == each], leases, now) for each in sorted(names)
    }
    rows.sort(key=lambda row: (row.annex, row.launched_at, row.id))
    newest_first = sorted(rows, key=lambda row: -row.launched_at)
    absent = [row.id for row in newest_first if row.state in (Phase.BOOTING, Phase.MISSING)]
    ended = [row.id for row in newest_first if row.state is Phase.ENDED]
    # The newest may really be booting, so the oldest is asked too.
    oldest_and_middle = [absent[-1], absent[len(absent) // 2]] if absent else []
    consoles.refresh(list(dict.fromkeys([*oldest_and_middle, *absent, *ended])))
    explained = [_with_console(row, consoles, nodes is not None) for row in rows]
    return Report(_with_shared_cause(explained, consoles), money, ledger_problems, problem)


def total(dollars: Iterable[float | None]) -> float | None:
    """Add dollars up. The sum is unknown if any part is."""
    parts = list(dollars)
    return None if None in parts else sum(filter(None, parts))


def merge(instance: Instance, lease: Lease, nodes: Mapping[str, slots.PoolNode] | None, now: float) -> Row:
    """Make an instance's row. `nodes` is None if the collector did not answer."""
    node = nodes.get(instance.id) if nodes and instance.alive else None
    lease_end = (node and node.lease_end) or instance.lease_end
    state, reason = _phase(instance, node, nodes is not None, now)
    cost = lease.spent(now)
    return Row(
        annex=instance.name,
        id=instance.id,
        type=instance.type,
        zone=instance.zone,
        spot=instance.spot,
        state=state,
        reason=reason,
        jobs=node.jobs if node and state is not Phase.IDLE else 0,
        launched_at=instance.launched_at,
        lease_left_s=_left_s(lease_end, now) if instance.alive else 0,
        hourly_price=lease.price,
        cost=cost and round(cost, 6),
        cost_is_upper_bound=bool(lease.is_bound or (lease.ended_at is None and is_unseen(lease, now))),
    )


def _as_listed(instance: Instance, where: Location, now: float) -> Lease:
    """Stand in for a lease that is in another login's ledger."""
    lease = Lease.of(instance, where)
    if instance.exists:
        return lease._replace(seen_at=now)
    return lease._replace(ended_at=instance.ended_at or min(now, lease.latest_end), is_bound=instance.ended_at is None)


def _money(ledger: Ledger, name: str, rows: list[Row], in_ledger: Container[str], now: float) -> AnnexMoney:
    standing = ledger.standing(name, now)
    ever = ledger.standing(name, now, NO_BUDGET) if standing.budget.period else standing
    cost = total([ever.spent, *(row.cost for row in rows if row.id not in in_ledger or row.cost is None)])
    return AnnexMoney(cost, ever.is_bound or any(row.cost_is_upper_bound for row in rows), standing)


def phase_in_pool(node: slots.PoolNode) -> Phase:
    if not node.state:
        return Phase.BOOTING
    if not node.is_open:
        return Phase.DRAINING
    return Phase.BUSY if node.idle_since is None else Phase.IDLE


def _phase(instance: Instance, node: slots.PoolNode | None, pool_known: bool, now: float) -> tuple[Phase, str]:
    if not instance.alive:
        if instance.exists:
            return Phase.ENDED, "stopped, and its disk is billed until the sweeper or `off` ends it"
        return Phase.ENDED, _END_REASONS.get(instance.end_cause, instance.end_message)
    if node and node.state:
        return phase_in_pool(node), node.reason
    if not pool_known:
        return Phase.MISSING, "the collector does not answer"
    if now - instance.launched_at < BOOT_LIMIT_S:
        return Phase.BOOTING, ""
    return Phase.MISSING, "the collector has no slot of it"


def _left_s(lease_end: float, now: float) -> float | None:
    return None if lease_end == NEVER else max(0, round(lease_end - now))


def _with_console(row: Row, consoles: Consoles, pool_known: bool) -> Row:
    """Correct a row by what its node has said, if its console was read."""
    if row.state is Phase.ENDED:
        ending = consoles.ending(row.id)
        return replace(row, reason=ending.detail) if ending else row
    message = consoles.latest(row.id)
    if message is None:
        return row
    if pool_known and message.event is Event.JOINED:
        return replace(row, state=Phase.MISSING, reason="it had joined, and the collector no longer lists it")
    had_joined = Message(Event.JOINED) in consoles.messages(row.id)
    if pool_known and message.event is Event.NOT_IN_POOL and (had_joined or message.is_token_refusal):
        return replace(row, state=Phase.CUT_OFF, reason=message.detail)
    if message.event in (Event.REGISTERED, Event.JOINED):
        return row
    return replace(row, reason=str(message))


def _with_shared_cause(rows: list[Row], consoles: Consoles) -> list[Row]:
    """Mark as cut off the absent nodes that are older than one whose token was refused. Few consoles are read."""
    cut_off = [(row, consoles.latest(row.id)) for row in rows if row.state is Phase.CUT_OFF]
    refused = [row for row, message in cut_off if message and message.is_token_refusal]
    if not refused:
        return rows
    newest = max(refused, key=lambda row: row.launched_at)
    return [
        replace(row, state=Phase.CUT_OFF, reason=f"probably as {newest.id}: {TOKEN_REFUSED}")
        if row.state in (Phase.BOOTING, Phase.MISSING) and row.launched_at <= newest.launched_at
        else row
        for row in rows
    ]
