"""The machines on offer, from a CSV file."""

import csv
import io
import re
from pathlib import Path

from ..annex import AnnexError
from ..bundle import decode
from ..clouds.market import InstanceType
from .model import Candidate

COLUMNS = ("instance_type", "cpus", "memory_mib", "gpus", "arch", "price")
MAX_FILE_BYTES = 8 * 2**20
_ARCH = {"x86_64": "x86_64", "amd64": "x86_64", "x86-64": "x86_64", "arm64": "arm64", "aarch64": "arm64"}


def read_csv(file: Path) -> list[Candidate]:
    with open(file, "rb") as opened:
        content = opened.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise AnnexError(
            f"{file} is over {MAX_FILE_BYTES // 2**20} MiB, far more than any cloud's offers: is it the right file?"
        )
    text = decode(content, str(file))
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
        header: list[str] = []
        try:
            for cells in reader:  # A spreadsheet may have put a title above it.
                if set(COLUMNS) <= set(names := [re.sub(r"[ -]+", "_", cell.strip().lower()) for cell in cells]):
                    header = names
                    break
            if twice := [name for name in COLUMNS if header.count(name) > 1]:
                raise ValueError(f"the column {twice[0]} is there twice: remove one")
            found = [_row(header, cells, separator) for cells in reader if header and "".join(cells).strip()]
        except (csv.Error, ValueError) as error:
            if header:
                raise AnnexError(f"{file}, row {reader.line_num}: {error}") from None
            continue
        if header:
            return _distinct(found, file)
    raise AnnexError(f"{file} has no header row with the columns {','.join(COLUMNS)}")


def _row(header: list[str], cells: list[str], separator: str) -> Candidate:
    if "".join(cells[len(header) :]).strip():
        raise ValueError("it has more cells than the header: write numbers with a decimal point, and no other comma")
    row = dict.fromkeys(COLUMNS, "") | {name: cell.strip() for name, cell in zip(header, cells, strict=False)}
    if not re.fullmatch(r"[\w.-]{1,64}", row["instance_type"]):
        raise ValueError(f"{row['instance_type'][:40]!a} is not an instance type")
    if row["arch"].lower() not in _ARCH:
        raise ValueError(f"the arch {row['arch'][:40]!a} is unknown: write x86_64 or arm64")
    price = row["price"].removeprefix("$").strip()
    if separator == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", price):
        raise ValueError(f"the price {price} is ambiguous: write it with a decimal point")
    if (
        not re.fullmatch(r"(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", price)
        or not 0 < float(price.replace(",", ".")) < 1e6
    ):
        raise ValueError(
            f"the price {row['price'][:40]!a} is missing, negative or not a number: give dollars an hour, above 0"
        )
    sizes = _whole(row, "cpus", 1), _whole(row, "memory_mib", 1), _whole(row | {"gpus": row["gpus"] or "0"}, "gpus", 0)
    kind = InstanceType(row["instance_type"].lower(), *sizes, _ARCH[row["arch"].lower()])
    return Candidate.of(kind, price=float(price.replace(",", ".")))


def _whole(row: dict[str, str], column: str, least: int) -> int:
    # 8.192 and 8,000 could each be a fraction or thousands, so three decimals are never read.
    match = re.fullmatch(r"(\d{1,9})([.,]0{1,2})?", re.sub(r"(?<=\d)\s(?=\d{3})", "", row[column]), re.ASCII)
    if not match or int(match[1]) < least:
        raise ValueError(f"{column} is {row[column][:40]!a}: write a whole number from {least}, without separators")
    return int(match[1])


def _distinct(offers: list[Candidate], file: Path) -> list[Candidate]:
    """A type may be listed at several prices, as for several zones, but not with several sizes."""
    first: dict[str, Candidate] = {}
    for each in offers:
        if (known := first.setdefault(each.type, each)).size != each.size or known.arch != each.arch:
            raise AnnexError(f"{file} lists {each.type} with two different sizes: remove one")
    if not offers:
        raise AnnexError(f"{file} has a header and no offers")
    return offers
