"""Asking a cloud what became of the ledger's open leases and pending launches."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..annex import Tag
from ..clouds.errors import CloudError
from ..clouds.instance import Instance
from ..clouds.market import SpotHistory
from ..clouds.provider import Provider
from .ledger import FRESH_S
from .rows import Lease, PendingLaunch

# Spot time is charged this often. Until then it stays reserved at the highest price.
SPOT_PERIOD_S = 300


@dataclass
class Evidence:
    # No answer is older than this by more than a listing takes.
    at: float
    # By id: from the listing, or else from the sweeper's records.
    instances: dict[str, Instance]
    # The ids of the leases and launches that were looked for, in their own account.
    looked_for: set[str] = field(default_factory=set)
    # None if no spot lease is due to be charged. Empty if the prices could not be read.
    spot_history: SpotHistory | None = None


def gather(
    provider: Provider, leases: Sequence[Lease], launches: Sequence[PendingLaunch], listed: Sequence[Instance]
) -> Evidence:
    """Add to a fresh listing whatever else bears on these rows, which are of the provider's region."""
    evidence = Evidence(time.time(), {each.id: each for each in listed})
    found = evidence.instances
    if launches or any(lease.id not in found for lease in leases):
        accounts = ("", provider.account())
        leases = [lease for lease in leases if lease.id in found or lease.account in accounts]
        launches = [launch for launch in launches if launch.account in accounts]
        # An ended instance loses its tags, and is then found only by its id.
        found |= {each.id: each for each in provider.instances_by_id([x.id for x in leases if x.id not in found])}
        for launch in launches:
            found |= {each.id: each for each in provider.instances({Tag.LAUNCH_ID: launch.id})}
    evidence.looked_for = {lease.id for lease in leases} | {launch.id for launch in launches}
    _add_recorded_ends(provider, evidence, leases, launches)
    _add_spot_history(provider, evidence, leases)
    return evidence


def _add_recorded_ends(
    provider: Provider, evidence: Evidence, leases: Sequence[Lease], launches: Sequence[PendingLaunch]
) -> None:
    found, now = evidence.instances, evidence.at

    def lacks_an_end(lease: Lease) -> bool:
        listed = found.get(lease.id)
        was_away = now > lease.known_alive_at + FRESH_S
        return was_away and (listed is None or not (listed.exists or listed.ended_at))

    wanted = [(lease.user, lease.known_alive_at - FRESH_S) for lease in leases if lacks_an_end(lease)]
    wanted += [(launch.user, launch.started_at) for launch in launches if now > launch.started_at + FRESH_S]
    ours = evidence.looked_for
    for user, since in dict(sorted(wanted, reverse=True)).items():
        try:
            recorded = provider.recorded_ends(user, since)
        except CloudError:  # As for another user's folder. The figure is then a wider bound.
            continue
        for each in recorded:
            listed = found.get(each.id)
            if listed is None and (each.id in ours or each.tags[Tag.LAUNCH_ID] in ours):
                found[each.id] = each
            elif listed and not (listed.exists or listed.ended_at):
                found[each.id] = replace(listed, ended_at=each.ended_at, ended_between=each.ended_between)


def _add_spot_history(provider: Provider, evidence: Evidence, leases: Sequence[Lease]) -> None:
    by_id, now = {lease.id: lease for lease in leases}, evidence.at

    def is_due(lease: Lease) -> bool:
        listed = evidence.instances.get(lease.id)
        has_ended = not listed.exists if listed else lease.missing_since is not None or now > lease.reserved_until
        return has_ended or now > lease.charged_until + SPOT_PERIOD_S

    spot = [lease for lease in leases if lease.spot]
    due = [(lease.type, lease.charged_until) for lease in spot if is_due(lease)]
    # One that is not yet in the ledger may have ended too.
    new = (each for each in evidence.instances.values() if each.spot and each.id not in by_id)
    due += [(each.type, each.launched_at) for each in new if each.tags.get(Tag.LAUNCH_ID) in evidence.looked_for]
    if due:
        wanted = [*due, *((lease.type, lease.charged_until) for lease in spot)]
        try:
            evidence.spot_history = provider.spot_history(
                {kind for kind, _ in wanted}, min(since for _, since in wanted)
            )
        except CloudError:
            evidence.spot_history = {}
