"""The config that the master hook generates: only what the drop-in cannot know."""

import os
import re
from collections.abc import Mapping, Sequence

from ..condor import literal
from . import paths, slot_users
from .registration import Registration
from .settings import Settings

DORMANT = "CLOUD_ANNEX_IS_NODE = false\n"
# Other spellings of the policy knobs that the drop-in wraps. Each would win over the wrapped one.
_POLICY_VARIANT = re.compile(
    r"(?:STARTD\.)?(?:SLOT_TYPE_\d+_|SLOT\d+_)?"
    r"(START|PREEMPT|KILL|PERIODIC_CHECKPOINT|CONTINUE|WANT_SUSPEND|WANT_VACATE|WANT_HOLD|MAXJOBRETIREMENTTIME)(?:_VANILLA|_VM)?"
)


def render(
    node: Registration, chosen: Settings, site: Mapping[str, str], slots: Sequence[str], has_tokens: bool
) -> str:
    instance_id = literal(node.instance.id if node.instance else None)
    lines = [
        "CLOUD_ANNEX_IS_NODE = true",
        f"AnnexName = {literal(chosen.name)}",
        f"AnnexOwners = {literal(','.join(chosen.owners) or None)}",
        f"CloudInstanceID = {instance_id}",
        f"{node.platform().id_attribute} = {instance_id}",
        f"CLOUD_ANNEX_NODE_ID = {node.instance.id if node.instance else 'unregistered'}",
        f"CLOUD_ANNEX_VACATE_SECONDS = {literal(chosen.vacate_time_s)}",
        *(f"{slot.upper()}_USER = {slot_users.PREFIX}{slot}" for slot in slots),
    ]
    if chosen.collectors:
        lines.append(f"COLLECTOR_HOST = {', '.join(chosen.collectors)}")
    if has_tokens:
        lines.append(f"SEC_TOKEN_SYSTEM_DIRECTORY = {paths.TOKENS}")
    for knob in site:
        if (match := _POLICY_VARIANT.fullmatch(knob)) and knob.removeprefix("STARTD.") != match[1]:
            lines.append(f"{knob} = $(CLOUD_ANNEX_BEFORE_{match[1]}) ($({knob}:undefined))")
    # The environment beats every file, but not the startd's own form of a knob, which the drop-in then wraps.
    if "STARTD.START" not in site:
        lines += [f"STARTD.START = $ENV({name})" for name in _start_variables()]
    return "\n".join(lines) + "\n"


def _start_variables() -> list[str]:
    return [name for name in os.environ if name.upper() == "_CONDOR_START"]


def render_read_order(site: Mapping[str, str]) -> str:
    """A later file of the site may set LOCAL_CONFIG_DIR, and so skip the gate or be read after it.
    Each daemon's own form of that knob wins over any such file."""
    listed, last = site.get("LOCAL_CONFIG_DIR", ""), site["CLOUD_ANNEX_LAST_DIR"]
    already_read = listed == site["CLOUD_ANNEX_SITE_CONFIG_DIR"]
    if "CLOUD_ANNEX_LAST" in site and (already_read or listed.endswith(last)):
        return ""
    unread = "" if already_read else listed.replace(last, "")
    daemons = ("MASTER", "STARTD", "STARTER", "SHARED_PORT", "TOOL")
    return "".join(f"{daemon}.LOCAL_CONFIG_DIR = {unread}, {last}\n" for daemon in daemons)
