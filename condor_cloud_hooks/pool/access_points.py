"""The pool's access points. This machine's own is found without the collector."""

from typing import NamedTuple

from ..condor import CondorError
from . import slots
from .site import Site


class AccessPoint(NamedTuple):
    machine: str
    # Both are empty for this machine's.
    address: str = ""
    version: str = ""


def own_machine(site: Site) -> str:
    """This machine's name if it has a schedd, and else nothing."""
    has_schedd = "SCHEDD" in site.config.get("DAEMON_LIST", "").upper().replace(",", " ").split()
    return site.config.get("FULL_HOSTNAME", "") if has_schedd else ""


def find(site: Site) -> tuple[list[AccessPoint], list[str]]:
    """List those that can be found, and the problems."""
    own = own_machine(site)
    points = [AccessPoint(own)] if own else []
    try:
        ads = slots.query("schedd", "true", ["Machine", "Name", "MyAddress", "CondorVersion"])
    except CondorError as error:
        return points, [f"other access points cannot be found, because {error}"]
    others = (ad for ad in ads if not (own and ad.get("Machine") == own))
    return [
        *points,
        *(AccessPoint(ad.get("Machine", ad["Name"]), ad["MyAddress"], ad.get("CondorVersion", "")) for ad in others),
    ], []
