"""Printing. A terminal gets rich's tables and progress bars, and a pipe gets plain text."""

import contextlib
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..annex import NEVER
from ..ledger.budget import Scope, Standing

# rich takes over a millisecond for each row, and a longer table has scrolled away before anyone reads it.
MAX_RICH_ROWS = 200


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def printable_rows(self) -> list[list[str]]:
        return [[printable(cell) for cell in row] for row in self.rows]

    def __str__(self) -> str:
        lines = [self.header, *self.printable_rows()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)][:-1]
        return "\n".join("  ".join([*map(str.ljust, line, widths), line[-1]]).rstrip() for line in lines)


class Caution(NamedTuple):
    """A part of a report that goes to standard error."""

    text: str

    def __str__(self) -> str:
        return f"Warning: {self.text}."


Part = str | Table | Caution


def say(message: str) -> None:
    print(message, flush=True)


def warn(message: str) -> None:
    sys.stdout.flush()
    print(Caution(message), file=sys.stderr)


def show(*parts: Part) -> None:
    for part in parts:
        if isinstance(part, Caution):
            warn(part.text)
        elif isinstance(part, Table) and sys.stdout.isatty() and len(part.rows) <= MAX_RICH_ROWS:
            from . import terminal  # Late, here and below: a pipe need not wait for rich to load.

            terminal.show_table(part)
        else:
            say(str(part))


def watch(report: Callable[[], list[Part]], period_s: float, in_place: bool) -> None:
    """Show a new report every period, until Ctrl-C. On a terminal it can take the place of the last one."""
    with contextlib.ExitStack() as stack:
        display: Callable[..., None] = show
        if in_place and sys.stdout.isatty():
            from . import terminal

            display = stack.enter_context(terminal.live_display())
        while True:
            display(*report())
            time.sleep(period_s)


def progress(what: str, total: int) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Keep a bar below the output of a terminal. The value is the function that advances it."""
    if not sys.stdout.isatty():
        return contextlib.nullcontext(lambda: None)
    from . import terminal

    return terminal.progress_bar(what, total)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.3f}" if 0 < amount < 1 else f"${amount:,.2f}"


def at_most(amount: float | None, is_bound: bool) -> str:
    return "<=" * (is_bound and amount is not None) + dollars(amount)


def standing_line(standing: Standing) -> str:
    budget = standing.budget
    whose = "" if budget.scope is Scope.ANNEX else f" for the {budget.scope} {printable(budget.holder)}"
    reserved = dollars(None if standing.reserved == NEVER else standing.reserved)
    figures = f"spent {at_most(standing.spent, standing.is_bound)}, reserved {reserved}"
    if budget.dollars == NEVER:
        return f"No budget: {figures}, no limit on what is left"
    return f"Budget of {budget}{whose}: {figures}, left {dollars(standing.left)}"


def printable(text: str) -> str:
    """Escape control characters: nodes, tags and users supply some of what is shown."""
    return text if text.isprintable() else ascii(text)
