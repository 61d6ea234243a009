"""Back-off: how a failed launch slows the next one for those jobs, or of that type. Pure.

The first failure only narrows launches to one node at a time. Each further one doubles the time between them.
"""

from collections.abc import Iterable

from ..ledger.autoscaler_rows import AutoscalerMemory, Brake, FallsOn, Prediction, Purpose, WatchedNode

FIRST_DELAY_S, LONGEST_DELAY_S = 60, 7 * 86400
# However long the delays have grown, one node an hour tries again.
HOURLY_S = 3600
FORGOTTEN_AFTER_S = 86400
NO_CAPACITY_S = 10 * 60
# So many of an owner's kinds of job fail in a row before their other new ones are slowed too.
OWNERS_FREE_STRIKES = 2
# After one node has worked, so many are tried. After those, the brake is off.
SECOND_STEP_NODES = 4
_TYPES_IN_TURN = 8
RETRIES = (Purpose.RETRY, Purpose.HOURLY_RETRY)


def on_jobs(memory: AutoscalerMemory, kind: str, owner: str) -> Brake | None:
    if own := memory.brakes.get((FallsOn.KIND, kind)):
        return own
    owners = memory.brakes.get((FallsOn.OWNER, owner))
    return owners if owners and owners.strikes > OWNERS_FREE_STRIKES and not has_held(memory, kind) else None


def on_types(memory: AutoscalerMemory, now: float) -> dict[str, Brake]:
    """One failed round may have been an outage, so that keeps a type aside only for a while."""
    struck = (each for each in memory.brakes.values() if each.falls_on == FallsOn.TYPE)
    return {each.name: each for each in struck if each.strikes > 1 or now < each.struck_at + NO_CAPACITY_S}


def has_held(memory: AutoscalerMemory, kind: str) -> bool:
    return any(each.has_held and each.kind == kind for each in memory.predictions.values())


def strike_jobs(
    memory: AutoscalerMemory, failed: Prediction, node: WatchedNode, cause: str, now: float, tries_another_type: bool
) -> None:
    brake = memory.brakes.get((FallsOn.KIND, failed.kind))
    if brake is None:
        owners = _of(memory, FallsOn.OWNER, failed.owner)
        _strike(memory, owners, node, cause, now, OWNERS_FREE_STRIKES)
        brake = Brake(FallsOn.KIND, failed.kind, failed.owner, 2 * max(0, owners.strikes - OWNERS_FREE_STRIKES))
    elif node.launched_at >= brake.struck_at:
        # The owner's other kinds that have failed as often would each fail in turn.
        strikes = brake.strikes + 1
        for other in _owners_kinds(memory, failed.owner):
            if other.name != failed.kind and other.strikes >= max(1, brake.strikes):
                until = max(other.until, node.launched_at + _delay_s(strikes))
                _put(memory, other._replace(strikes=max(other.strikes, strikes), until=until))
    tried = dict.fromkeys([*brake.tried_types.split(), node.type]) if tries_another_type else {}
    _strike(
        memory, brake._replace(tried_types=" ".join(tried) if len(tried) < _TYPES_IN_TURN else ""), node, cause, now
    )


def strike_type(memory: AutoscalerMemory, node: WatchedNode, cause: str, now: float) -> None:
    _strike(memory, _of(memory, FallsOn.TYPE, node.type), node, cause, now)


def cool(memory: AutoscalerMemory, types: Iterable[str], cause: str, now: float) -> None:
    for name in types:
        _put(memory, Brake(FallsOn.CAPACITY, name, struck_at=now, until=now + NO_CAPACITY_S, cause=cause))


def release_type(memory: AutoscalerMemory, joined: WatchedNode) -> None:
    brake = memory.brakes.get((FallsOn.TYPE, joined.type))
    if brake and joined.launched_at >= brake.struck_at:
        del memory.brakes[FallsOn.TYPE, joined.type]


def release_jobs(memory: AutoscalerMemory, held: Prediction, node: WatchedNode, now: float) -> None:
    """Call it once every node that was bought for the kind has been judged."""
    owners, own = memory.brakes.get((FallsOn.OWNER, held.owner)), memory.brakes.get((FallsOn.KIND, held.kind))
    if owners and not own and node.launched_at >= owners.struck_at:
        del memory.brakes[FallsOn.OWNER, held.owner]
    if not own or node.launched_at < own.struck_at:
        return
    for other in _owners_kinds(memory, held.owner):  # What failed with it may work again too.
        if other.cause == own.cause or other.name == held.kind:
            del memory.brakes[FallsOn.KIND, other.name]
    memory.brakes.pop((FallsOn.OWNER, held.owner), None)
    if own.nodes_at_once < SECOND_STEP_NODES:
        _put(memory, own._replace(strikes=0, until=0, struck_at=now, nodes_at_once=SECOND_STEP_NODES, tried_types=""))


def forget_old(memory: AutoscalerMemory, waiting: Iterable[str], now: float) -> None:
    """`waiting` names the kinds and the owners that have jobs in the queue."""
    kept = set(waiting)
    for key, brake in list(memory.brakes.items()):
        quiet_s = 0 if brake.falls_on == FallsOn.CAPACITY else FORGOTTEN_AFTER_S
        if now > max(brake.until, brake.struck_at) + quiet_s and brake.name not in kept:
            del memory.brakes[key]


def _strike(
    memory: AutoscalerMemory, brake: Brake, node: WatchedNode, cause: str, now: float, free_strikes: int = 0
) -> None:
    """Nodes that were launched before the last failure was known count as one with it."""
    if node.launched_at >= brake.struck_at:
        strikes = brake.strikes + 1
        until = node.launched_at + _delay_s(strikes - free_strikes)
        _put(memory, brake._replace(strikes=strikes, struck_at=now, until=until, nodes_at_once=1, cause=cause))


def _delay_s(strikes: int) -> float:
    return float(min(LONGEST_DELAY_S, FIRST_DELAY_S * (2 ** max(0, strikes - 1) - 1)))


def _of(memory: AutoscalerMemory, falls_on: FallsOn, name: str) -> Brake:
    return memory.brakes.get((falls_on, name)) or Brake(falls_on, name)


def _owners_kinds(memory: AutoscalerMemory, owner: str) -> list[Brake]:
    return [each for each in memory.brakes.values() if each.falls_on == FallsOn.KIND and each.owner == owner]


def _put(memory: AutoscalerMemory, brake: Brake) -> None:
    memory.brakes[brake.falls_on, brake.name] = brake
