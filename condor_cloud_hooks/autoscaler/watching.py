"""What each node has been doing from pass to pass, and whether it counts as free. Pure."""

from collections.abc import Collection

from ..annex import BOOT_LIMIT_S
from ..ledger.autoscaler_rows import AutoscalerMemory, WatchedNode
from .nodes import Node
from .snapshot import Snapshot

# A restarted collector hears from each node within this time.
AD_MISSING_S = 6 * 60
# A slot's ad lags behind the end of its job by less.
DOUBTED_S = 30
# How long an ended node's record vouches for its type and its jobs.
KEPT_S = 2 * 3600
NEWEST_BOOTS_WEIGHT = 0.25
GUESSED_BOOT_S = 120


def watch(memory: AutoscalerMemory, snapshot: Snapshot, now: float) -> None:
    """Bring the records up to date."""
    listed = {node.id for node in snapshot.nodes}
    for node in snapshot.nodes:
        before = memory.watched(node.id)
        if not (node.is_presumed or _is_still_at_work(before, node)):
            memory.nodes[node.id] = _watched(before, node, snapshot.knows_ads, now)
            if (
                before.image
                and not before.joined
                and 0 < (took_s := node.joined_at - before.launched_at) < BOOT_LIMIT_S
            ):
                memory.boot_s += (took_s - memory.boot_s) * (NEWEST_BOOTS_WEIGHT if memory.boot_s else 1)
    for id in snapshot.ended.keys() & memory.nodes.keys():
        before = memory.nodes[id]
        worked = before.worked or bool(snapshot.ended[id])
        memory.nodes[id] = before._replace(has_ended=True, worked=worked, joined=before.joined or worked)
    old = [
        id
        for id, each in memory.nodes.items()
        if not each.image or (each.has_ended and now > each.launched_at + KEPT_S)
    ]
    if gone := set(old) - listed - snapshot.ended.keys():
        gone -= {
            each.node for each in memory.predictions.values() if not each.has_held and memory.watched(each.node).image
        }
        memory.nodes = {id: each for id, each in memory.nodes.items() if id not in gone}
        memory.predictions = {key: each for key, each in memory.predictions.items() if each.node in memory.nodes}


def boot_s(memory: AutoscalerMemory, max_wait_s: float) -> float:
    """Whoever allows only a short wait is taken to have nodes that boot well within it."""
    return memory.boot_s or min(GUESSED_BOOT_S, max_wait_s / 4 or GUESSED_BOOT_S)


def note_stalls(memory: AutoscalerMemory, wanted: Collection[str], now: float) -> None:
    """`wanted` names the nodes that have room for a waiting job."""
    for id, each in memory.nodes.items():
        since = (each.stalled_since or now) if id in wanted and each.joined else 0
        if since != each.stalled_since:
            memory.nodes[id] = each._replace(stalled_since=since)


def is_booting(node: Node, watched: WatchedNode, now: float) -> bool:
    return not (watched.joined or node.draining) and now < node.instance.launched_at + BOOT_LIMIT_S


def counts_as_free(node: Node, watched: WatchedNode, now: float) -> bool:
    """Whether jobs may be left to wait for the room that it shows, or would show."""
    if node.draining:
        return False
    if node.has_ad:
        return not (watched.doubted_since and now > watched.doubted_since + DOUBTED_S)
    if watched.joined:
        return bool(watched.was_empty and not node.busy and now < (watched.missing_since or now) + AD_MISSING_S)
    return is_booting(node, watched, now)


def _is_still_at_work(before: WatchedNode, node: Node) -> bool:
    """Most nodes are, at most passes, and then their record stays as it is."""
    is_at_work = node.busy and node.has_ad and not (node.draining or node.is_doubted)
    had_trouble = before.has_ended or before.missing_since or before.doubted_since or before.draining_since
    return (
        is_at_work and before.worked and node.job_starts == before.job_starts and not (before.was_empty or had_trouble)
    )


def _watched(before: WatchedNode, node: Node, knows_ads: bool, now: float) -> WatchedNode:
    after = before._replace(
        type=node.instance.type,
        launched_at=before.launched_at or node.instance.launched_at,
        joined=before.joined or node.has_ad or node.busy,
        worked=before.worked or node.busy or node.job_starts > 0,
        has_ended=False,
        draining_since=(before.draining_since or now) if node.draining else 0,
    )
    if not node.has_ad:
        missing_since = (before.missing_since or now) if knows_ads and after.joined else 0
        return after._replace(missing_since=missing_since, was_empty=before.was_empty and not node.busy)
    has_moved = node.job_starts != before.job_starts
    return after._replace(
        was_empty=not (node.busy or node.used_cpus or node.is_doubted),
        job_starts=node.job_starts,
        missing_since=0,
        doubted_since=(now if has_moved else before.doubted_since or now) if node.is_doubted else 0,
        stalled_since=0 if has_moved else before.stalled_since,
    )
