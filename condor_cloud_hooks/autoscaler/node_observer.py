"""Reads the pool's nodes from the cloud, the ledger, the collector and the schedds. It needs no prices."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import console
from ..annex import BOOT_LIMIT_S, SWEEP_LAG_S, Stop, Tag, format_time
from ..clouds import INSTANCE_ID_PATTERN
from ..clouds.errors import CloudError
from ..clouds.instance import Instance, InstanceState
from ..clouds.provider import Provider
from ..condor import CondorError
from ..ledger import runs, settlement
from ..ledger.autoscaler_rows import AutoscalerMemory
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.ledger import FRESH_S, Ledger
from ..ledger.rows import Lease, PendingLaunch
from ..pool import access_points, schedds, slots
from ..pool.classads import text
from ..pool.schedds import RunningJobs, Schedd
from ..pool.site import Site
from ..pool.slot_ads import RESOURCES
from ..pool.slots import INSTANCE_ID, OF_A_NODE
from . import nodes, predictions
from .catalog import Catalog
from .nodes import Node

PRESUMED_BOOTING_S = 180
# One round of nodes fails for one cause.
CONSOLES_AT_ONCE = 3
_FREE_OR_OURS = f'DynamicSlot =!= true && ({OF_A_NODE} || (State == "Unclaimed" && Cpus > 0))'
_CLAIMED = f'{OF_A_NODE} && State == "Claimed"'
_OF_A_CLAIM = (INSTANCE_ID, "Name", "GlobalJobId", "RemoteUser", *RESOURCES, "LastHeardFrom", "ClassAdLifetime")
_NODE_OF_SLOT = re.compile(rf"(?:^|@)({INSTANCE_ID_PATTERN})[.@]")


@dataclass(frozen=True)
class PoolView:
    nodes: list[Node]
    # The fresh ads of the nodes, by id, and of the pool's other free slots. Dynamic slots are left out.
    node_slots: Mapping[str, list[Any]]
    other_slots: list[Any]
    # By the node's id, the claimed slots in which no schedd runs a job yet.
    unused_claims: Mapping[str, list[Any]]
    schedds: list[Schedd]
    running: RunningJobs
    collector_problem: CondorError | None


class NodeObserver:
    """The pool is asked at each look, and the cloud only by `list_instances`."""

    def __init__(self, provider: Provider, site: Site, annex: str, ledger: Ledger) -> None:
        self._provider, self._site, self._annex, self._ledger = provider, site, annex, ledger
        self._state = AutoscalerState(ledger.db, annex, provider.region)
        self._listed: dict[str, Instance] = {}
        self.catalog: Catalog | None = None

    def is_ours(self, instance: Instance) -> bool:
        return (instance.name, instance.launched_by) == (self._annex, self._site.user)

    def list_instances(self) -> None:
        """List the pool's instances for the looks to come, and settle the ledger by them."""
        in_pool = self._provider.instances({Tag.POOL: self._site.pool})
        known = self._ledger.leases([each.id for each in in_pool])
        listed = [each for each in in_pool if each.id in known or self.is_ours(each)]
        highest_price = self.catalog.highest_price if self.catalog else lambda _: None
        settled = settlement.settle(self._ledger, self._provider, listed, highest_price)
        found = {each.id: each for each in (*in_pool, *settled)}.items()
        self._listed = {
            id: each for id, each in found if Tag.NAME in each.tags and each.tags.get(Tag.POOL) == self._site.pool
        }

    def others_cpus(self) -> int:
        return sum(each.cpus for each in self._provider.running_instances() if not self.is_ours(each))

    def look(self) -> PoolView:
        """The ads are read before the jobs, so that a claim's job has had time to start."""
        now, problem = time.time(), None
        try:
            found, ads, claims = schedds.find(), slots.ads(_FREE_OR_OURS), slots.query("slot", _CLAIMED, _OF_A_CLAIM)
        except CondorError as error:
            found, ads, claims, problem = [], [], [], error
        running = self._running_jobs(found)
        with_ads = {text(ad, INSTANCE_ID) for ad in ads}
        instances = self._instances(with_ads, now)
        fresh = [ad for ad in ads if nodes.is_fresh(ad, now) and nodes.is_complete(ad)]
        node_slots, claims_of = _by_node(fresh), _by_node(claim for claim in claims if nodes.is_fresh(claim, now))
        jobs_of = defaultdict(list)
        for job in (job for jobs in running.by_schedd.values() for job in jobs):
            if slot := _NODE_OF_SLOT.search(text(job, "RemoteHost")):
                jobs_of[slot[1]].append(job)
        seen = [
            Node.of(each, node_slots[id], claims_of[id], jobs_of[id], running.by_schedd, self.is_ours(each))
            for id, each in instances.items()
            if each.alive
        ]
        in_use = {text(job, "RemoteHost") for jobs in jobs_of.values() for job in jobs}
        unused = {id: [each for each in own if text(each, "Name") not in in_use] for id, own in claims_of.items()}
        known = instances.keys() | self._listed.keys()
        others = [ad for ad in ads if text(ad, INSTANCE_ID) not in known]
        return PoolView([*seen, *self._presumed(now)], node_slots, others, unused, found, running, problem)

    def ended(self, memory: AutoscalerMemory) -> list[Lease]:
        """The leases of the watched nodes that have ended since the last look."""
        leases = self._ledger.leases([id for id, each in memory.nodes.items() if not each.has_ended])
        return [lease for lease in leases.values() if lease.ended_at is not None]

    def owners_served(self, ended: Sequence[Lease], memory: AutoscalerMemory) -> dict[str, set[str]]:
        """Jobs that came and went between two looks are in the access points' histories."""
        if {lease.id for lease in ended} & {each.node for each in predictions.pending(memory)}:
            runs.refresh(self._ledger, self._site)
        return {lease.id: runs.owners_on(self._ledger.db, lease.id) for lease in ended}

    def complaints(self, memory: AutoscalerMemory, ended: Mapping[str, set[str]]) -> dict[str, str]:
        """What the cloud or the console says of nodes that are about to be found useless."""
        unproven = (memory.nodes[each.node] for each in predictions.pending(memory) if each.node in memory.nodes)
        failing = dict.fromkeys(
            each.id
            for each in unproven
            if not (each.worked or ended.get(each.id))
            and (
                each.has_ended or each.id in ended or not (each.joined or time.time() < each.launched_at + BOOT_LIMIT_S)
            )
        )
        leases = self._ledger.leases(failing)
        said = {id: self._complaint(id) for id in list(leases)[:CONSOLES_AT_ONCE]}
        return {id: said.get(id) or lease.end_reason for id, lease in leases.items()}

    def _complaint(self, id: str) -> str:
        """The console's last message, but for that of the idle timeout, which every such node has."""
        if id in self._listed and not self._listed[id].ended_itself and self._listed[id].end_message:
            return self._listed[id].end_message
        try:
            messages = [each for each in console.parse(self._provider.console(id)) if not each.is_idle_end]
        except CloudError:
            return ""
        return str(messages[-1]) if messages else ""

    def _running_jobs(self, found: Sequence[Schedd]) -> RunningJobs:
        """A collector that is down, or has just started, does not know every schedd."""
        known, listed = self._state.schedds(), {each.name: each.address for each in found}
        addresses = known | listed
        own = access_points.own_machine(self._site)
        if own and own not in {each.machine for each in found}:
            addresses[own] = ""
        running = schedds.running_jobs(addresses)
        still_there = {name: address for name, address in known.items() if not found or name in running.by_schedd}
        if still_there | listed != known:
            self._state.set_schedds(still_there | listed)
        return running

    def _instances(self, with_ads: set[str], now: float) -> dict[str, Instance]:
        """The cloud's listing lags, so the ledger adds what was just launched, and takes out what has ended."""
        instances = dict(self._listed)
        for lease in self._ledger.leases(instances).values():
            if lease.ended_at is not None:
                del instances[lease.id]
        for lease in filter(self._is_here, self._ledger.open_leases()):
            in_doubt = lease.missing_since and now < (lease.seen_at or 0) + FRESH_S
            if lease.id not in instances and (lease.missing_since is None or in_doubt or lease.id in with_ads):
                instances[lease.id] = _unlisted(lease.id, lease, lease.cpus)
        return instances

    def _presumed(self, now: float) -> Iterable[Node]:
        """Jobs do not wait long for what may not exist. It counts towards the limits until the cloud proves it."""
        for launch in filter(self._is_here, self._ledger.pending_launches()):
            stop: dict[str, str] = {Tag.STOP: Stop.DRAIN} if now > launch.started_at + PRESUMED_BOOTING_S else {}
            presumed = launch._replace(tags={**launch.tags, **stop})
            kind = self.catalog.market.types.get(launch.type) if self.catalog else None
            for number in range(launch.instances):
                instance = _unlisted(f"{launch.id}-{number}", presumed, kind.cpus if kind else 0)
                yield Node(instance, self.is_ours(instance), is_presumed=True)

    def _is_here(self, row: Lease | PendingLaunch) -> bool:
        here = (self._provider.cloud.name, self._provider.region, self._site.pool)
        return (row.cloud, row.region, row.pool) == here and time.time() < row.lease_end + SWEEP_LAG_S


def _unlisted(id: str, row: Lease | PendingLaunch, cpus: int) -> Instance:
    tags = {Tag.NAME: row.annex, Tag.LAUNCHED_BY: row.user, **row.tags, Tag.LEASE_EXPIRES: format_time(row.lease_end)}
    return Instance(id=id, type=row.type, state=InstanceState.PENDING, cpus=cpus, launched_at=row.started_at, tags=tags)


def _by_node(ads: Iterable[Any]) -> defaultdict[str, list[Any]]:
    found = defaultdict(list)
    for ad in ads:
        found[text(ad, INSTANCE_ID)].append(ad)
    return found
