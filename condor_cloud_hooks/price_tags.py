"""An instance's prices, as its launch wrote them into its tags. All are in US dollars an hour."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from .annex import MAX_TAG_VALUE, Tag


class TaggedPrices(NamedTuple):
    """Each is None if the tags do not tell."""

    # At the launch, in the instance's own zone.
    current: float | None
    highest: float | None
    # The part of those that is not the machine itself: its disk, its address and any surcharge.
    extras: float | None


def write(prices: TaggedPrices, by_zone: Mapping[str, float]) -> dict[str, str]:
    """The tags are written before the zone is chosen, so they hold the price in as many zones as fit."""
    if prices.current is None:
        return {}
    named = {"highest": prices.highest, "extras": prices.extras, **by_zone}
    text = ""
    for part in (f"{name}={price:.6f}" for name, price in named.items() if price is not None):
        if len(text) + len(part) < MAX_TAG_VALUE:
            text = f"{text} {part}".lstrip()
    return {Tag.HOURLY_PRICE: f"{prices.current:.6f}", Tag.PRICES: text}


def read(tags: Mapping[str, str], zone: str) -> TaggedPrices:
    named = {
        name: _price(price) for name, _, price in (part.partition("=") for part in tags.get(Tag.PRICES, "").split())
    }
    current = named.get(zone) or _price(tags.get(Tag.HOURLY_PRICE, ""))
    return TaggedPrices(current, named.get("highest"), named.get("extras"))


def _price(text: str) -> float | None:
    try:
        price = float(text)
    except ValueError:
        return None
    return price if 0 < price < math.inf else None
