"""A node in the model: its slots, what it is billed for, and its own policy."""

from dataclasses import dataclass
from functools import cached_property

from ..annex import NEVER, State, Tag
from ..autoscaler.funding import Purchase
from ..autoscaler.nodes import JobOnNode, Node
from ..autoscaler.renewal import AHEAD_S, SLACK_S
from ..clouds.instance import Instance
from ..clouds.market import Offer
from ..node import policy, reservation, settings
from ..planner.model import NO_ROOM, Size
from .trace import Needs, TraceJob


@dataclass(eq=False)
class Stay:
    job: TraceJob
    machine: "Machine"
    # The job may be smaller than a slot that it has taken over.
    slot: Size
    claimed_at: float
    started_at: float
    ended_at: float = NEVER
    completed: bool = False

    @cached_property
    def as_seen(self) -> JobOnNode:
        needs = self.job.needs
        return JobOnNode(self.slot, needs.likeness, self.started_at, needs.max_runtime_s, needs.workflow)


class Machine:
    def __init__(self, instance: Instance, offer: Offer, bought: Purchase, size: Size, joins_at: float) -> None:
        self.bought = bought
        self.instance, self.offer, self.size, self.free = instance, offer, size, size
        self.joins_at, self.ended_at, self.has_joined = joins_at, NEVER, False
        self.runs: list[Stay] = []
        self.job_starts = 0
        self.idle_since: float | None = joins_at
        # The owners of all the jobs that it has run.
        self.owners: set[str] = set()
        self._node: Node | None = None
        self._has_new_tags = True
        self.watch(instance.launched_at)

    def set_tag(self, tag: Tag, value: str) -> None:
        self.instance.tags[tag] = value
        self._node, self._has_new_tags = None, True

    def watch(self, now: float) -> None:
        """Ask the node's own policy, as its watchdog does."""
        if self._has_new_tags:
            self._settings = settings.resolve(self.instance.tags, {}, self.instance.launched_at)
            self._has_new_tags = False
        idle_for_s = None if self.idle_since is None else now - self.idle_since
        facts = policy.Facts(self._settings, policy.Notices(), self.instance.launched_at, idle_for_s)
        self.decision, self._node = policy.decide(facts, now), None

    def next_watch(self, now: float) -> float:
        """The policy's answer stays the same until then, unless a tag changes or the node empties."""
        times = (self.decision.vacate_at, self.decision.end, self._settings.lease_end - policy.RENEWALS_TRUSTED_S)
        return min((at for at in (*times, self.idle_timeout_at) if at > now), default=NEVER)

    @property
    def idle_timeout_at(self) -> float:
        return NEVER if self.idle_since is None else self.idle_since + self._settings.idle_timeout_s + 1e-3

    def has_time_for(self, needs: Needs, now: float) -> bool:
        return self.offer.type.arch in needs.archs and now + needs.max_runtime_s < self.decision.finish_by

    def admits(self, needs: Needs, now: float) -> bool:
        """The gate, but for the reservation."""
        is_open = self.decision.state is State.OPEN and self.has_time_for(needs, now)
        return is_open and not needs.size.is_among(self._settings.too_small)

    def has_room_for(self, size: Size, now: float) -> bool:
        if size.cpus > self.free.cpus or not size.copies_in(self.free):
            return False
        reserved = self._settings.reservation if now < self.joins_at + reservation.LASTS_S else ()
        awaited = reservation.whose_turn(reserved, self.size.cpus - self.free.cpus)
        return awaited is None or awaited == size[:3]

    def claim(self, slot: Size, count: int = 1) -> None:
        """A count of -1 gives the slot back."""
        self.free, self._node = self.free.less(slot, count), None

    def start(self, run: Stay) -> None:
        self.runs.append(run)
        self.owners.add(run.job.needs.likeness.owner)
        self.job_starts, self.idle_since, self._node = self.job_starts + 1, None, None

    def finish(self, run: Stay) -> None:
        self.runs.remove(run)
        self.idle_since, self._node = None if self.runs else run.ended_at, None

    def needs_a_look(self, now: float) -> bool:
        """Whether it matters to a pass at which no job waits."""
        node = self._node
        return node is None or not node.busy or node.is_reserved or node.lease_end < now + AHEAD_S + SLACK_S

    def as_seen(self) -> Node:
        """What the autoscaler's observer would make of it."""
        if self._node is None and not self.has_joined:
            self._node = Node(self.instance)
        elif self._node is None:
            jobs = [run.as_seen for run in self.runs]
            self._node = Node(
                self.instance,
                busy=bool(jobs),
                owners=frozenset(job.likeness.owner for job in jobs),
                jobs=jobs,
                has_ad=True,
                closed=self.decision.reason,
                job_starts=self.job_starts,
                joined_at=self.joins_at,
                idle_since=self.idle_since or 0,
                used_cpus=self.size.cpus - self.free.cpus,
                next_room=self.free.less(max((job.size for job in jobs), default=NO_ROOM), -1),
            )
        return self._node
