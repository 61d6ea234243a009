"""Puts types, images and prices together."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ...annex import CONDOR_ARCH, AnnexError
from ..market import Image, InstanceType, Market, PriceList
from ..request import Request
from . import availability, catalog, prices
from .account import Account
from .availability import Availability

MAX_USUAL_CPUS = 64
# The general, compute and memory families, at full speed.
_USUAL_TYPES = re.compile(r"[cmr][5-9][a-z]*\.\d*x?large|[cmr][6-9]g[a-z]*\.medium")
# The g families with whole GPUs.
_USUAL_GPU_TYPES = re.compile(r"g[4-9](dn|e|g)?\.\d*xlarge")


def market(
    account: Account, types: Sequence[InstanceType], request: Request, available: Availability, address_price: float
) -> Market:
    """Find the images and prices for those of the types that can be launched."""
    types = available.require_any(types, request.spot)
    images = _images(account, types, request.image)
    by_name = {kind.name: kind for kind in types}
    listed = replace(prices.load(account, types, request.spot), address=address_price)
    return Market(by_name, images, listed, available.zones)


def for_autoscaler(account: Account, request: Request, available: Availability, address_price: float) -> Market:
    if request.types:
        types = catalog.instance_types(account, request.types)
    elif request.image:
        arch = catalog.image(account, request.image).arch
        types = _usual_types(account, available, request.spot, [arch], with_gpus=True)
    else:  # The default image has no GPU driver.
        types = _usual_types(account, available, request.spot, list(CONDOR_ARCH), with_gpus=False)
    return market(account, types, request, available, address_price)


def price_list(account: Account, spot: bool) -> PriceList:
    plan = availability.account_plan(account)
    available = Availability(account.region, availability.offerings(account), bool(plan.free))
    types = _usual_types(account, available, spot, list(CONDOR_ARCH), with_gpus=True)
    return PriceList(types, prices.load(account, types, spot), [plan.problem] if plan.problem else [])


def _usual_types(
    account: Account, available: Availability, spot: bool, archs: Sequence[str], with_gpus: bool
) -> list[InstanceType]:
    """The types that both `plan` and the autoscaler choose among, unless the user names others."""

    def is_usual(kind: InstanceType) -> bool:
        in_family = _USUAL_TYPES.fullmatch(kind.name) or (with_gpus and _USUAL_GPU_TYPES.fullmatch(kind.name))
        return bool(in_family) and kind.cpus <= MAX_USUAL_CPUS and kind.arch in archs

    usual = available.launchable(filter(is_usual, catalog.instance_types(account)), spot)
    # The free plan includes none of the usual families.
    return usual or [available.default_type(account, archs[0], spot)]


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
