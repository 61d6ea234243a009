"""One launch: what is ordered, and what started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import price_tags
from ..annex import NEVER, Tag
from .errors import CloudError
from .market import Offer


@dataclass(frozen=True)
class Placement:
    """Where a user's launch goes, as a preflight found it. Each provider adds its own networks and roles."""

    # The user's own folder in the cloud's storage, with a slash at its end.
    storage_url: str
    # As `Provider.account` names it.
    account: str


@dataclass(frozen=True)
class Started:
    # The type of each instance, by id.
    types: dict[str, str]
    # Why no more started. A full launch can come with some too. With an Unanswered, more may have started.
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
    # No call that starts instances is sent after this time, so that a later listing can prove what started.
    deadline: float = NEVER

    def tags_for(self, offer: Offer) -> dict[str, str]:
        """All the tags of an instance that starts from this offer."""
        prices = price_tags.TaggedPrices(offer.price, offer.highest_price, offer.extras_price)
        own: dict[str, str] = {Tag.LAUNCH_ID: self.launch_id, Tag.DISK: str(offer.disk_gib)}
        return {**self.tags, **own, **price_tags.write(prices, offer.price_by_zone)}

    def amount_of(self, types: Mapping[str, str]) -> int:
        """Count instances, given as their types by id, in the order's own unit."""
        sizes = {offer.type.name: offer.type.cpus if self.by_cpus else 1 for offer in self.offers}
        return sum(sizes[name] for name in types.values())
