"""What the collector knows of annex nodes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .. import condor
from ..annex import State
from .classads import number

# Joins a slot to its instance. Other machines in a cloud may have this attribute too.
INSTANCE_ID = "CloudInstanceID"
OF_A_NODE = f"(IsAnnex =?= true && isString({INSTANCE_ID}))"
_ATTRIBUTES = "AnnexName AnnexState AnnexReason AnnexIdleSince AnnexLeaseExpires NumDynamicSlots Activity"
QUERY_TIMEOUT_S = 20


@dataclass(frozen=True)
class PoolNode:
    annex: str
    state: str
    reason: str
    jobs: int
    idle_since: float | None
    lease_end: float | None

    @property
    def is_open(self) -> bool:
        return self.state == State.OPEN


def query(
    kind: str, constraint: str, attributes: Iterable[str] = (), timeout_s: float = QUERY_TIMEOUT_S
) -> list[dict[str, Any]]:
    """Ask the collector for ads, as JSON."""
    projection = ("-attributes", ",".join(attributes)) if attributes else ()
    asked = ("condor_status", *f"-{kind}".split(), "-json", "-constraint", constraint, *projection)
    return condor.parse_json(condor.run(*asked, timeout_s=timeout_s))


def ads(constraint: str) -> list[Any]:
    """Ask the collector for whole slot ads, to match jobs against."""
    import classad2  # Late: most commands need no ClassAds.

    asked = ("condor_status", "-slot", "-long", "-constraint", constraint)
    return list(classad2.parseAds(condor.run(*asked, timeout_s=QUERY_TIMEOUT_S)))


def nodes(name: str | None = None) -> dict[str, PoolNode]:
    """Read the nodes of one annex, or of all, by instance id."""
    constraint = f"{OF_A_NODE} && DynamicSlot =!= true"
    if name:
        constraint += f" && AnnexName =?= {condor.literal(name)}"
    found: dict[str, PoolNode] = {}
    for ad in query("slot", constraint, [INSTANCE_ID, *_ATTRIBUTES.split()]):
        before = found.get(ad[INSTANCE_ID])
        jobs = number(ad, "NumDynamicSlots", None) or ad.get("Activity") in (
            "Busy",
            "Retiring",
            "Suspended",
            "Vacating",
        )
        found[ad[INSTANCE_ID]] = PoolNode(
            annex=str(ad.get("AnnexName") or ""),
            state=str(ad.get("AnnexState") or ""),
            reason=str(ad.get("AnnexReason") or ""),
            jobs=int(jobs) + (before.jobs if before else 0),
            idle_since=number(ad, "AnnexIdleSince", None),
            lease_end=number(ad, "AnnexLeaseExpires", None),
        )
    return found
