"""install, uninstall and doctor: the commands about this machine."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator

from .. import install as installer
from ..annex import ROLES, Finding
from ..condor import CondorError
from .findings import report


def install(options: Namespace) -> None:
    for drop_in in installer.install(options.roles):
        print(f"Installed {drop_in}")
    print("It takes effect when HTCondor next starts, or at `condor_reconfig`.")


def uninstall(options: Namespace) -> None:
    roles = set(options.roles or ROLES)
    leftovers = _leftovers() if (roles - {"node"}) & set(installer.installed_roles()) else []
    removed = installer.uninstall(roles)
    for drop_in in removed:
        print(f"Removed {drop_in}")
    print(
        "It takes effect when HTCondor next starts, or at `condor_reconfig`." if removed else "Nothing was installed."
    )
    for sentence in leftovers:
        print(sentence)
    if leftovers:
        print(f"To end an annex sooner: {sys.executable} -m condor_cloud_hooks off NAME")


def _leftovers() -> list[str]:
    from ..launcher import leftovers  # Late: a node's install needs no cloud.
    from ..pool.site import Site

    try:
        return list(leftovers.describe(Site.load()))
    except CondorError:  # A broken config is a reason to uninstall, not an obstacle.
        return ["HTCondor's config is unreadable, so annex nodes may still run; each ends when idle, or by its lease."]


def doctor(options: Namespace) -> int:
    from ..doctor import examine

    return report(itertools.chain(examine(), _autoscalers()))


def _autoscalers() -> Iterator[Finding]:
    if "access-point" in installer.installed_roles():
        from ..pool.site import Site
        from . import autoscaler_findings

        yield from autoscaler_findings.examine(Site.load())
