"""Bringing the ledger in line with the cloud. Money is released only on evidence, and doubt is charged as a bound."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .. import clouds, price_tags
from ..annex import SWEEP_LAG_S, AnnexError, Tag, is_swept
from ..clouds.cloud import Cloud
from ..clouds.instance import EndCause, Instance, InstanceState
from ..clouds.market import PriceStep
from ..clouds.provider import Provider
from . import evidence as gathering
from . import runs
from .charges import Charges
from .database import LedgerBusy, LedgerError
from .evidence import Evidence
from .keeper import Keeper
from .ledger import Ledger
from .rows import UNKNOWN_TYPE, EndReason, Lease, Location, PendingLaunch

# A launch's last call is sent within this time. With that call's timeout and a very late listing, anything that it
# started is listed by PROVED_AFTER_S.
LAUNCH_DEADLINE_S = 5 * 60
PROVED_AFTER_S = 15 * 60
# One listing can leave an instance out by mistake.
SECOND_LISTING_S = 60
_END_REASONS = {
    EndCause.POWERED_OFF: EndReason.POWERED_OFF,
    EndCause.REQUESTED: EndReason.TERMINATED,
    EndCause.INTERRUPTED: EndReason.INTERRUPTED,
}
HighestPrice = Callable[[Instance], float | None]


class CloudRegion(NamedTuple):
    cloud: str
    region: str


def settle(
    ledger: Ledger,
    provider: Provider,
    listed: Sequence[Instance] = (),
    highest_price: HighestPrice = lambda _: None,
    adopt: str = "",
) -> list[Instance]:
    """Settle all that is open in the provider's region, and return the instances that the cloud showed.

    `listed` is a fresh listing of annex nodes, if the caller has one. `highest_price` is for one whose tags give none.
    `adopt` names an annex that is about to get a budget here.
    """
    _adopt(ledger, provider, listed, adopt)
    here = place_of(provider)
    leases = [each for each in ledger.open_leases() if (each.cloud, each.region) == here]
    launches = [each for each in ledger.pending_launches() if (each.cloud, each.region) == here]
    evidence = gathering.gather(provider, leases, launches, listed)
    if leases or launches:
        with ledger.db.transaction():
            for launch in ledger.pending_launches():
                if launch.id in evidence.looked_for:
                    _settle_launch(ledger, provider.cloud, launch, evidence)
            _settle_leases(ledger, provider.cloud, evidence, highest_price)
    tags = {lease.id: lease.tags for lease in leases}
    return [
        each if each.exists else replace(each, tags={**tags.get(each.id, {}), **each.tags})
        for each in evidence.instances.values()
    ]


def settle_everywhere(
    ledger: Ledger, provider: Provider | None = None, listed: Sequence[Instance] = (), adopt: str = ""
) -> list[str]:
    """Settle every region that can be asked, and return what went wrong. A ledger that cannot be written is copied."""
    own, problems = provider and place_of(provider), []
    for place in sorted(open_places(ledger) | ({own} if own else set())):
        try:
            there, known = (provider, listed) if provider and place == own else (connect(place), ())
            try:
                settle(ledger, there, known, adopt=adopt)
            except LedgerBusy:
                raise
            except LedgerError as error:
                problems.append(str(error))
                ledger.db.use_copy()
                settle(ledger, there, known, adopt=adopt)
        except AnnexError as error:
            problems.append(why_unsettled(place, error))
    return problems


def open_places(ledger: Ledger, annex: str | None = None) -> set[CloudRegion]:
    places = """SELECT cloud, region FROM leases WHERE ended_at IS NULL AND annex = coalesce(:annex, annex)
        UNION SELECT cloud, region FROM launches WHERE annex = coalesce(:annex, annex)"""
    return set(map(CloudRegion._make, ledger.db.query(places, {"annex": annex})))


def place_of(provider: Provider) -> CloudRegion:
    return CloudRegion(provider.cloud.name, provider.region)


def connect(place: CloudRegion) -> Provider:
    return next(cloud for cloud in clouds.CLOUDS if cloud.name == place.cloud).connect(place.region, None)


def why_unsettled(place: CloudRegion, error: AnnexError) -> str:
    return f"the nodes in {place.region} count as running to their leases' ends, because {error}"


def as_terminated(instances: Sequence[Instance]) -> list[Instance]:
    """A call has just ended these, which a listing may not show yet."""
    ended, now = InstanceState.TERMINATED, time.time()
    return [replace(each, state=ended, ended_at=now, end_cause=EndCause.REQUESTED) for each in instances]


def _adopt(ledger: Ledger, provider: Provider, listed: Sequence[Instance], also: str) -> None:
    """Enter the nodes that no ledger has, and those of any ledger if their annex has its budget or autoscaler here."""
    named = [each for each in listed if each.tags.get(Tag.NAME) and Tag.POOL_HOST not in each.tags]
    known = ledger.leases([each.id for each in named])
    own, pending = Keeper.of(ledger.db), {launch.id for launch in ledger.pending_launches()}
    kept_here = {name for (name,) in ledger.db.query("SELECT annex FROM budgets UNION SELECT annex FROM autoscalers")}

    def is_new(instance: Instance) -> bool:
        if instance.id in known or instance.tags.get(Tag.LAUNCH_ID) in pending:
            return False
        launched_through = Keeper.parse(instance.tags.get(Tag.LEDGER, str(own)))
        return instance.name == also or instance.name in kept_here or own.stands_for(launched_through)

    new = list(filter(is_new, named))
    returned = [x for x in listed if x.exists and x.id in known and known[x.id].end_reason == EndReason.UNLISTED]
    if new or returned:
        account = provider.account()
        with ledger.charging() as charges:
            known = ledger.leases([each.id for each in (*new, *returned)])
            for each in new:
                where = Location(
                    provider.cloud.name, account, provider.region, each.tags.get(Tag.POOL, ""), each.launched_by
                )
                if each.id not in known:
                    charges.keep(Lease.of(each, where))
            for each in returned:
                charges.keep(known[each.id]._replace(ended_at=None, end_reason="", missing_since=None))


def _settle_launch(ledger: Ledger, cloud: Cloud, launch: PendingLaunch, evidence: Evidence) -> None:
    started = [launch.lease_of(x) for x in evidence.instances.values() if x.tags.get(Tag.LAUNCH_ID) == launch.id]
    age_s = evidence.at - launch.started_at
    ledger.record_launch(launch.id, started, is_whole=PROVED_AFTER_S < age_s < cloud.listing_retention_s)
    if age_s < cloud.listing_retention_s:
        return
    # The rest may have run, ended and been forgotten. None of it runs now, or it would be listed.
    for rest in ledger.db.select(PendingLaunch, "id = ?", [launch.id]):
        lease = Lease(
            rest.id, rest.annex, *rest.location, UNKNOWN_TYPE, rest.started_at, rest.lease_end, rest.started_at
        )
        end = min(evidence.at, lease.reserved_until)
        lease = lease._replace(price=rest.highest_price, highest_price=rest.highest_price)
        with ledger.charging() as charges:
            charges.charge(lease._replace(ended_at=end, end_reason=EndReason.UNPROVED), end, unseen=True)
        ledger.record_launch(launch.id, [], is_whole=True)


def _settle_leases(ledger: Ledger, cloud: Cloud, evidence: Evidence, highest_price: HighestPrice) -> None:
    with ledger.charging() as charges:
        settled = []
        for lease in ledger.open_leases():
            if instance := evidence.instances.get(lease.id):
                lease = _with_listed_facts(lease, instance, highest_price)
                settled.append(_settle_listed(charges, lease, instance, evidence))
            elif lease.id in evidence.looked_for:
                settled.append(_settle_unlisted(charges, cloud, lease, evidence))
        runs.end_with_nodes(ledger.db, charges, [lease for lease in settled if lease.ended_at is not None])


def _with_listed_facts(lease: Lease, instance: Instance, highest_price: HighestPrice) -> Lease:
    lease = lease._replace(zone=instance.zone, spot=instance.spot, cpus=instance.cpus or lease.cpus, missing_since=None)
    if lease.charged_until == lease.started_at:
        lease = lease._replace(started_at=instance.launched_at, charged_until=instance.launched_at)
        if lease.extras_price is not None:
            lease = lease._replace(price=price_tags.read(lease.tags, instance.zone).current or lease.price)
    if lease.highest_price is None and (highest := highest_price(instance)):
        lease = lease._replace(highest_price=highest, price=lease.price or highest)
    # Anyone with the right may have changed the tag. Tags that are missing say nothing.
    if Tag.LEASE_EXPIRES in instance.tags or (instance.exists and is_swept(instance.tags)):
        lease = lease._replace(lease_end=max(lease.lease_end, instance.lease_end))
    return lease


def _settle_listed(charges: Charges, lease: Lease, instance: Instance, evidence: Evidence) -> Lease:
    now = evidence.at
    if instance.exists:
        lease = lease._replace(seen_at=max(now, lease.seen_at or 0))
        if now <= lease.charged_until or (lease.spot and evidence.spot_history is None):
            return charges.keep(lease)
        return _charge(charges, lease, now, evidence)
    reason = _END_REASONS.get(instance.end_cause or EndCause.OTHER, EndReason.OTHER)
    if reason is EndReason.POWERED_OFF and Tag.STOP in instance.tags:
        reason = EndReason.STOPPED_BY_TAG
    if instance.ended_at:
        alive_at = end = instance.ended_at
    else:
        alive_at, end = instance.ended_between or (0, min(now, lease.latest_end))
    return _end(charges, lease._replace(tags={}), max(alive_at, lease.seen_at or 0), end, reason, evidence)


def _settle_unlisted(charges: Charges, cloud: Cloud, lease: Lease, evidence: Evidence) -> Lease:
    now, last_known = evidence.at, lease.known_alive_at
    if now < last_known or (lease.seen_at is None and now < lease.started_at + PROVED_AFTER_S):
        return lease  # Another command has seen it since, or the listing is late.
    since = lease.missing_since or now
    lease = lease._replace(missing_since=since)
    # An instance that has ended since it was last seen would still be listed, so that absence is doubted for longer.
    doubt_s = SECOND_LISTING_S if since > last_known + cloud.listing_retention_s else PROVED_AFTER_S
    if now < since + doubt_s and now < max(lease.lease_end, last_known) + SWEEP_LAG_S:
        return charges.keep(lease)
    return _end(charges, lease, lease.seen_at or 0, lease.latest_end, EndReason.UNLISTED, evidence)


def _end(charges: Charges, lease: Lease, alive_at: float, end: float, reason: EndReason, evidence: Evidence) -> Lease:
    end = max(end, lease.started_at)
    seen_until = min(end, max(alive_at, lease.charged_until))
    lease = _charge(charges, lease, seen_until, evidence, unseen=lease.is_bound and not lease.cost)
    return _charge(charges, lease._replace(ended_at=end, end_reason=reason), end, evidence, unseen=True)


def _charge(charges: Charges, lease: Lease, until: float, evidence: Evidence, unseen: bool = False) -> Lease:
    if not lease.spot:
        return charges.charge(lease, until, unseen=unseen)
    history = (evidence.spot_history or {}).get((lease.type, lease.zone))
    highest = lease.highest_price or lease.price or 0
    if not history or lease.extras_price is None:
        return charges.charge(lease, until, [PriceStep(0, highest)], unseen=True)
    steps = [PriceStep(since, min(highest, price + lease.extras_price)) for since, price in history]
    return charges.charge(lease, until, steps, unseen)
