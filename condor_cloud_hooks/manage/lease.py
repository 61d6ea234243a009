"""Extending an annex and turning it off. Both work through tags, so neither needs rights in HTCondor."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ..annex import DEFAULT_VACATE_TIME_S, NEVER, AnnexError, Stop, Tag, format_time, lease_end
from ..aws import catalog, instances, stack, storage
from ..aws.account import Account
from ..aws.instances import Instance
from ..condor import CondorError
from ..pool import slots
from .ledger import Ledger
from .status import hourly_price

CONFIRM_WAIT_S = 60
EVICT_WAIT_S = DEFAULT_VACATE_TIME_S + 30
POLL_S = 1
# EC2's listings lag behind launches.
LISTING_LAG_S = 15


@dataclass(frozen=True)
class Annex:
    account: Account
    pool: str
    user: str
    name: str

    def instances(self) -> list[Instance]:
        return instances.of_annex(self.account, self.pool, self.user, self.name)

    def missing(self) -> AnnexError:
        return AnnexError(
            f"{self.user} has no running instance of an annex {self.name} in {self.account.region}: "
            "see `condor_cloud status`, and check --region and --user"
        )


@dataclass(frozen=True)
class Extension:
    # The new end of each instance's lease, by id. It is earlier than asked where the launch's limit is.
    ends: dict[str, float]
    asked: float
    # The type of each instance, by id.
    types: dict[str, str]


def extend(annex: Annex, duration_s: float, ledger: Ledger | None) -> Extension:
    if duration_s == NEVER:
        raise AnnexError("an annex's lease is always finite: give --duration a length, such as 30d")
    alive = [instance for instance in annex.instances() if instance.alive]
    if not alive:
        raise annex.missing()
    end = int(time.time() + duration_s)
    # Nodes and the sweeper each apply the limit, so one value serves launches with different limits.
    new = {Tag.LEASE_EXPIRES: format_time(end)}
    ends = {each.id: lease_end(each.tags | new, each.launched_at) for each in alive}
    if ledger:
        ledger.adopt(alive, {each.id: None if each.spot else hourly_price(each) for each in alive})
        ledger.reserve_until(ends)
    instances.tag(annex.account, alive, Tag.LEASE_EXPIRES, format_time(end))
    return Extension(ends, end, {each.id: each.type for each in alive})


def confirm(name: str, extension: Extension) -> tuple[set[str], set[str]]:
    """The nodes in the pool that advertise the new lease, and those that still do not."""
    give_up_at = time.monotonic() + CONFIRM_WAIT_S
    while True:
        nodes = {id: node for id, node in slots.nodes(name).items() if id in extension.ends}
        behind = {id for id, node in nodes.items() if node.lease_end != extension.ends[id]}
        if not behind or time.monotonic() > give_up_at:
            return nodes.keys() - behind, behind
        time.sleep(POLL_S)


def why_unconfirmed(annex: Annex, extension: Extension, behind: set[str]) -> str:
    kinds = catalog.instance_types(annex.account, sorted({extension.types[id] for id in behind}))
    if xen := [kind.name for kind in kinds if not kind.nitro]:
        return f"{', '.join(xen)} may never see a changed tag, and then ends at its old time"
    return (
        f"the tag is set, but EC2 has not shown it to them within {CONFIRM_WAIT_S} s, and it promises no bound. "
        "Until then the old end holds, as does a spot or maintenance notice: watch `condor_cloud status`"
    )


def turn_off(annex: Annex, stop: Stop | None, progress: Callable[[str], None]) -> int:
    """The number of instances. Without `stop`, nothing is waited for."""
    account = annex.account
    found, launches = _existing(annex)
    # From here on the nodes end by themselves, whatever becomes of this process.
    instances.tag(account, [each for each in found if each.alive], Tag.STOP, stop or Stop.EVICT)
    if launches:
        storage.delete(account, stack.load(account).bucket, launches)
    if not found and not launches:
        raise annex.missing()
    if stop is Stop.DRAIN:
        instances.terminate(account, [each for each in found if not each.alive])
        return len(found)
    if stop is Stop.EVICT:
        _wait_for_jobs_to_leave(annex.name, {each.id for each in found if each.alive}, progress)
    instances.terminate(account, found)
    return len(found)


def _existing(annex: Annex) -> tuple[list[Instance], list[str]]:
    """The instances, once EC2 lists the newest launch, and the keys of the bundles."""
    try:
        prefix = storage.annex_prefix(annex.user, annex.pool, annex.name)
        bucket = stack.load(annex.account).bucket
        bundles = annex.account.each("s3", "list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix)
    except AnnexError:  # No stack: launched by other tools.
        bundles = []
    newest = max((item["LastModified"].timestamp() for item in bundles), default=0)
    found = annex.instances()
    while time.time() < newest + LISTING_LAG_S and not any(each.launched_at >= newest - 1 for each in found):
        time.sleep(LISTING_LAG_S / 5)
        found = annex.instances()
    return [each for each in found if each.exists], [item["Key"] for item in bundles]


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
