"""The metadata probe: a startd cron that advertises the instance.

These facts cannot change within a boot, so it prints the master hook's reading of the metadata service,
and a later outage of the service cannot lose them.
"""

from .. import price_tags
from . import cron, registration
from .platforms.platform import Identity, Platform

# `condor_drain -start` and runtime config replace START, gate and all. The startd merges this ad into each slot that
# is then open without the gate. Newer ones never are, as the drop-in adds it to SLOT_REQUIREMENTS_CLAUSES.
_GATE_FOR_A_REPLACED_START = {
    "SlotMergeConstraint": cron.Expression(
        'evalInEachContext(!regexp("AnnexGate|^false", unparse(Requirements), "i")'
        ' && !regexp("TargetAnnexName.*AnnexReservation", unparse(Start)), {TARGET})[0]'
    ),
    "Requirements": cron.Expression('AnnexGate && START && (MY.WithinResourceLimits ?: MY.SlotType == "Static")'),
}


def attributes(platform: Platform, instance: Identity) -> cron.Attributes:
    return {
        "CloudProvider": platform.provider,
        "CloudPlatform": platform.name,
        "CloudInstanceID": instance.id,
        "CloudVMType": instance.type,
        "CloudImage": instance.image,
        "CloudRegion": instance.region,
        "CloudZone": instance.zone,
        "CloudInterruptible": instance.spot,
    }


def main() -> None:
    node = registration.load()
    if node and node.instance:
        price = price_tags.read(node.tags, node.instance.zone).current
        priced = {"AnnexHourlyPrice": cron.Expression(f"{price:.6f}")} if price else {}
        cron.publish({**attributes(node.platform(), node.instance), **priced})
    cron.publish(_GATE_FOR_A_REPLACED_START, ad_name="Gate")


if __name__ == "__main__":
    main()
