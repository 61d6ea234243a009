"""Jobs that are alike, as one ad and a count."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from . import classads

IDLE, RUNNING, HELD = 1, 2, 5
# The scheduler, grid and local universes.
NOT_IN_A_SLOT = (7, 9, 12)


@dataclass(frozen=True)
class JobGroup:
    ad: Any
    count: int
    # Submitted later than the time that the queue's reader asked about.
    young: bool = False

    def number(self, name: str, default: float = 0.0) -> float:
        return classads.number(self.ad, name, default)

    def concurrency_limits(self) -> Counter[str]:
        """How much of each concurrency limit one such job takes."""
        text = classads.text(self.ad, "ConcurrencyLimits")
        found = re.findall(r"(\w[\w.]*)(?::(\d+(?:\.\d*)?))?", text.lower())
        return Counter({name: float(amount or 1) or 1 for name, amount in found})


def accounting_group(ad: Any) -> str:
    """The job's group, in lower case. An AccountingGroup without an AcctGroup is GROUP.USER, or a name by itself."""
    whole = classads.text(ad, "AccountingGroup")
    return (classads.text(ad, "AcctGroup") or whole.rpartition(".")[0] or whole).lower()
