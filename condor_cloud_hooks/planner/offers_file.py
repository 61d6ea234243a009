"""The machines on offer, from a CSV file."""

import re
from pathlib import Path

from ..annex import AnnexError
from ..clouds.market import InstanceType
from . import csv_file
from .csv_file import whole

COLUMNS = ("instance_type", "cpus", "memory_mib", "gpus", "arch", "price")
MAX_FILE_BYTES = 8 * 2**20
_ARCH = {"x86_64": "x86_64", "amd64": "x86_64", "x86-64": "x86_64", "arm64": "arm64", "aarch64": "arm64"}


def read_prices(file: Path) -> list[tuple[InstanceType, float]]:
    """A type may be listed at several prices, as for several zones, but not with several sizes."""
    text = csv_file.text_of(file, MAX_FILE_BYTES, "far more than any cloud's offers: is it the right file?")
    offers, first = csv_file.read(text, file, COLUMNS, _offer), dict[str, InstanceType]()
    for kind, _ in offers:
        if first.setdefault(kind.name, kind) != kind:
            raise AnnexError(f"{file} lists {kind.name} with two different sizes: remove one")
    if not offers:
        raise AnnexError(f"{file} has a header and no offers")
    return offers


def _offer(row: dict[str, str], separator: str) -> tuple[InstanceType, float]:
    if not re.fullmatch(r"[\w.-]{1,64}", row["instance_type"]):
        raise ValueError(f"{row['instance_type'][:40]!a} is not an instance type")
    if row["arch"].lower() not in _ARCH:
        raise ValueError(f"the arch {row['arch'][:40]!a} is unknown: write x86_64 or arm64")
    price = csv_file.decimal(row["price"].removeprefix("$").strip(), "the price", separator)
    if price is None or not 0 < price < 1e6:
        raise ValueError(
            f"the price {row['price'][:40]!a} is missing, negative or not a number: give dollars an hour, above 0"
        )
    sizes = whole(row, "cpus", 1), whole(row, "memory_mib", 1), whole(row | {"gpus": row["gpus"] or "0"}, "gpus", 0)
    return InstanceType(row["instance_type"].lower(), *sizes, _ARCH[row["arch"].lower()]), price
