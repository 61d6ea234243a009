"""Reading a CSV file as people really save them."""

import csv
import difflib
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..annex import AnnexError
from ..bundle import decode

_Record = TypeVar("_Record")
# A column whose name is this like a missing optional one would be passed over in silence.
_MISSPELT = 0.85


def text_of(file: Path, most_bytes: int, advice: str) -> str:
    with open(file, "rb") as opened:
        content = opened.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise AnnexError(f"{file} is over {most_bytes // 2**20} MiB, {advice}")
    return decode(content, str(file))


def read(
    text: str,
    file: Path,
    columns: Sequence[str],
    parse: Callable[[dict[str, str], str], _Record],
    optional: Sequence[str] = (),
) -> list[_Record]:
    """`parse` gets each row and the file's separator, and raises ValueError for a bad one."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))  # One job may have all the others as its parents.
    blank = dict.fromkeys((*columns, *optional), "")
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
        header: list[str] = []
        try:
            for cells in reader:  # A spreadsheet may have put a title above it.
                if set(columns) <= set(names := [re.sub(r"[ -]+", "_", cell.strip().lower()) for cell in cells]):
                    header = names
                    break
            if twice := [name for name in blank if header.count(name) > 1]:
                raise ValueError(f"the column {twice[0]} is there twice: remove one")
            for name in set(optional).difference(header):
                if close := difflib.get_close_matches(name, set(header).difference(blank), 1, _MISSPELT):
                    raise ValueError(f"the column {close[0]!a} is unknown: name it {name}, or something else")
            found = [parse(blank | _row(header, cells), separator) for cells in reader if "".join(cells).strip()]
        except (csv.Error, ValueError) as error:
            if header:
                raise AnnexError(f"{file}, row {reader.line_num}: {error}") from None
            continue
        if header:
            return found
    raise AnnexError(f"{file} has no header row with the columns {','.join(columns)}")


def whole(row: dict[str, str], column: str, least: int) -> int:
    # 8.192 and 8,000 could each be a fraction or thousands, so three decimals are never read.
    match = re.fullmatch(r"(\d{1,9})([.,]0{1,2})?", re.sub(r"(?<=\d)\s(?=\d{3})", "", row[column]), re.ASCII)
    if not match or int(match[1]) < least:
        raise ValueError(f"{column} is {row[column][:40]!a}: write a whole number from {least}, without separators")
    return int(match[1])


def decimal(cell: str, what: str, separator: str) -> float | None:
    """None unless it is a number from 0, with a decimal point or comma."""
    if separator == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise ValueError(f"{what} {cell} is ambiguous: write it with a decimal point")
    is_number = re.fullmatch(r"(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", cell, re.ASCII)
    return float(cell.replace(",", ".")) if is_number else None


def _row(header: list[str], cells: list[str]) -> dict[str, str]:
    if "".join(cells[len(header) :]).strip():
        raise ValueError("it has more cells than the header: write numbers with a decimal point, and no other comma")
    return {name: cell.strip() for name, cell in zip(header, cells, strict=False)}
