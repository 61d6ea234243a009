"""The rows of what an autoscaler remembers. Each class has the columns of its table in schema.py."""

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple


class WatchedNode(NamedTuple):
    """A node of any annex of the pool. A time is 0 while its condition does not hold."""

    id: str
    type: str = ""
    launched_at: float = 0
    # What its ad depends on. Empty unless this autoscaler launched it.
    image: str = ""
    is_hourly_retry: bool = False
    joined: bool = False
    worked: bool = False
    has_ended: bool = False
    # When its ad was last seen.
    was_empty: bool = True
    job_starts: int = 0
    missing_since: float = 0
    # Its ad shows a job that the job's schedd does not.
    doubted_since: float = 0
    # It has room for a waiting job, and starts none.
    stalled_since: float = 0
    draining_since: float = 0


class Purpose(StrEnum):
    WORK = "work"
    # To see the ad of a node, for jobs that depend on what is not known of it.
    PROBE = "probe"
    # To try a type again.
    TYPE_RETRY = "type retry"
    # To try jobs again: when their back-off is over, or out of turn once an hour.
    RETRY = "retry"
    HOURLY_RETRY = "hourly retry"


class Prediction(NamedTuple):
    """That jobs of one kind will run on a node. One that fails is deleted."""

    node: str
    kind: str
    owner: str
    jobs: int
    # Whether their owner's jobs head the node's reservation, and so can keep the others out.
    goes_first: bool = True
    # The clauses of their requirements that only a real node can answer.
    doubt: str = ""
    purpose: str = Purpose.WORK
    # Whether the node stood waiting for them until its reservation was lifted.
    is_overdue: bool = False
    has_held: bool = False


class FallsOn(StrEnum):
    KIND = "kind"
    # That owner's kinds of job that have not been tried yet.
    OWNER = "owner"
    TYPE = "type"
    # A type that the cloud would not launch.
    CAPACITY = "capacity"


class Brake(NamedTuple):
    falls_on: str
    name: str
    # Of a kind.
    owner: str = ""
    # How many rounds of launches in a row have failed, and when the last was found to.
    strikes: int = 0
    struck_at: float = 0
    until: float = 0
    nodes_at_once: int = 1
    cause: str = ""
    # With spaces between them.
    tried_types: str = ""


class Prospect(IntEnum):
    """What an annex can do for a kind of job, the best first."""

    SERVES = 0
    HELD_BACK = 1
    NO_FIT = 2
    NOT_ITS_OWN = 3


class Bid(NamedTuple):
    """How autoscalers that share a ledger agree on which of them buys for a kind of job, and which explains."""

    kind: str
    prospect: int
    # In dollars an hour for each job, if it serves them.
    price: float = 0


class LearnedAd(NamedTuple):
    text: str
    seen_at: float


class WorkflowDelay(NamedTuple):
    """For how long a workflow's jobs have been left to wait in order to save money."""

    workflow: str
    delayed_s: float = 0
    seen_at: float = 0
    is_delayed: bool = False


@dataclass
class AutoscalerMemory:
    nodes: dict[str, WatchedNode] = field(default_factory=dict)
    # By node and kind.
    predictions: dict[tuple[str, str], Prediction] = field(default_factory=dict)
    # By what it falls on, and that one's name.
    brakes: dict[tuple[str, str], Brake] = field(default_factory=dict)
    delays: dict[str, WorkflowDelay] = field(default_factory=dict)
    # From a launch to the node's first ad, as a running mean. 0 until one has joined.
    boot_s: float = 0

    def watched(self, id: str) -> WatchedNode:
        """A blank record for a node that has none."""
        return self.nodes.get(id) or WatchedNode(id)

    def copy(self) -> "AutoscalerMemory":
        return AutoscalerMemory(
            dict(self.nodes), dict(self.predictions), dict(self.brakes), dict(self.delays), self.boot_s
        )
