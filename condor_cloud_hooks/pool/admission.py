"""Why the collector refuses a node's token, from the config that the running collector has."""

import contextlib

from .. import condor

# HTCondor takes each of these for IDTOKENS.
_TOKEN_METHODS = {"IDTOKENS", "IDTOKEN", "TOKENS", "TOKEN"}
_QUERY_TIMEOUT_S = 10


def missing_method(level: str) -> str:
    """Say what to change if the collector takes no tokens at this level of access. Empty if it takes them."""
    fallbacks = ["DAEMON", "DEFAULT"] if level.startswith("ADVERTISE") else ["DEFAULT"]
    for each in (level, *fallbacks):
        for knob in (f"SEC_{each}_AUTHENTICATION_METHODS_COLLECTOR", f"SEC_{each}_AUTHENTICATION_METHODS"):
            if methods := collectors_value(knob):
                if _TOKEN_METHODS & set(methods.upper().replace(",", " ").split()):
                    return ""
                return (
                    f"nodes authenticate by token, and the collector has {knob} = {methods}: "
                    "add IDTOKENS to that list on the central manager, and run `condor_reconfig` there"
                )
    return ""


def collectors_value(knob: str) -> str:
    """Ask the running collector for a knob. Empty if it is not set, or the collector does not say."""
    with contextlib.suppress(condor.CondorError):
        value = condor.run("condor_config_val", "-collector", knob, timeout_s=_QUERY_TIMEOUT_S).strip()
        return "" if value.startswith("Not defined") else value
    return ""
