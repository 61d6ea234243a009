"""A launch predicts that its jobs will run on its nodes. Here that is recorded, and checked. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from ..ledger.autoscaler_rows import AutoscalerMemory, FallsOn, Prediction, Purpose, WatchedNode
from ..planner import planner
from . import brakes, watching
from .nodes import Node
from .snapshot import Match, PlannedLaunch, Snapshot, WaitingJobs

# A reserved node that starts nothing for this long is opened to the jobs behind.
RESERVED_S = 90
# Several negotiation cycles.
PATIENCE_S = 5 * 60
# Nodes that were launched so close together are one round.
_ROUND_S = 60
NOT_NEEDED = "was not needed after all"


def of_launch(planned: PlannedLaunch, jobs: Sequence[WaitingJobs], node: str) -> list[Prediction]:
    matches = {index: match for index in planned.launch.jobs if isinstance(match := jobs[index].match, Match)}
    first = jobs[min(matches, key=lambda index: planner.hardest_first(matches[index].size))].owner
    found: dict[str, Prediction] = {}
    for index, match in matches.items():
        kind, owner = jobs[index].kind, jobs[index].owner
        count = planned.launch.jobs[index] + (found[kind].jobs if kind in found else 0)
        doubt = match.doubt if planned.launch.candidate.type in match.untried_types else ""
        found[kind] = Prediction(node, kind, owner, count, owner == first, doubt, planned.purpose)
    return list(found.values())


def record(
    memory: AutoscalerMemory,
    planned: PlannedLaunch,
    jobs: Sequence[WaitingJobs],
    ids: Iterable[str],
    image: str,
    now: float,
) -> None:
    for id in ids:
        memory.nodes[id] = WatchedNode(
            id, planned.launch.candidate.type, now, image, planned.purpose == Purpose.HOURLY_RETRY
        )
        memory.predictions |= {(id, each.kind): each for each in of_launch(planned, jobs, id)}


def record_refusal(
    memory: AutoscalerMemory, planned: PlannedLaunch, jobs: Sequence[WaitingJobs], cause: str, now: float
) -> None:
    """The cloud would not launch it, for a cause that may lie in what the jobs ask for."""
    for each in of_launch(planned, jobs, ""):
        brakes.strike_jobs(memory, each, WatchedNode("", planned.launch.candidate.type, now), cause, now, True)


def pending(memory: AutoscalerMemory) -> list[Prediction]:
    return [each for each in memory.predictions.values() if not each.has_held]


class Review:
    """Judges each prediction that can be judged by now, and sets or releases the brakes."""

    def __init__(
        self,
        memory: AutoscalerMemory,
        snapshot: Snapshot,
        startable: Sequence[int],
        taken: Mapping[str, Counter[int]],
        now: float,
    ) -> None:
        """`startable` counts the jobs that HTCondor would start, and `taken` those that each node has room for."""
        assert snapshot.prospects
        self._memory, self._snapshot, self._prospects, self._now = memory, snapshot, snapshot.prospects, now
        self._nodes, self._taken = {node.id: node for node in snapshot.nodes}, taken
        self._idle: dict[str, int] = {
            jobs.kind: index for index, jobs in enumerate(self._prospects.jobs) if jobs.is_idle
        }
        self._waiting = {jobs.kind for jobs, count in zip(self._prospects.jobs, startable, strict=True) if count}
        self._pending = pending(memory)
        self._held = {each.kind for each in memory.predictions.values() if each.has_held} if self._pending else set()
        self._on_joined_nodes = {each.kind for each in self._pending if memory.nodes[each.node].joined}

    @cached_property
    def _last_joined(self) -> dict[str, WatchedNode]:
        """By type, the newest of this autoscaler's nodes that has joined."""
        joined = (each for each in self._memory.nodes.values() if each.joined and each.image)
        return {each.type: each for each in sorted(joined, key=lambda each: each.launched_at)}

    def run(self) -> None:
        memory, held = self._memory, []
        for joined in self._last_joined.values() if memory.brakes else ():
            brakes.release_type(memory, joined)
        for each in self._pending:
            watched, node = memory.nodes[each.node], self._nodes.get(each.node)
            if node and node.was_told_to_stop:
                del memory.predictions[each.node, each.kind]
            elif self._has_held(each, watched, node):
                memory.predictions[each.node, each.kind] = each._replace(has_held=True)
                held.append(each)
            elif self._judge(each, watched, node):
                del memory.predictions[each.node, each.kind]
        still_open = {each.kind for each in pending(memory)} if held else set()
        for each in held:
            if each.kind not in still_open:
                brakes.release_jobs(memory, each, memory.nodes[each.node], self._now)

    def judge_released(self, nodes: Collection[str]) -> None:
        """A node that is let go before it has run anything was bought in vain."""
        for each in pending(self._memory) if nodes else ():
            if each.node in nodes and not (watched := self._memory.nodes[each.node]).worked:
                self._strike_for_lost_node(each, watched, self._nodes[each.node])
                del self._memory.predictions[each.node, each.kind]

    def _has_held(self, prediction: Prediction, watched: WatchedNode, node: Node | None) -> bool:
        if not watched.worked or self._has_room_for(prediction):
            return False
        if node and prediction.owner in node.owners:
            return not self._is_misfit(prediction, node)
        return prediction.kind not in self._idle or prediction.owner in self._snapshot.ended.get(watched.id, ())

    def _judge(self, prediction: Prediction, watched: WatchedNode, node: Node | None) -> bool:
        """Strike if it has failed. Return whether it is settled."""
        if node and self._is_misfit(prediction, node):
            self._strike(prediction, watched, "does not match them, by its real ad")
        elif watched.has_ended or (node and not watching.counts_as_free(node, watched, self._now)):
            if watched.worked:
                self._strike_if_passed_over(prediction, watched)
            else:
                self._strike_for_lost_node(prediction, watched, node)
        elif self._has_room_for(prediction):
            stalled_s = self._now - (watched.stalled_since or self._now)
            if stalled_s < PATIENCE_S:
                is_overdue = prediction.goes_first and (prediction.is_overdue or stalled_s > RESERVED_S)
                self._memory.predictions[watched.id, prediction.kind] = prediction._replace(is_overdue=is_overdue)
                return False
            self._strike(prediction, watched, "got no job although jobs waited")
        elif node and node.has_ad and node.owners:
            self._strike_if_passed_over(prediction, watched)
        else:
            return False
        return True

    def _strike_if_passed_over(self, prediction: Prediction, watched: WatchedNode) -> None:
        """Other jobs have had the node. At full speed it is no failure if they were only the quicker."""
        is_trial = prediction.purpose not in (Purpose.WORK, Purpose.TYPE_RETRY)
        if (prediction.is_overdue or is_trial) and prediction.kind in self._waiting:
            self._strike(prediction, watched, "went to other jobs")

    def _strike_for_lost_node(self, prediction: Prediction, watched: WatchedNode, node: Node | None) -> None:
        said = self._snapshot.complaints.get(watched.id) or (node.closed if node else "")
        detail = f" ({said})" if said else ""
        if not watched.joined:
            # The type is not at fault if others like it have joined, nor the jobs if they run on other nodes.
            other = self._last_joined.get(watched.type)
            is_odd_one = other is not None and other.launched_at > watched.launched_at - _ROUND_S
            is_retry = prediction.purpose in brakes.RETRIES
            if not (is_odd_one or is_retry):
                brakes.strike_type(self._memory, watched, f"{watched.id} never joined the pool{detail}", self._now)
            run_elsewhere = prediction.kind in self._held or prediction.kind in self._on_joined_nodes
            if is_retry or not (run_elsewhere and (is_odd_one or prediction.purpose == Purpose.TYPE_RETRY)):
                self._strike(prediction, watched, f"never joined the pool{detail}")
        elif prediction.kind not in self._waiting:
            if prediction.kind not in self._held:
                self._strike(prediction, watched, NOT_NEEDED)
        elif prediction.goes_first:
            self._strike(prediction, watched, f"got no job although jobs waited{detail}")

    def _strike(self, prediction: Prediction, watched: WatchedNode, what: str) -> None:
        brakes.strike_jobs(self._memory, prediction, watched, f"{watched.id} {what}", self._now, not watched.joined)

    def _has_room_for(self, prediction: Prediction) -> bool:
        return any(
            self._prospects.jobs[index].kind == prediction.kind for index in self._taken.get(prediction.node, ())
        )

    def _is_misfit(self, prediction: Prediction, node: Node) -> bool:
        index = self._idle.get(prediction.kind)
        return node.has_ad and index is not None and not self._prospects.suits(node.id, index)


def failures(memory: AutoscalerMemory) -> list[str]:
    """The causes of the brakes that are worth an admin's look."""
    struck = (each for each in memory.brakes.values() if each.strikes > 1 and each.falls_on != FallsOn.OWNER)
    return [each.cause for each in struck if not each.cause.endswith(NOT_NEEDED)]


def has_recovered(before: AutoscalerMemory, after: AutoscalerMemory) -> bool:
    """Whether a node has just run the jobs that it was bought for, and nothing else is failing."""
    newly_held = any(each.has_held and each != before.predictions.get(key) for key, each in after.predictions.items())
    return newly_held and not failures(after)


def last_turns(memory: AutoscalerMemory) -> dict[str, float]:
    """When each owner, and each kind of job, last had a node bought for them, as far as is remembered."""
    turns: dict[str, float] = defaultdict(float)
    launches = [(each.kind, each.owner, memory.nodes[each.node].launched_at) for each in memory.predictions.values()]
    failed = [
        (each.name, each.owner, each.struck_at) for each in memory.brakes.values() if each.falls_on == FallsOn.KIND
    ]
    for kind, owner, at in (*launches, *failed):
        turns[kind], turns[owner] = max(turns[kind], at), max(turns[owner], at)
    return turns
