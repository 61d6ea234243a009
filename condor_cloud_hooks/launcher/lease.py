"""Extending an annex and turning it off. Both work through tags, so neither needs rights in HTCondor."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ..annex import DEFAULT_VACATE_TIME_S, NEVER, AnnexError, Stop, Tag, format_time, lease_end
from ..clouds.instance import Instance
from ..clouds.provider import Provider
from ..clouds.storage import StoredBundle
from ..condor import CondorError
from ..ledger import settlement
from ..ledger.ledger import Ledger
from ..pool import slots
from .status import annex_instances

CONFIRM_WAIT_S = 60
EVICT_WAIT_S = DEFAULT_VACATE_TIME_S + 30
POLL_S = 1
LISTING_POLL_S = 3


@dataclass(frozen=True)
class Annex:
    provider: Provider
    pool: str
    user: str
    name: str

    def instances(self) -> list[Instance]:
        return annex_instances(self.provider, self.pool, self.user, self.name)

    def missing(self) -> AnnexError:
        return AnnexError(
            f"{self.user} has no running instance of an annex {self.name} in {self.provider.region}: "
            "see `condor_cloud status`, and check --region and --user"
        )


@dataclass(frozen=True)
class Extension:
    # The new end of each instance's lease, by id. It is earlier than asked where the launch's limit is.
    ends: dict[str, float]
    asked: float
    # The type of each instance, by id.
    types: dict[str, str]


def extend(annex: Annex, duration_s: float, ledger: Ledger) -> Extension:
    if duration_s == NEVER:
        raise AnnexError("an annex's lease is always finite: give --duration a length, such as 30d")
    listed = annex.instances()
    alive = [instance for instance in listed if instance.alive]
    if not alive:
        raise annex.missing()
    settlement.settle_everywhere(ledger, annex.provider, listed)
    ledger.require_claim(annex.provider, annex.user, annex.name)
    end = int(time.time() + duration_s)
    # Nodes and the sweeper each apply the limit, so one value serves launches with different limits.
    new = {Tag.LEASE_EXPIRES: format_time(end)}
    ends = {each.id: lease_end(each.tags | new, each.launched_at) for each in alive}
    ledger.reserve_until(annex.name, ends)
    annex.provider.set_tag(ends.keys(), Tag.LEASE_EXPIRES, format_time(end))
    return Extension(ends, end, {each.id: each.type for each in alive})


def confirm(name: str, extension: Extension) -> tuple[set[str], set[str]]:
    """Wait for the nodes in the pool to advertise the new lease. Return those that do, and those that do not."""
    give_up_at = time.monotonic() + CONFIRM_WAIT_S
    while True:
        nodes = {id: node for id, node in slots.nodes(name).items() if id in extension.ends}
        behind = {id for id, node in nodes.items() if node.lease_end != extension.ends[id]}
        if not behind or time.monotonic() > give_up_at:
            return nodes.keys() - behind, behind
        time.sleep(POLL_S)


def why_unconfirmed(annex: Annex, extension: Extension, behind: set[str]) -> str:
    kinds = annex.provider.instance_types(sorted({extension.types[id] for id in behind}))
    if deaf := [kind.name for kind in kinds if not kind.live_tags]:
        return f"{', '.join(deaf)} may never see a changed tag, and then ends at its old time"
    return (
        f"the tag is set, but {annex.provider.cloud.platform} has not shown it to them within {CONFIRM_WAIT_S} s, "
        "and it promises no bound. Until then the old end holds, as does a spot or maintenance notice: "
        "watch `condor_cloud status`"
    )


def turn_off(
    annex: Annex, stop: Stop | None, ledger: Ledger, progress: Callable[[str], None], may_be_empty: bool = False
) -> int:
    """End the annex, and return how many instances it had. Without `stop`, nothing is waited for."""
    provider = annex.provider
    bundles = provider.bundles(annex.user, annex.pool, annex.name)
    found = _existing_instances(annex, bundles)
    if not (found or bundles or may_be_empty):
        raise annex.missing()
    alive = {each.id for each in found if each.alive}
    # From here on the nodes end by themselves, whatever becomes of this process.
    provider.set_tag(alive, Tag.STOP, stop or Stop.EVICT)
    provider.delete_bundles([bundle.url for bundle in bundles])
    if stop is Stop.EVICT:
        _wait_for_jobs_to_leave(annex.name, alive, progress)
    left_to_finish = alive if stop is Stop.DRAIN else set()
    ending = [each for each in found if each.id not in left_to_finish]
    provider.terminate([each.id for each in ending])
    for problem in settlement.settle_everywhere(ledger, provider, settlement.as_terminated(ending)):
        progress(f"The ledger is behind: {problem}.")
    return len(found)


def _existing_instances(annex: Annex, bundles: list[StoredBundle]) -> list[Instance]:
    """List the instances, once the cloud shows the newest launch. Each launch has left a bundle."""
    newest = max((bundle.written_at for bundle in bundles), default=0)
    give_up_at = newest + annex.provider.cloud.listing_lag_s
    found = annex.instances()
    while time.time() < give_up_at and not any(each.launched_at >= newest - 1 for each in found):
        time.sleep(LISTING_POLL_S)
        found = annex.instances()
    return [each for each in found if each.exists]


def _wait_for_jobs_to_leave(name: str, ids: set[str], progress: Callable[[str], None]) -> None:
    give_up_at, said = time.monotonic() + EVICT_WAIT_S, ""
    while ids and time.monotonic() < give_up_at:
        try:
            # An open node may be starting a job, so it has to have closed too.
            busy = [
                node
                for id, node in slots.nodes(name).items()
                if id in ids and (node.is_open or node.idle_since is None)
            ]
            if not busy:
                return
            waiting = f"Waiting for {len(busy)} node(s) to send their jobs back."
        except CondorError:
            waiting = "The collector does not answer, so the jobs get the whole vacate time."
        if waiting != said:
            progress(said := waiting)
        time.sleep(POLL_S)
