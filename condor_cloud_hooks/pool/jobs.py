"""Jobs that are alike, as one ad and a count."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import classads

IDLE, RUNNING, HELD = 1, 2, 5
# Running, sending its output back, or suspended.
IN_A_SLOT_NOW = (RUNNING, 6, 7)
# The scheduler, grid and local universes.
NOT_IN_A_SLOT = (7, 9, 12)
PARALLEL = 11
WAIT_REASON = "AnnexWaitReason"


# What tells how long a job may run, and how long it may be left to wait.
PACING_ATTRIBUTES = ("Cmd", "JobBatchName", "DAGManJobId")


class Likeness(NamedTuple):
    """Jobs that agree in these are expected to run about as long."""

    owner: str = ""
    command: str = ""
    batch: str = ""

    @classmethod
    def of(cls, ad: Any) -> "Likeness":
        # DAGMan adds its own cluster to the batch's name, which would hide one run of a workflow from the next.
        batch = re.sub(r"\+\d+$", "", classads.text(ad, "JobBatchName"))
        return cls(classads.text(ad, "User") or classads.text(ad, "Owner"), classads.text(ad, "Cmd"), batch)


@dataclass(frozen=True)
class JobGroup:
    ad: Any
    count: int
    # Submitted later than the time that the queue's reader asked about.
    young: bool = False
    # The rest is known of a live queue only.
    schedd: str = ""
    # The same for jobs of one owner with the same needs, in any autoscaler's reading.
    kind: str = ""
    # The same for the same jobs, in readings that ask for the same attributes.
    signature: str = ""
    first_job: str = ""
    # Empty for jobs that a factory still holds back.
    clusters: range = range(0)
    # The values that its jobs have for AnnexWaitReason, with an empty one for none.
    wait_reasons: frozenset[str] = frozenset()
    # When its jobs became idle and how many did, oldest first. The time is 0 for those before the reader's window.
    arrivals: tuple[tuple[float, int], ...] = ()

    def number(self, name: str, default: float = 0.0) -> float:
        return classads.number(self.ad, name, default)


def workflow_of(ad: Any) -> str:
    """A name for the run of DAGMan that submitted the job. Empty if none did."""
    cluster = classads.number(ad, "DAGManJobId", 0.0)
    return f"{Likeness.of(ad).owner} {cluster:.0f}" if cluster else ""


def concurrency_limits(ad: Any) -> dict[str, float]:
    """How much of each concurrency limit the job takes."""
    found = re.findall(r"(\w[\w.]*)(?::(\d+(?:\.\d*)?))?", classads.text(ad, "ConcurrencyLimits").lower())
    return {name: float(amount or 1) or 1 for name, amount in found}


def accounting_group(ad: Any) -> str:
    """The job's group, in lower case. An AccountingGroup without an AcctGroup is GROUP.USER, or a name by itself."""
    whole = classads.text(ad, "AccountingGroup")
    return (classads.text(ad, "AcctGroup") or whole.rpartition(".")[0] or whole).lower()


def group_and_parents(group: str) -> list[str]:
    """An accounting group and those above it, from the top down."""
    parts = group.split(".") if group else []
    return [".".join(parts[:kept]) for kept in range(1, len(parts) + 1)]
