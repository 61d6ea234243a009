"""Tables, a live display and a progress bar, by rich. All text is passed as Text, so that none is read as markup."""

import contextlib
from collections.abc import Callable, Iterator

import rich.table
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from .output import Caution, Part, Table

_GAP = 2
_NARROWEST_LAST_COLUMN = 10


def show_table(table: Table) -> None:
    console = Console()
    console.print(_table(table, console.width))


@contextlib.contextmanager
def live_display() -> Iterator[Callable[..., None]]:
    with Live(auto_refresh=False) as live:

        def display(*parts: Part) -> None:
            live.update(_fit_to_screen(parts, live.console), refresh=True)

        yield display


@contextlib.contextmanager
def progress_bar(what: str, total: int) -> Iterator[Callable[[], None]]:
    columns = TextColumn(what), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)


def _fit_to_screen(parts: tuple[Part, ...], console: Console) -> Group:
    """Shorten the tables until the whole fits, so that what follows them stays in view."""
    most_rows = console.height
    while True:
        screen = Group(*(_render(part, console.width, most_rows) for part in parts))
        if not most_rows or len(console.render_lines(screen)) < console.height:
            return screen
        most_rows = most_rows * 3 // 4


def _render(part: Part, width: int, most_rows: int) -> RenderableType:
    if not isinstance(part, Table):
        return Text(str(part), style="yellow" if isinstance(part, Caution) else "")
    shown = _table(part._replace(rows=part.rows[:most_rows]), width)
    left_out = len(part.rows) - most_rows
    return Group(shown, Text(f"... and {left_out:,} more", style="dim")) if left_out > 0 else shown


def _table(table: Table, width: int) -> RenderableType:
    """Only the last column wraps. rich would cut the others short, ids and all, where they leave it no room."""
    rows = table.printable_rows()
    *widths, _ = (max(map(cell_len, column)) + _GAP for column in zip(table.header, *rows, strict=True))
    if sum(widths) + _NARROWEST_LAST_COLUMN > width:
        return Text(str(table))
    *fixed, last = table.header
    columns = [rich.table.Column(name, no_wrap=True) for name in fixed] + [rich.table.Column(last, overflow="fold")]
    drawn = rich.table.Table(*columns, box=None, pad_edge=False)
    for row in rows:
        drawn.add_row(*map(Text, row))
    return drawn
