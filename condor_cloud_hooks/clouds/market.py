"""What can be launched, from which image, at what price."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..annex import CONDOR_ARCH, DISK_GIB_PER_CPU, MAX_DISK_GIB, SYSTEM_DISK_GIB, AnnexError


@dataclass(frozen=True)
class InstanceType:
    name: str
    cpus: int
    memory_mib: int
    gpus: int
    # A key of CONDOR_ARCH.
    arch: str
    # Whether a running instance sees a change of its tags.
    live_tags: bool = True
    burstable: bool = False
    free_tier: bool = False
    spot: bool = True
    # Types of one family have the same model of CPU and of GPU.
    family: str = ""


@dataclass(frozen=True)
class Image:
    id: str
    arch: str
    root_device: str
    root_gib: int
    public: bool
    snapshots: tuple[str, ...]


class HourlyPrice(NamedTuple):
    """In US dollars, with the extras."""

    # What a budget has to allow for: a spot price can rise.
    highest: float
    current: float
    # The disk, the public address and any surcharge.
    extras: float


@dataclass(frozen=True)
class Prices:
    """In US dollars an hour, by instance type. A price that is unknown is missing, never zero."""

    on_demand: dict[str, float]
    # In the dearest zone. Empty unless spot was asked for.
    spot: dict[str, float]
    disk_per_gib: float | None
    # What each burstable type adds when it runs flat out.
    burst: dict[str, float] = field(default_factory=dict)
    # Why the price list could not be read, if it could not.
    problem: str = ""
    spot_by_zone: dict[str, dict[str, float]] = field(default_factory=dict)
    # For each instance; 0 if none gets a public address.
    address: float = 0

    def hourly(self, name: str, disk_gib: float) -> HourlyPrice | None:
        if name not in self.on_demand or self.disk_per_gib is None:
            return None
        extras = disk_gib * self.disk_per_gib + self.burst.get(name, 0) + self.address
        highest = self.on_demand[name]
        current = min(highest, self.spot.get(name, highest))  # Spot never costs more than on-demand.
        return HourlyPrice(highest + extras, current + extras, extras)

    def why_unknown(self, what: str) -> str:
        return self.problem or f"the price list has no price in US dollars for {what}"


@dataclass(frozen=True)
class PriceList:
    """The types that an autoscaler chooses among unless it is told others, and their prices."""

    types: list[InstanceType]
    prices: Prices
    warnings: list[str]


@dataclass(frozen=True)
class Offer:
    """One kind of instance that a launch may start."""

    type: InstanceType
    image: Image
    disk_gib: int
    # As in HourlyPrice, or None if unknown.
    highest_price: float | None
    price: float | None
    # Those that offer the type.
    zones: frozenset[str]
    extras_price: float | None = None
    # For spot, where `price` is that of the dearest zone.
    price_by_zone: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Market:
    """The types that a request may launch. It makes an offer of each for any size of disk."""

    types: dict[str, InstanceType]
    # By architecture.
    images: dict[str, Image]
    prices: Prices
    # By type.
    zones: dict[str, frozenset[str]]

    @classmethod
    def on_paper(cls, types: Iterable[InstanceType], prices: Prices) -> "Market":
        """For estimates. It has no real image or zone, so nothing can be launched from it."""
        by_name = {kind.name: kind for kind in types}
        images = {arch: Image("", arch, "", SYSTEM_DISK_GIB, True, ()) for arch in CONDOR_ARCH}
        return cls(by_name, images, prices, dict.fromkeys(by_name, frozenset()))

    def system_disk_gib(self, name: str) -> int:
        return max(self.images[self.types[name].arch].root_gib, SYSTEM_DISK_GIB)

    def offer(self, name: str, disk_gib: int | None) -> Offer:
        kind = self.types[name]
        image = self.images[kind.arch]
        default_gib = self.system_disk_gib(name) + DISK_GIB_PER_CPU * kind.cpus
        disk_gib = min(MAX_DISK_GIB, disk_gib or default_gib)
        if disk_gib < image.root_gib:
            raise AnnexError(f"the image needs a disk of {image.root_gib} GiB: raise --disk")
        hourly = self.prices.hourly(name, disk_gib)
        if hourly is None:
            return Offer(kind, image, disk_gib, None, None, self.zones[name])
        spot = self.prices.spot_by_zone.get(name, {})
        by_zone = {zone: min(hourly.highest, price + hourly.extras) for zone, price in sorted(spot.items())}
        return Offer(kind, image, disk_gib, hourly.highest, hourly.current, self.zones[name], hourly.extras, by_zone)


class PriceStep(NamedTuple):
    """A spot price, which holds until the next step."""

    since: float
    price: float


# By type and zone, oldest first.
SpotHistory = dict[tuple[str, str], list[PriceStep]]
