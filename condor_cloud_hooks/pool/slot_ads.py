"""Matching jobs against slots' ads, as they are or as they would be."""

import re
from typing import Any

import classad2
import htcondor2  # noqa: F401  It adds stringListMember() and the like to ClassAds. Without it they are errors.

from .classads import number, text

RESOURCES = ("Cpus", "Memory", "GPUs", "Disk")
_OF_ONE_DEVICE = re.compile(r"(?i)Id|.*(Uuid|PciBusId)")


def matches(job: Any, machine: Any) -> bool:
    return bool(job.symmetricMatch(machine))


def admits_owner(owners: str, job: Any) -> bool:
    """`owners` is an annex's list, with commas. An empty one admits anyone."""
    return not owners or bool({text(job, "Owner"), text(job, "User")} & set(owners.split(",")))


def as_if_open(slot: Any) -> None:
    """Edit a slot's ad so that it counts as capacity while it waits for a reserved job."""
    if slot.get("IsAnnex") is True:
        slot["AnnexReservation"] = True
    if "NegotiatorRequirements" in slot:
        slot["SavedRequirements"], slot["Requirements"] = (
            slot.lookup("Requirements"),
            slot.lookup("NegotiatorRequirements"),
        )


def as_if_empty(slot: Any) -> Any:
    empty = classad2.ClassAd(str(slot))
    empty.update({name: number(slot, f"TotalSlot{name}", 0.0) for name in RESOURCES})
    empty.update({"AnnexState": "Open", "AnnexReservation": True, "Requirements": classad2.ExprTree("Start")})
    empty["AvailableGPUs"] = [gpu_model(slot)] * int(number(slot, "TotalSlotGPUs", 0.0))
    return empty


def gpu_model(slot: Any) -> dict[str, Any]:
    """What the slot's first GPU can do."""
    devices = (slot[name] for name in slot if name.startswith("GPUs_") and isinstance(slot[name], classad2.ClassAd))
    device: Any = next(devices, {})
    return {name: device[name] for name in device if not _OF_ONE_DEVICE.fullmatch(name)}
