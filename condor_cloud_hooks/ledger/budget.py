"""Budgets, and the calendar that they follow. Pure, and quick to import."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from ..annex import NEVER, USER_PATTERN, BadValue

DAY_S = 86400
_DOLLARS = r"\$?(\d{1,9}\.?\d*|\.\d+)"
# In place of a holder's name: each owner, or each group, that has no budget of their own.
EACH = ""


class Span(NamedTuple):
    start: float
    end: float

    def overlap_s(self, start: float, end: float) -> float:
        return max(0.0, min(end, self.end) - max(start, self.start))


ALL_TIME = Span(0, NEVER)


class Period(StrEnum):
    """By the calendar, in UTC. A week starts on Monday."""

    EVER = ""
    DAY = "day"
    WEEK = "week"
    MONTH = "month"

    def span_at(self, moment: float) -> Span:
        if self is Period.EVER:
            return ALL_TIME
        start = datetime.fromtimestamp(moment // DAY_S * DAY_S, UTC)
        if self is Period.DAY:
            end = start + timedelta(days=1)
        elif self is Period.WEEK:
            start -= timedelta(days=start.weekday())
            end = start + timedelta(weeks=1)
        else:
            start = start.replace(day=1)
            end = (start + timedelta(days=31)).replace(day=1)
        return Span(start.timestamp(), end.timestamp())

    def spans_to_check(self, now: float) -> Iterator[Span]:
        """Every lease has begun by now, so no later period costs more than the longer of the next two."""
        for _ in range(1 if self is Period.EVER else 3):
            span = self.span_at(now)
            yield span
            now = span.end


class Scope(StrEnum):
    ANNEX = "annex"
    OWNER = "owner"
    GROUP = "group"


class Budget(NamedTuple):
    # NEVER for no limit.
    dollars: float
    period: Period = Period.EVER
    scope: Scope = Scope.ANNEX
    # An owner's or a group's name, or EACH.
    holder: str = EACH

    def __str__(self) -> str:
        amount = f"${self.dollars:,.{2 if self.dollars == round(self.dollars, 2) else 4}f}"
        return f"{amount} a {self.period}" if self.period else f"{amount} in all"


NO_BUDGET = Budget(NEVER)


class Standing(NamedTuple):
    """Where a budget stands in its current period."""

    budget: Budget
    spent: float
    # What leases, or an owner's running jobs, may still cost. Infinite while a price is unknown.
    reserved: float
    # Whether `spent` includes time in which no one saw whether a node ran.
    is_bound: bool = False

    @property
    def left(self) -> float:
        return NEVER if self.budget.dollars == NEVER else max(0, self.budget.dollars - self.spent - self.reserved)

    def as_json(self) -> dict[str, object]:
        dollars = {"budget": self.budget.dollars, "spent": self.spent, "reserved": self.reserved, "left": self.left}
        finite = {name: None if amount == NEVER else amount for name, amount in dollars.items()}
        return {**finite, "period": self.budget.period or None, "spent_is_upper_bound": self.is_bound}


def parse_dollars(text: str) -> float:
    if not (match := re.fullmatch(_DOLLARS, text, re.ASCII)):
        raise BadValue.of(text, "an amount of dollars, such as 250 or 1.50")
    return float(match[1])


def parse(text: str, scope: Scope) -> Budget:
    """Read [NAME=]DOLLARS[/PERIOD], or [NAME=]none. Only an owner's or a group's budget has a name."""
    pattern = rf"(?:({USER_PATTERN}) ?= ?)?(?i:none|{_DOLLARS}(?: ?/ ?(day|week|month))?)"
    match = re.fullmatch(pattern, text.strip(), re.ASCII)
    if not match or (match[1] and scope is Scope.ANNEX):
        named = "" if scope is Scope.ANNEX else f"; for one {scope}, put NAME= before it"
        raise BadValue.of(text, f"a budget: write dollars such as 2000, 2000/month, 500/week or 50/day, or none{named}")
    holder = match[1] or EACH
    dollars = float(match[2]) if match[2] else NEVER
    # HTCondor takes a group's name in any case.
    return Budget(dollars, Period((match[3] or "").lower()), scope, holder.lower() if scope is Scope.GROUP else holder)
