"""One launch: what is ordered, and what started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..annex import Tag
from .errors import CloudError
from .market import Offer


@dataclass(frozen=True)
class Placement:
    """Where a user's launch goes, as a preflight found it. Each provider adds its own networks and roles."""

    # The user's own folder in the cloud's storage, with a slash at its end.
    storage_url: str
    # In US dollars an hour for each instance; 0 if none gets a public address.
    address_price: float


@dataclass(frozen=True)
class Started:
    # The type of each instance, by id.
    types: dict[str, str]
    # Why no more started. A full launch can come with some too.
    errors: list[CloudError]


@dataclass(frozen=True)
class Order:
    # Placing an order with the same id again starts nothing more.
    launch_id: str
    offers: Sequence[Offer]
    placement: Placement
    # Instances, or CPUs.
    amount: int
    by_cpus: bool
    spot: bool
    tags: Mapping[str, str]
    user_data: bytes
    key_name: str | None = None

    def tags_for(self, offer: Offer) -> dict[str, str]:
        """All the tags of an instance that starts from this offer."""
        tags = {**self.tags, Tag.LAUNCH_ID: self.launch_id, Tag.DISK: str(offer.disk_gib)}
        if offer.price is not None:
            tags[Tag.HOURLY_PRICE] = f"{offer.price:.6f}"
        return tags

    def amount_of(self, types: Mapping[str, str]) -> int:
        """Count instances, given as their types by id, in the order's own unit."""
        sizes = {offer.type.name: offer.type.cpus if self.by_cpus else 1 for offer in self.offers}
        return sum(sizes[name] for name in types.values())
