"""What a budget has left, period by period. Pure."""

from dataclasses import dataclass

from ..annex import NEVER
from .budget import Span

# Sums of floats differ by less.
ROUNDING = 1e-9


@dataclass
class Funds:
    # In dollars, the current period first. Empty for no budget.
    left: dict[Span, float]

    def copy(self) -> "Funds":
        return Funds(dict(self.left))

    def covers(self, hourly: float, start: float, end: float) -> bool:
        return all(_cost(hourly, span, start, end) <= max(0, left) + ROUNDING for span, left in self.left.items())

    def take(self, hourly: float, start: float, end: float) -> None:
        for span in self.left:
            self.left[span] -= _cost(hourly, span, start, end)

    def take_if_covered(self, hourly: float, start: float, end: float) -> bool:
        if covered := self.covers(hourly, start, end):
            self.take(hourly, start, end)
        return covered

    def last_until(self, hourly: float, start: float) -> float:
        for span, left in self.left.items():
            if _cost(hourly, span, start, NEVER) > max(0, left):
                return max(start, span.start) + max(0, left) / hourly * 3600
        return NEVER


def _cost(hourly: float, span: Span, start: float, end: float) -> float:
    seconds = span.overlap_s(start, end)
    return hourly * seconds / 3600 if hourly and seconds else 0
