"""List prices in US dollars. A price that is unknown is missing, never zero."""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..market import InstanceType, Prices, PriceStep, SpotHistory
from . import partitions
from .account import Account
from .description import HOURS_PER_MONTH
from .errors import AWS_ERRORS, explain

PUBLIC_ADDRESS_PER_HOUR = 0.005
# What a burstable type pays for each CPU that runs above its baseline. Arm types pay a little less.
BURST_PER_CPU_HOUR = 0.05
# Asking type by type is quicker than reading the whole price list, up to here.
_FEW_TYPES = 20
_SHARED_LINUX = {"operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA", "capacitystatus": "Used"}


def load(account: Account, types: Sequence[InstanceType], with_spot: bool) -> Prices:
    """A price list that cannot be read gives no prices, and says why."""
    if list_region(account) is None:
        return Prices({}, {}, None, problem=f"AWS serves no price list to accounts of {account.region}")
    names = [kind.name for kind in types] if len(types) <= _FEW_TYPES else []
    burst = {kind.name: kind.cpus * BURST_PER_CPU_HOUR for kind in types if kind.burstable}
    try:
        with ThreadPoolExecutor() as threads:
            listed, per_gib = threads.submit(on_demand, account, names), threads.submit(disk, account)
            by_zone: dict[str, dict[str, float]] = {}
            for (name, zone), steps in (spot_history(account, names, time.time()) if with_spot else {}).items():
                by_zone.setdefault(name, {})[zone] = steps[-1].price
            dearest = {name: max(zones.values()) for name, zones in by_zone.items()}
            return Prices(listed.result(), dearest, per_gib.result(), burst, spot_by_zone=by_zone)
    except AWS_ERRORS as error:
        return Prices({}, {}, None, problem=explain(error))


def list_region(account: Account) -> str | None:
    """The region that serves the price list for the whole partition, if one does."""
    return partitions.named(account.client("ec2").meta.partition).pricing_region


def on_demand(account: Account, types: Sequence[str] = ()) -> dict[str, float]:
    """Read the hourly prices of the types named, or of all."""
    wanted = [{"instanceType": name} for name in types] or [{}]
    return {
        product["instanceType"]: price
        for one in wanted
        for product, price in _products(account, _SHARED_LINUX | one)
        if product.get("marketoption", "OnDemand") == "OnDemand"
    }


def spot_history(account: Account, types: Collection[str], since: float) -> SpotHistory:
    """Read the prices of the types named, or of all. EC2 keeps 90 days, and adds the last change before `since`."""
    history = account.each(
        "ec2",
        "describe_spot_price_history",
        "SpotPriceHistory",
        StartTime=since,
        ProductDescriptions=["Linux/UNIX"],
        **({"InstanceTypes": list(types)} if types else {}),
    )
    steps: SpotHistory = {}
    for entry in sorted(history, key=lambda entry: entry["Timestamp"]):
        step = PriceStep(entry["Timestamp"].timestamp(), float(entry["SpotPrice"]))
        steps.setdefault((entry["InstanceType"], entry["AvailabilityZone"]), []).append(step)
    return steps


def disk(account: Account) -> float | None:
    """Read the hourly price of a GiB of gp3."""
    monthly = [price for _, price in _products(account, {"productFamily": "Storage", "volumeApiName": "gp3"})]
    return max(monthly) / HOURS_PER_MONTH if monthly else None


def _products(account: Account, wanted: dict[str, str]) -> Iterator[tuple[dict[str, Any], float]]:
    terms = wanted | {"regionCode": account.region}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    pages = account.client("pricing", list_region(account) or "").get_paginator("get_products")
    for text in pages.paginate(ServiceCode="AmazonEC2", Filters=filters).search("PriceList[]"):
        product = json.loads(text)
        for term in product["terms"].get("OnDemand", {}).values():
            for dimension in term["priceDimensions"].values():
                if (price := float(dimension["pricePerUnit"].get("USD", 0))) > 0:
                    yield product["product"]["attributes"], price
