"""Each site autoscaler's ad in the collector, from which users without cloud keys learn of it."""

import base64
import json
import time
from typing import Any

from .. import condor
from . import slots
from .classads import number, text

PERIOD_S = 30
# The ad outlives its autoscaler, so that a dead one shows as dead.
_DEAD_AFTER_S, _LIFETIME_S = 5 * 60, 86400
# `off` must not wait long for a collector that is down.
_BRIEF_WAIT_S = 3
_TYPE = "CloudAnnexAutoscaler"
_KIND = f"subsystem {_TYPE}"


def exists(annex: str, user: str, region: str) -> bool:
    name = condor.literal(f"{annex}@{user}@{region}")
    return bool(slots.query(_KIND, f"Name =?= {name}", ["Name"], _BRIEF_WAIT_S))


def publish(annex: str, user: str, region: str, summary: dict[str, Any]) -> None:
    attributes: dict[str, str | float] = {
        "MyType": _TYPE,
        "Name": f"{annex}@{user}@{region}",
        "AnnexName": annex,
        "State": str(summary["state"]),
        "ClassAdLifetime": _LIFETIME_S,
        "Summary": base64.b64encode(json.dumps(summary).encode()).decode(),
    }
    ad = "".join(f"{name} = {condor.literal(value)}\n" for name, value in attributes.items())
    condor.run("condor_advertise", "-tcp", "UPDATE_AD_GENERIC", stdin=ad, timeout_s=slots.QUERY_TIMEOUT_S)


def read() -> dict[str, dict[str, Any]]:
    """The summaries, by annex."""
    ads = slots.query(_KIND, "true", ["AnnexName", "Summary", "LastHeardFrom"])
    found = {}
    for ad in sorted(ads, key=lambda ad: number(ad, "LastHeardFrom", 0.0)):
        summary = json.loads(base64.b64decode(text(ad, "Summary")))
        is_silent = time.time() > number(ad, "LastHeardFrom", 0.0) + _DEAD_AFTER_S
        found[text(ad, "AnnexName")] = summary | ({"state": "dead"} if is_silent else {})
    return found
