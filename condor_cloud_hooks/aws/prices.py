"""List prices in US dollars. A price that is unknown is missing, never zero."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from . import partitions
from .account import Account

PUBLIC_ADDRESS_PER_HOUR = 0.005
# What a burstable type pays for each CPU that runs above its baseline. Arm types pay a little less.
BURST_PER_CPU_HOUR = 0.05
_HOURS_PER_MONTH = 720  # EBS bills by the second against a 30-day month.
_SHARED_LINUX = {"operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA", "capacitystatus": "Used"}


def list_region(account: Account) -> str | None:
    """The region that serves the price list for the whole partition, if one does."""
    return partitions.named(account.client("ec2").meta.partition).pricing_region


def on_demand(account: Account, types: Sequence[str] = ()) -> dict[str, float]:
    """Per hour, of the types named or of all."""
    wanted = [{"instanceType": name} for name in types] or [{}]
    return {
        product["instanceType"]: price
        for one in wanted
        for product, price in _products(account, _SHARED_LINUX | one)
        if product.get("marketoption", "OnDemand") == "OnDemand"
    }


def spot(account: Account, types: Sequence[str] = ()) -> dict[tuple[str, str], float]:
    """Per hour, now, by type and zone."""
    history = account.each(
        "ec2",
        "describe_spot_price_history",
        "SpotPriceHistory",
        StartTime=time.time(),
        ProductDescriptions=["Linux/UNIX"],
        **({"InstanceTypes": list(types)} if types else {}),
    )
    history.sort(key=lambda entry: entry["Timestamp"])
    return {(entry["InstanceType"], entry["AvailabilityZone"]): float(entry["SpotPrice"]) for entry in history}


def disk(account: Account) -> float | None:
    """Per GiB and hour, of gp3."""
    monthly = [price for _, price in _products(account, {"productFamily": "Storage", "volumeApiName": "gp3"})]
    return max(monthly) / _HOURS_PER_MONTH if monthly else None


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
