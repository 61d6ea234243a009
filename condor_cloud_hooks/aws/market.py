"""What can be launched, from which image, at what price."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ..annex import DISK_GIB_PER_CPU, MAX_DISK_GIB, SYSTEM_DISK_GIB, AnnexError
from . import catalog, prices
from .account import Account
from .availability import Availability
from .catalog import Image, InstanceType
from .errors import AWS_ERRORS, explain
from .fleet import Shape

# Asking type by type is quicker than reading the whole price list, up to here.
_FEW_TYPES = 20


@dataclass(frozen=True)
class Prices:
    on_demand: dict[str, float]
    # In the dearest zone. Empty unless spot was asked for.
    spot: dict[str, float]
    disk_per_gib: float | None
    # What each burstable type adds when it runs flat out.
    burst: dict[str, float] = field(default_factory=dict)
    # Why the price list could not be read, if it could not.
    problem: str = ""

    @classmethod
    def load(cls, account: Account, types: Sequence[InstanceType], spot: bool) -> "Prices":
        if prices.list_region(account) is None:
            return cls({}, {}, None, problem=f"AWS serves no price list to accounts of {account.region}")
        names = [kind.name for kind in types] if len(types) <= _FEW_TYPES else []
        try:
            with ThreadPoolExecutor() as threads:
                on_demand, disk = threads.submit(prices.on_demand, account, names), threads.submit(prices.disk, account)
                by_zone = prices.spot(account, names) if spot else {}
                dearest = {name: price for (name, _), price in sorted(by_zone.items(), key=lambda item: item[1])}
                burst = {kind.name: kind.cpus * prices.BURST_PER_CPU_HOUR for kind in types if kind.burstable}
                return cls(on_demand.result(), dearest, disk.result(), burst)
        except AWS_ERRORS as error:
            return cls({}, {}, None, problem=explain(error))

    def hourly(self, name: str, disk_gib: float) -> tuple[float, float] | None:
        """The most that it can cost, and what it costs now. Spot never costs more than on-demand."""
        if name not in self.on_demand or self.disk_per_gib is None:
            return None
        highest, extras = self.on_demand[name], disk_gib * self.disk_per_gib + self.burst.get(name, 0)
        return highest + extras, min(highest, self.spot.get(name, highest)) + extras

    def why_unknown(self, what: str) -> str:
        return self.problem or f"AWS's price list has no price in US dollars for {what}"


@dataclass(frozen=True)
class Market:
    types: dict[str, InstanceType]
    # By architecture.
    images: dict[str, Image]
    prices: Prices
    availability: Availability

    @classmethod
    def load(
        cls, account: Account, types: Sequence[InstanceType], image: str | None, spot: bool, availability: Availability
    ) -> "Market":
        """Of the types, only those that can be launched are kept."""
        types = availability.require_any(types, spot)
        images = _images(account, types, image)
        return cls({kind.name: kind for kind in types}, images, Prices.load(account, types, spot), availability)

    def system_disk_gib(self, name: str) -> int:
        return max(self.images[self.types[name].arch].root_gib, SYSTEM_DISK_GIB)

    def shape(self, name: str, disk_gib: int | None) -> Shape:
        kind = self.types[name]
        image = self.images[kind.arch]
        disk_gib = min(MAX_DISK_GIB, disk_gib or self.system_disk_gib(name) + DISK_GIB_PER_CPU * kind.cpus)
        if disk_gib < image.root_gib:
            raise AnnexError(f"the image needs a disk of {image.root_gib} GiB: raise --disk")
        highest_price, price = self.prices.hourly(name, disk_gib) or (None, None)
        return Shape(kind, image, disk_gib, highest_price, price, self.availability.zones[name])


def _images(account: Account, types: Sequence[InstanceType], reference: str | None) -> dict[str, Image]:
    if reference:
        image = catalog.image(account, reference)
        if other := next((kind for kind in types if kind.arch != image.arch), None):
            raise AnnexError(f"{other.name} is {other.arch} and the image is {image.arch}: change one of them")
        return {image.arch: image}
    if gpu := next((kind for kind in types if kind.gpus), None):
        raise AnnexError(
            f"{gpu.name} has GPUs, and the default image has no driver: "
            f"add the hooks to an image that has one, such as AWS's {catalog.GPU_IMAGE}, and give it with --image"
        )
    return {arch: catalog.default_image(account, arch) for arch in {kind.arch for kind in types}}
