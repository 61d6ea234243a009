"""Why a node is not in its pool."""

import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

from .. import condor
from ..annex import Tag
from ..console import TOKEN_REFUSED
from .log import log

TIMEOUT_S = 4
COLLECTOR_PORT = 9618
UNREACHABLE = "no collector answers: "
NOT_LISTED = "the collector lists no slot of this node: see StartLog here, and CollectorLog on the central manager"


def problem(instance_id: str, with_master: bool = False) -> str:
    """The first obstacle and its mend; empty once the collector lists the node. Needs root, to see the token."""
    try:
        config = condor.read_config()
        if found := collector_problem(config) or token_problem(config):
            return found
    except condor.CondorError as error:
        return str(error)
    try:
        mine = f"CloudInstanceID =?= {condor.literal(instance_id)}"
        asked = ("-constraint", mine, "-af", "Name")
        kinds = ("-slot", "-master") if with_master else ("-slot",)
        if all(condor.run("condor_status", kind, *asked, timeout_s=TIMEOUT_S).strip() for kind in kinds):
            return ""
        condor.run("condor_ping", "-type", "collector", "ADVERTISE_STARTD", timeout_s=TIMEOUT_S)
    except condor.CondorError as error:
        log(str(error))
        if not re.search("AUTHENTICATE|DENIED|(?i:authoriz)", str(error)):
            return f"{UNREACHABLE}{error}"
        return (
            f"{TOKEN_REFUSED}, as when the pool's signing key was replaced: "
            "put the old key back or launch a new node, and run `condor_cloud doctor` on the central manager"
        )
    return NOT_LISTED


def collector_problem(config: dict[str, str]) -> str:
    collectors = config.get("COLLECTOR_HOST", "").replace(",", " ").split()
    found = f"no collector is set: set the tag {Tag.COLLECTOR} or the knob COLLECTOR_HOST"
    for collector in collectors:
        try:
            address = urlsplit(f"//{collector.strip('<>')}")
            port = address.port or int(config.get("COLLECTOR_PORT", COLLECTOR_PORT))
            socket.create_connection((address.hostname, port), TIMEOUT_S).close()
            return ""
        except (OSError, ValueError) as error:
            found = (
                f"{UNREACHABLE}{collector} is unreachable ({error}): "
                "check its address, that it runs, and that its firewall admits this machine"
            )
    return found


def token_problem(config: dict[str, str]) -> str:
    folder = Path(config["SEC_TOKEN_SYSTEM_DIRECTORY"])
    # A pool may authenticate by its signing key, a certificate or Kerberos instead.
    others = ("SEC_PASSWORD_FILE", "AUTH_SSL_CLIENT_CERTFILE", "KERBEROS_SERVER_KEYTAB")
    if any(folder.glob("*")) or any(Path(config[knob]).exists() for knob in others if knob in config):
        return ""
    return f"there is no token in {folder}: give the instance a bundle that holds one (the tag {Tag.BUNDLE})"
