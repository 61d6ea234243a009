"""How the command line's values are read."""

import re

from .. import annex, clouds
from ..annex import ROLES, BadValue
from ..arguments import argument_type, split_words

MAX_AMOUNT = 1_000_000


def _matching(pattern: str, text: str, expected: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text, re.ASCII)):
        raise BadValue.of(text, expected)
    return match


name, duration = argument_type(annex.parse_name), argument_type(annex.parse_duration)
users, launcher = argument_type(annex.parse_users), argument_type(annex.parse_launcher)


@argument_type
def role(text: str) -> str:
    return _matching("|".join(ROLES), text, f"a role: choose from {', '.join(ROLES)}")[0]


@argument_type
def amount(text: str) -> int:
    return int(_matching(r"[1-9]\d{0,5}", text, f"a whole number from 1 to {MAX_AMOUNT - 1:,}")[0])


@argument_type
def limit(text: str) -> int:
    return int(_matching(r"\d{1,9}", text, "a whole number")[0])


@argument_type
def dollars(text: str) -> float:
    return float(_matching(r"\$?(\d{1,9}\.?\d*|\.\d+)", text, "an amount of dollars, such as 250 or 1.50")[1])


@argument_type
def disk(text: str) -> int:
    return int(_matching(r"(?i)([1-9]\d{0,3}) ?(g|gb|gib)?", text, "a disk size: write whole GiB, such as 100")[1])


@argument_type
def types(text: str) -> list[str]:
    return [clouds.DEFAULT.parse_type(word) for word in split_words(text) or [""]]


tag = argument_type(clouds.DEFAULT.parse_tag)


@argument_type
def job_id(text: str) -> tuple[int, int]:
    parts = _matching(r"(\d{1,10})\.(\d{1,10})", text, "a job's id: write it as 12.0")
    return int(parts[1]), int(parts[2])
