"""A pool and a cloud in memory, on a clock of their own, that do not always do what `decide` predicts."""

import functools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from condor_cloud_hooks.annex import Tag, format_time
from condor_cloud_hooks.autoscaler import predictions, refusals
from condor_cloud_hooks.autoscaler.catalog import Catalog
from condor_cloud_hooks.autoscaler.decide import decide
from condor_cloud_hooks.autoscaler.nodes import Node
from condor_cloud_hooks.autoscaler.snapshot import Match, Prospects, Rules, Snapshot, WaitingJobs
from condor_cloud_hooks.clouds.errors import NoCapacity, Throttled
from condor_cloud_hooks.clouds.instance import Instance, InstanceState
from condor_cloud_hooks.clouds.market import Image, InstanceType, Market, Prices
from condor_cloud_hooks.ledger.autoscaler_rows import AutoscalerMemory, Purpose
from condor_cloud_hooks.ledger.run_times import RunTime
from condor_cloud_hooks.planner.model import NO_ROOM, Room, Size

START, BOOT_S, IDLE_S, HOUR = 1_800_000_000, 90, 900, 3600
# CPUs, GiB, GPUs and dollars an hour.
TYPES = {
    "c2": (2, 4, 0, 0.08),
    "m2": (2, 8, 0, 0.1),
    "r4": (4, 32, 0, 0.25),
    "m8": (8, 32, 0, 0.41),
    "m32": (32, 128, 0, 1.7),
    "g4": (4, 16, 1, 0.5),
    "g16": (16, 64, 1, 1.2),
}
CATALOG = Catalog.of(
    Market(
        {name: InstanceType(name, cpus, gib * 1024, gpus, "x86_64") for name, (cpus, gib, gpus, _) in TYPES.items()},
        {"x86_64": Image("image", "x86_64", "/", 8, True, ())},
        Prices({name: facts[3] for name, facts in TYPES.items()}, {}, 0.0001),
        dict.fromkeys(TYPES, frozenset("a")),
    )
)
ALL = frozenset(TYPES)


@dataclass
class Jobs:
    owner: str
    idle: int = 1
    size: Size = Size(1, 1024, 0, 0)  # noqa: RUF009
    runtime_s: float = 1200
    submitted_at: float = START
    removed_after_s: float = math.inf
    # What `decide` is told, the types whose real ads match, and those on which HTCondor starts them.
    guessed: frozenset = ALL
    matches: frozenset = ALL
    starts_on: frozenset = ALL
    # Whether their nodes die at launch, as with a disk that the cloud cannot make.
    kills_nodes: bool = False
    doubt: str = ""
    caps: dict = field(default_factory=dict)
    first_started_at: float | None = None


@dataclass
class Machine:
    instance: Instance
    price: float
    free: Size
    joins_at: float
    idle_since: float
    ends_at: float = math.inf
    # Each job's end and size, and the Jobs that it is of.
    running: list = field(default_factory=list)
    starts: int = 0
    owners: set = field(default_factory=set)
    is_hourly_retry: bool = False
    # What its ad showed when HTCondor froze there.
    frozen_as: dict | None = None


class ModelPool:
    def __init__(self, limits, jobs, seed=0, flakiness=0.0, saves=False):
        self.dice, self.now, self.jobs = random.Random(seed), START, jobs
        self.rules = Rules(limits, max_wait_s=600 * saves, releases=saves)
        # The chance of each passing fault: a refused launch, a collector that is down, a node that freezes.
        self.flakiness = flakiness
        # By type: "is killed" or "never joins".
        self.broken = {}
        self.machines, self.alive, self.memory, self.why = [], [], AutoscalerMemory(), Counter()
        self.peers, self.hold, self.usage, self.headroom = (), "", Counter(), {}

    def run(self, seconds, check=lambda: None, step_s=60):
        for _ in range(int(seconds / step_s)):
            self.now += step_s
            self._advance()
            self._pass()
            check()
        return self

    def launched(self):
        return Counter(each.instance.type for each in self.machines)

    def _queued(self):
        return [
            (str(n), each)
            for n, each in enumerate(self.jobs)
            if each.idle and 0 <= self.now - each.submitted_at < each.removed_after_s
        ]

    def _advance(self):
        for machine in self.alive:
            for job in [job for job in machine.running if job[0] <= self.now]:
                machine.running.remove(job)
                machine.free, machine.idle_since = machine.free.less(job[1], -1), self.now
            if machine.running and not machine.frozen_as and self.dice.random() < self.flakiness / 100:
                machine.frozen_as = self._ad(machine) | {"is_doubted": True}
                machine.running, machine.idle_since = [], math.inf
            is_draining = Tag.STOP in machine.instance.tags
            if machine.joins_at <= self.now and not (is_draining or machine.frozen_as):
                self._match(machine)
            is_done = not machine.running and (
                self.now >= machine.idle_since + IDLE_S or (is_draining and not machine.frozen_as)
            )
            if is_done or self.now >= machine.instance.lease_end:
                assert not machine.running, "a lease ran out under a job"
                machine.ends_at = self.now
        self.alive = [each for each in self.alive if each.ends_at > self.now]

    def _match(self, machine):
        """The reservation comes first, and then the owner who has had the least."""
        for _, jobs in sorted(self._queued(), key=lambda each: self.usage[each[1].owner]):
            while (
                jobs.idle
                and jobs.size.copies_in(machine.free)
                and machine.instance.type in jobs.matches & jobs.starts_on
            ):
                node = Node(machine.instance, used_cpus=machine.instance.cpus - machine.free.cpus)
                if (node.awaited and node.awaited[0][0][:3] != jobs.size[:3]) or jobs.size.is_among(node.too_small):
                    break
                jobs.idle, jobs.first_started_at = jobs.idle - 1, jobs.first_started_at or self.now
                self.usage[jobs.owner] += jobs.size.cpus * jobs.runtime_s
                machine.owners.add(jobs.owner)
                machine.running.append((self.now + jobs.runtime_s, jobs.size, jobs))
                machine.free, machine.starts = machine.free.less(jobs.size, 1), machine.starts + 1

    def _ad(self, machine):
        if machine.joins_at > self.now:
            return {}
        return machine.frozen_as or {
            "has_ad": True,
            "job_starts": machine.starts,
            "idle_since": 0 if machine.running else max(machine.idle_since, machine.joins_at),
            "used_cpus": machine.instance.cpus - machine.free.cpus,
            "next_room": machine.free.less(max((job[1] for job in machine.running), default=NO_ROOM), -1),
        }

    def _snapshot(self):
        queued, knows_ads = self._queued(), self.dice.random() >= self.flakiness
        nodes, rooms, by_id = [], [], {each.instance.id: each.instance.type for each in self.alive}
        for each in self.alive:
            owners, name = frozenset(job[2].owner for job in each.running), each.instance.type
            nodes.append(
                node := Node(each.instance, busy=bool(owners), owners=owners, **(self._ad(each) if knows_ads else {}))
            )
            told = [jobs.matches if node.has_ad else jobs.guessed for _, jobs in queued]
            rooms.append(
                Room(
                    node.id,
                    each.free,
                    lambda index, name=name, told=told: name in told[index],
                    node.awaited,
                    too_small=node.too_small,
                )
            )
        waiting = [
            WaitingJobs(
                kind,
                jobs.owner,
                jobs.idle,
                _match_of(jobs.size, jobs.guessed, jobs.doubt),
                RunTime(HOUR, True),
                caps=jobs.caps,
                arrivals=[(jobs.submitted_at, jobs.idle)],
            )
            for kind, jobs in queued
        ]
        prospects = Prospects(
            waiting, CATALOG, rooms, lambda id, index: by_id[id] in queued[index][1].matches, self.headroom, self.peers
        )
        watched = {id for id, each in self.memory.nodes.items() if not each.has_ended}
        ended = {id: self.machines[int(id)].owners for id in watched - by_id.keys()}
        known = prospects if knows_ads else None
        return Snapshot(
            self.rules, self.memory, nodes, ended, knows_ads=knows_ads, prospects=known, hold=self.hold
        ), queued

    def _pass(self):
        snapshot, queued = self._snapshot()
        self.decision = decision = decide(snapshot, self.now)
        self.memory, self.why = decision.memory, sum(decision.why, Counter())
        assert not snapshot.prospects or self.why.total() == sum(jobs.idle for _, jobs in queued)
        for id, end in decision.renew.items():
            self.machines[int(id)].instance.tags[Tag.LEASE_EXPIRES] = format_time(end)
        for values, tag in ((dict.fromkeys(decision.drain, "drain"), Tag.STOP), (decision.unreserve, Tag.RESERVATION)):
            for id, value in values.items():
                self.machines[int(id)].instance.tags[tag] = value
        for planned in decision.launches:
            if self.dice.random() < self.flakiness:
                error = self.dice.choice([Throttled, NoCapacity])("refused")
                refusals.record(self.memory, planned, snapshot.prospects, [error], False, self.now)
            else:
                counts = [(queued[index][1], count) for index, count in planned.launch.jobs.items()]
                ids = [self._start(planned, counts) for _ in range(planned.launch.count)]
                predictions.record(self.memory, planned, snapshot.prospects.jobs, ids, "image", self.now)

    def _start(self, planned, counts):
        candidate, now = planned.launch.candidate, self.now
        tags = {
            Tag.LEASE_EXPIRES: format_time(now + planned.lease_s),
            Tag.LEASE_LIMIT: format_time(now + 700 * HOUR),
            Tag.HOURLY_PRICE: f"{CATALOG.offer_for(planned.launch).price:.6f}",
            **planned.tags,
        }
        state, id = InstanceState.RUNNING, str(len(self.machines))
        instance = Instance(id=id, type=candidate.type, state=state, cpus=candidate.cpus, launched_at=now, tags=tags)
        fault = "is killed" if any(jobs.kills_nodes for jobs, _ in counts) else self.broken.get(candidate.type)
        machine = Machine(
            instance, float(tags[Tag.HOURLY_PRICE]), candidate.size, math.inf if fault else now + BOOT_S, now
        )
        machine.ends_at = now + 1 if fault == "is killed" else math.inf
        machine.is_hourly_retry = planned.purpose is Purpose.HOURLY_RETRY
        self.machines.append(machine)
        self.alive.append(machine)
        return id


@functools.cache
def _match_of(size, guessed, doubt):
    fitting = frozenset(name for name in guessed if size.copies_in(CATALOG.by_type[name].size))
    return Match(size, size, frozenset(), fitting, doubt) if doubt else Match(size, size, fitting)
