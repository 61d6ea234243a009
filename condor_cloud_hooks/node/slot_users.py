"""One unprivileged account for each slot, so that jobs cannot touch each other."""

import os
import pwd
import re
from collections.abc import Mapping

from . import system

PREFIX = "annex-"
# Above the ranges that distributions and systemd hand out, and below the subordinate ids.
UID_RANGE = "70000-99999"
# condor_ssh_to_job needs one. The accounts have no password and no home for a key, so it opens no other way in.
SHELL = "/bin/bash"


def slot_names(config: Mapping[str, str]) -> list[str]:
    """Every name that a slot of this machine can get."""
    cpus = max(os.cpu_count() or 1, _number(config.get("NUM_CPUS", "")))
    counts = {name.rpartition("_")[2]: _number(config[name]) for name in config if re.match(r"NUM_SLOTS_TYPE_", name)}
    top_level = max(cpus, _number(config.get("NUM_SLOTS", "")), sum(counts.values()))
    divisible = any(f"SLOT_TYPE_{kind}_PARTITIONABLE" in config for kind in counts)
    parents = range(1, (min(sum(counts.values()), 16) if divisible else 1) + 1)
    return [f"slot{slot}" for slot in range(1, top_level + 1)] + [
        f"slot{parent}_{child}" for parent in parents for child in range(1, cpus + 1)
    ]


def create(slots: list[str]) -> None:
    names = {PREFIX + slot for slot in slots}
    shells = {user.pw_name: user.pw_shell for user in pwd.getpwall() if user.pw_name in names}
    if missing := names - shells.keys():
        lines = [f"r - {UID_RANGE}", *(f'u {name} - "HTCondor annex slot" - {SHELL}' for name in sorted(missing))]
        system.run("systemd-sysusers", "-", stdin="\n".join(lines) + "\n")
    for name, shell in shells.items():
        if shell.endswith("/nologin"):  # An image made from a used node can bring such accounts along.
            system.run("usermod", "--shell", SHELL, name)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
