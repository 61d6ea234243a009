"""How the command line's values are read."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime

from .. import annex, clouds
from ..annex import ROLES, BadValue
from ..arguments import argument_type, split_words
from ..ledger import budget
from ..ledger.budget import Budget, Period, Scope, Span

MAX_AMOUNT = 1_000_000
DEFAULT_HOURLY_COST = 5
LONGEST_WAIT_S = 30 * 86400


def _matching(pattern: str, text: str, expected: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text, re.ASCII)):
        raise BadValue.of(text, expected)
    return match


name, duration = argument_type(annex.parse_name), argument_type(annex.parse_duration)
users, launcher = argument_type(annex.parse_users), argument_type(annex.parse_launcher)


@argument_type
def max_wait(text: str) -> float:
    if (seconds := annex.parse_duration(text)) > LONGEST_WAIT_S:
        raise BadValue.of(text, "a wait of up to 30 days: write it like 10m, or 0 to buy for every job at once")
    return seconds


@argument_type
def role(text: str) -> str:
    return _matching("|".join(ROLES), text, f"a role: choose from {', '.join(ROLES)}")[0]


@argument_type
def amount(text: str) -> int:
    return int(_matching(r"[1-9]\d{0,5}", text, f"a whole number from 1 to {MAX_AMOUNT - 1:,}")[0])


@argument_type
def limit(text: str) -> int:
    return int(_matching(r"\d{1,9}", text, "a whole number")[0])


dollars = argument_type(budget.parse_dollars)


def budget_of(scope: Scope) -> Callable[[str], Budget]:
    return argument_type(lambda text: budget.parse(text, scope))


@argument_type
def month(text: str) -> Span:
    now, word = time.time(), text.strip().lower()
    this = Period.MONTH.span_at(now)
    if word in ("this", "last"):
        return this if word == "this" else Period.MONTH.span_at(this.start - 1)
    parts = _matching(r"(20[0-9]{2})-(0?[1-9]|1[0-2])", word, "a month: write it like 2030-01, or this or last")
    return Period.MONTH.span_at(datetime(int(parts[1]), int(parts[2]), 1, tzinfo=UTC).timestamp())


@argument_type
def moment(text: str) -> Span:
    """A date is its whole day. A time, or a duration back from now, has no length."""
    if re.fullmatch(r"[0-9.]+ ?[dhms]", text.strip().lower()):
        at = max(0, time.time() - annex.parse_duration(text))
    else:
        try:
            at = annex.parse_time(text)
        except BadValue:
            raise BadValue.of(
                text, "a date or a time: write 2030-01-31, 2030-01-31T18:00Z, or 7d for 7 days ago"
            ) from None
    return Period.DAY.span_at(at) if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text.strip()) else Span(at, at)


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


@argument_type
def job_or_cluster(text: str) -> str:
    return _matching(r"\d{1,10}(\.\d{1,10})?", text.strip().removesuffix("."), "a job's id: write it as 12.0, or 12")[0]


@argument_type
def expression(text: str) -> str:
    import classad2  # Late: most commands need no ClassAds.

    try:
        # By itself, the parser would stop at what it cannot read, and keep what came before.
        return text and repr(classad2.ExprTree(f"({text})"))
    except (classad2.ClassAdException, ValueError):
        raise BadValue.of(text, """a ClassAd expression: write it like 'RequestGpus > 0 && Owner != "bob"'""") from None
