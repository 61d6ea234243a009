"""How the command line's values are read."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

from .. import annex
from ..annex import ROLES, BadValue

MAX_AMOUNT = 1_000_000
_T = TypeVar("_T")


def _checked(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    def check(text: str) -> _T:
        try:
            return parse(text)
        except BadValue as error:
            raise ArgumentTypeError(str(error)) from None

    return check


def _matching(pattern: str, text: str, expected: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text, re.ASCII)):
        raise ArgumentTypeError(f"{text[:80]!a} is not {expected}")
    return match


name, duration = _checked(annex.parse_name), _checked(annex.parse_duration)
users, launcher = _checked(annex.parse_users), _checked(annex.parse_launcher)


def role(text: str) -> str:
    return _matching("|".join(ROLES), text, f"a role: choose from {', '.join(ROLES)}")[0]


def amount(text: str) -> int:
    return int(_matching(r"[1-9]\d{0,5}", text, f"a whole number from 1 to {MAX_AMOUNT - 1:,}")[0])


def limit(text: str) -> int:
    return int(_matching(r"\d{1,9}", text, "a whole number")[0])


def dollars(text: str) -> float:
    return float(_matching(r"\$?(\d{1,9}\.?\d*|\.\d+)", text, "an amount of dollars, such as 250 or 1.50")[1])


def disk(text: str) -> int:
    return int(_matching(r"(?i)([1-9]\d{0,3}) ?(g|gb|gib)?", text, "a disk size: write whole GiB, such as 100")[1])


def words(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def types(text: str) -> list[str]:
    return [
        _matching(r"[a-z0-9-]+\.[a-z0-9-]+", word, "an instance type such as m6i.large")[0]
        for word in words(text) or [""]
    ]


def images(text: str) -> list[str]:
    expected = "an image: write its id, such as ami-0123456789abcdef0, or the SSM parameter that holds it"
    return [
        _matching(r"ami-[0-9a-f]{8,17}|(resolve:ssm:)?/[\w./-]+", word, expected)[0]
        for word in text.replace(",", " ").split() or [""]
    ]


def tag(text: str) -> tuple[str, str]:
    # The metadata service refuses to show other keys, and the launch then fails.
    expected = (
        "a tag: write KEY=VALUE, with a key of letters, digits and +-.,_:@ that does not start with "
        "aws: or htcondor:, and a value of 256 characters at most"
    )
    match = _matching(r"(?!(?i:aws:|htcondor:)|\.\.?=|_index=)([\w+.,:@-]{1,128})=(.{0,256})", text, expected)
    return match[1], match[2]


def job_id(text: str) -> tuple[int, int]:
    parts = _matching(r"(\d{1,10})\.(\d{1,10})", text, "a job's id: write it as 12.0")
    return int(parts[1]), int(parts[2])
