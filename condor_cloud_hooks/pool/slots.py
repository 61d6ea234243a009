"""What the collector knows of annex nodes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .. import condor
from ..annex import State

_ATTRIBUTES = "EC2InstanceID AnnexName AnnexState AnnexReason AnnexIdleSince AnnexLeaseExpires NumDynamicSlots Activity"
QUERY_TIMEOUT_S = 20


@dataclass(frozen=True)
class Node:
    annex: str
    state: str
    reason: str
    jobs: int
    idle_since: float | None
    lease_end: float | None

    @property
    def is_open(self) -> bool:
        return self.state == State.OPEN


def query(kind: str, constraint: str, attributes: Iterable[str] = ()) -> list[dict[str, Any]]:
    """Ads from the collector. An expression comes as text: /Expr(...)/."""
    projection = ("-attributes", ",".join(attributes)) if attributes else ()
    asked = ("condor_status", f"-{kind}", "-json", "-constraint", constraint, *projection)
    return list(json.loads(condor.run(*asked, timeout_s=QUERY_TIMEOUT_S) or "[]", strict=False))


def ads(constraint: str) -> list[Any]:
    """Whole slot ads, to match jobs against."""
    import classad2  # Late: most commands need no ClassAds.

    asked = ("condor_status", "-slot", "-long", "-constraint", constraint)
    return list(classad2.parseAds(condor.run(*asked, timeout_s=QUERY_TIMEOUT_S)))


def nodes(name: str | None = None) -> dict[str, Node]:
    """By instance id."""
    constraint = "isString(EC2InstanceID) && DynamicSlot =!= true"
    if name:
        constraint += f" && AnnexName =?= {condor.literal(name)}"
    found: dict[str, Node] = {}
    for ad in query("slot", constraint, _ATTRIBUTES.split()):
        before = found.get(ad["EC2InstanceID"])
        jobs = _number(ad, "NumDynamicSlots") or ad.get("Activity") in ("Busy", "Retiring", "Suspended", "Vacating")
        found[ad["EC2InstanceID"]] = Node(
            annex=str(ad.get("AnnexName") or ""),
            state=str(ad.get("AnnexState") or ""),
            reason=str(ad.get("AnnexReason") or ""),
            jobs=int(jobs) + (before.jobs if before else 0),
            idle_since=_number(ad, "AnnexIdleSince"),
            lease_end=_number(ad, "AnnexLeaseExpires"),
        )
    return found


def _number(ad: dict[str, Any], name: str) -> float | None:
    """A node can advertise anything."""
    value = ad.get(name)
    return value if isinstance(value, int | float) else None
