"""What `decide` is given, and what it answers."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..annex import DEFAULT_DURATION_S, NEVER
from ..ledger.allowances import Allowances
from ..ledger.autoscaler_rows import AutoscalerMemory, Bid, Prospect, Purpose
from ..ledger.funds import Funds
from ..ledger.run_times import PastRuns, RunTime
from ..planner import demand
from ..planner.model import Launch, Limits, Room, Size
from ..pool.jobs import Likeness
from .catalog import Catalog
from .funding import NodeNeed, Purchase
from .nodes import Node

# The reasons of jobs for which all is being done.
ABSORBED = "a free or booting node will take them"
LAUNCHING = "a node is being launched for them"
NEXT_PASS = "the next pass decides"
FOLLOWING = "to save money they wait for slots to come free, up to --max-wait"


@dataclass(frozen=True)
class Rules:
    limits: Limits
    total_cpus: float = math.inf
    burst_after_s: float = 0
    constraint: str = ""
    usual_lease_s: float = DEFAULT_DURATION_S
    # Whether the annex admits several owners.
    is_shared: bool = True
    # How long a job may be left to wait in order to save money.
    max_wait_s: float = 0
    # Whether idle nodes are released, and not left to their own timeout.
    releases: bool = False
    # It can leave nothing to a later one.
    is_single_pass: bool = False
    # Whether passes will go on, or would if this were no dry run.
    keeps_running: bool = True
    # No lease ends further ahead than this, and no node lives longer than that for the sake of a MaxRuntime.
    longest_lease_s: float = NEVER
    longest_life_s: float = NEVER

    @property
    def has_no_limit(self) -> bool:
        return self.limits == Limits() and self.total_cpus == math.inf

    def longest_run_s(self, has_budget: bool) -> float:
        """Under a budget, a new node's lease has to cover its jobs' MaxRuntime."""
        return self.longest_life_s if self.keeps_running and not has_budget else self.longest_lease_s


class Match(NamedTuple):
    size: Size
    # As the planner counts it: a static slot is one CPU.
    packed_size: Size
    types: frozenset[str]
    # Those that match if the clauses in `doubt` hold, which only a real node can tell.
    untried_types: frozenset[str] = frozenset()
    doubt: str = ""
    # What their requirements ask of a node's disk, beyond their request.
    least_disk_mib: int = 0
    # A request that refers to the slot is taken to be for all of it.
    fills_slot: bool = False

    @property
    def possible_types(self) -> frozenset[str]:
        return self.types | self.untried_types if self.untried_types else self.types


class Mismatch(NamedTuple):
    reason: str
    prospect: Prospect = Prospect.NO_FIT


@dataclass(frozen=True)
class WaitingJobs:
    """Jobs that are alike."""

    kind: str
    owner: str
    count: int
    match: Match | Mismatch
    expected: RunTime
    max_runtime_s: float = 0
    acct_group: str = ""
    # Younger than --burst-after.
    young: bool = False
    # How much one of them takes of each of HTCondor's caps, by its name.
    caps: Mapping[str, float] = field(default_factory=dict)
    # False where no slot could start them now, as when they are held.
    is_idle: bool = True
    likeness: Likeness = Likeness()  # noqa: RUF009
    workflow: str = ""
    # When they became idle and how many did, oldest first.
    arrivals: Sequence[tuple[float, int]] = ()

    @property
    def shortest_lease_s(self) -> float:
        return demand.lease_for(self.max_runtime_s)


class Peer(NamedTuple):
    """Another autoscaler of the same ledger, which has lately looked."""

    name: str
    bids: Mapping[str, Bid]
    # Whether it will soon bid on a kind of job that it has not seen yet.
    is_looking: bool


@dataclass(frozen=True)
class Prospects:
    """All that launching goes by. Rooms and callers know jobs by their index."""

    jobs: Sequence[WaitingJobs]
    catalog: Catalog
    rooms: Sequence[Room] = ()
    # Whether that node, by its real ad, could run those jobs if it were empty.
    suits: Callable[[str, int], bool] = lambda id, index: True
    headroom: Mapping[str, float] = field(default_factory=dict)
    peers: Sequence[Peer] = ()
    funds: Funds = field(default_factory=lambda: Funds({}))
    needs: Sequence[NodeNeed] = ()
    allowances: Allowances | None = None
    # What the allowances are charged for a CPU on the nodes that run.
    price_per_cpu: float = 0
    past: Callable[[Likeness], PastRuns] = lambda likeness: PastRuns()


@dataclass(frozen=True)
class Snapshot:
    rules: Rules
    memory: AutoscalerMemory
    # Of every annex of the pool.
    nodes: Sequence[Node]
    # By id, the watched nodes that have ended, and the owners of the jobs that each is known to have run.
    ended: Mapping[str, Collection[str]] = field(default_factory=dict)
    # The last words of those that ended or never joined, by id.
    complaints: Mapping[str, str] = field(default_factory=dict)
    # Of the region's instances that are not the annex's.
    others_cpus: int = 0
    # Whether the collector answered, so that a missing ad means something.
    knows_ads: bool = True
    # None while the queue or the prices are unknown. Then nodes are only looked after.
    prospects: Prospects | None = None
    # Why nothing may be launched for now.
    hold: str = ""
    has_budget: bool = False


class PlannedLaunch(NamedTuple):
    launch: Launch
    purchase: Purchase
    lease_s: float
    purpose: Purpose = Purpose.WORK
    # The terms of its nodes: see `terms`.
    life_s: float = 0
    tags: Mapping[str, str] = {}


@dataclass(frozen=True)
class Actions:
    memory: AutoscalerMemory
    # The lease end that each busy node should get, by id, if the budget covers it.
    renew: dict[str, int]
    # Each with the reason.
    drain: dict[str, str]
    # The nodes whose reservation ends, each with the tag's new value.
    unreserve: dict[str, str] = field(default_factory=dict)
    launches: list[PlannedLaunch] = field(default_factory=list)
    # By the jobs' index, how many wait for each reason.
    why: list[Counter[str]] = field(default_factory=list)
    bids: list[Bid] = field(default_factory=list)
    # How many jobs no free or booting slot will take.
    lacking: int = 0
    # When it will next decide otherwise, if nothing else happens.
    due_at: float = NEVER
