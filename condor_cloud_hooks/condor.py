"""The machine's own HTCondor: its tools, its config and its ClassAd syntax.

The tools always match the daemons, and the bindings from PyPI may be years newer. Those cannot authenticate an
ordinary user to a daemon without channel binding, and can read the config differently: see test_bindings.py.
"""

import json
import math
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .annex import AnnexError

TOOL_TIMEOUT_S = 60


class CondorError(AnnexError):
    """An HTCondor tool is missing, failed or did not answer."""


def run(*command: str, stdin: str = "", timeout_s: float = TOOL_TIMEOUT_S, env: Mapping[str, str] | None = None) -> str:
    """Run a tool, and return its standard output."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            env={**os.environ, **(env or {})},
        )
    except FileNotFoundError:
        raise CondorError(f"{command[0]} was not found: install HTCondor, or put its tools on PATH") from None
    except subprocess.TimeoutExpired:
        raise CondorError(f"{command[0]} did not answer within {timeout_s:g} s") from None
    if done.returncode:
        raise CondorError(f"{command[0]} failed: {' '.join((done.stderr or done.stdout).split())[:400]}")
    return done.stdout


def parse_json(output: str) -> list[dict[str, Any]]:
    """Read the ads that a tool prints with -json. An expression comes as text: /Expr(...)/."""
    try:
        return list(json.loads(output.strip() or "[]", strict=False))
    except ValueError as error:
        raise CondorError(f"the list of ads cannot be read: {error}") from None


def as_submitter(folder: Path) -> tuple[str, ...]:
    """A prefix for condor_submit, which refuses root. It hands the job's folder to the person behind sudo."""
    if os.geteuid():
        return ()
    if os.environ.get("SUDO_USER", "root") == "root":
        raise CondorError("HTCondor takes no jobs from root: run this as yourself, with sudo")
    shutil.chown(folder, os.environ["SUDO_USER"])
    return ("runuser", "--user", os.environ["SUDO_USER"], "--")


def read_config(subsystem: str = "TOOL", env: Mapping[str, str] | None = None) -> dict[str, str]:
    """Every knob that has a value, expanded, by upper-case name. The subsystem's own form beats the plain one."""
    dump = run("condor_config_val", "-subsystem", subsystem, "-dump", "-expand", env=env)
    found = re.findall(r"^([\w.]+) (?:= *(\S.*)|@=(\w+)\n((?s:.*?))\n@\3)$", dump, re.MULTILINE)
    config = {name.upper(): (line or lines).strip() for name, line, _, lines in found}
    own = f"{subsystem}."
    return config | {name.removeprefix(own): value for name, value in config.items() if name.startswith(own)}


def runs_on(instance_pattern: str) -> str:
    """An expression for a job's ad: whether its node's id matches. A node's private network is named after its id."""
    return f'regexp("PrivNet=({instance_pattern})[&>]", StartdIpAddr)'


def literal(value: str | float | None) -> str:
    """A ClassAd literal that is also inert as config text. Unsafe characters are replaced, not escaped,
    because config, old ClassAds and new ClassAds each escape differently."""
    if isinstance(value, str):
        return '"' + re.sub(r"[^ -~]|[$\\]", "?", value.replace('"', "'")) + '"'
    if isinstance(value, bool):
        return str(value).lower()
    return "undefined" if value is None or math.isinf(value) else str(int(value))
