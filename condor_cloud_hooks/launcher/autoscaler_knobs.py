"""The knobs that have condor_master run autoscalers, and what its supervisor made of them."""

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .. import atomic
from ..annex import NAME_PATTERN, Knob

# Any user can read why options were refused, as they can the options.
_REFUSED = Path("/run/condor-cloud-autoscalers.json")
# The drop-in's own.
_DAEMON = re.compile(rf"{Knob.AUTOSCALE}RS_\w+")


class AutoscalerKnobs(NamedTuple):
    # By annex. Empty where the knob is missing.
    options: dict[str, str]
    # By annex, or by a knob that belongs to none.
    problems: dict[str, str]


class Refused(NamedTuple):
    options: str
    problem: str
    # Whether the last good options are in force instead.
    has_fallback: bool


def knob_of(annex: str) -> str:
    """A knob's name cannot hold '-' or '.'."""
    return f"{Knob.AUTOSCALE}_{re.sub('[-.]', '_', annex)}"


def read(config: Mapping[str, str]) -> AutoscalerKnobs:
    names = config.get(Knob.AUTOSCALE, "").replace(",", " ").split()
    options = {name: config.get(knob_of(name).upper(), "") for name in names}
    used = {Knob.AUTOSCALE, *(knob_of(name).upper() for name in names)}
    stray = [knob for knob in config if "AUTOSCAL" in knob and knob not in used and not _DAEMON.fullmatch(knob)]
    problems = {}
    for name in names:
        if not re.fullmatch(NAME_PATTERN, name):
            problems[name] = f"{name!a} in {Knob.AUTOSCALE} is no annex name: put options in {Knob.AUTOSCALE}_NAME"
        elif not options[name]:
            close = difflib.get_close_matches(knob_of(name).upper(), stray, 1)
            mend = f"correct the name of {close[0]}" if close else "set it, with the annex's limits and budget"
            problems[name] = f"{knob_of(name)} is not set: {mend}"
            stray = [knob for knob in stray if knob not in close]
    for knob in stray:
        if knob.startswith("CLOUD"):
            problems[knob] = (
                f"no annex in {Knob.AUTOSCALE} uses this knob: correct its name, list its annex, or remove it"
            )
    return AutoscalerKnobs(options, problems)


def refused() -> dict[str, Refused]:
    try:
        return {name: Refused(*fields) for name, fields in json.loads(_REFUSED.read_text()).items()}
    except FileNotFoundError:
        return {}


def set_refused(by_annex: Mapping[str, Refused]) -> None:
    if by_annex != refused():
        atomic.write(_REFUSED, json.dumps(by_annex))
