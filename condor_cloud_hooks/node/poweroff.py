"""The power-off hook: the one place that ends an instance. Needs root."""

import contextlib
import os
import sys
import threading
import time

from ..annex import AnnexError
from ..console import Event
from . import paths, registration, system
from .log import announce, log
from .registration import Registration

CONDOR_EXIT_WAIT_S = 1.5
RELEASE_WAIT_S = 6
FORCE_AFTER_S = 20
UNIT = "condor-cloud-poweroff.service"


def request(reason: str) -> None:
    """Have systemd end the instance, for a caller that dies with HTCondor."""
    announce(Event.ENDING, reason)
    system.run("systemctl", "start", "--no-block", UNIT)


def end_instance(node: Registration, reason: str) -> None:
    if reason:
        announce(Event.ENDING, reason)
    _stop_condor()
    releasing = threading.Thread(target=_release, args=(node,), daemon=True)
    releasing.start()
    releasing.join(RELEASE_WAIT_S)
    # No other service may hold the shutdown up for long. This unit has no dependencies, so it outlives them.
    force = ("sh", "-c", f"sleep {FORCE_AFTER_S}; systemctl poweroff --force --force")
    _try("systemd-run", "--no-block", "--property=DefaultDependencies=no", *force)
    # Unlike `systemctl poweroff`, this does not ask logind, where inhibitors could refuse it.
    if not _try("systemctl", "start", "--no-block", "--job-mode=replace-irreversibly", "poweroff.target"):
        system.run("systemctl", "poweroff", "--force", "--force")


def _stop_condor() -> None:
    """A fast shutdown tells access points and the collector. A frozen HTCondor would hang systemd for minutes."""
    _try("systemctl", "stop", "--no-block", "condor")
    give_up_at = time.monotonic() + CONDOR_EXIT_WAIT_S
    while system.daemons("condor_master", "condor_startd") and time.monotonic() < give_up_at:
        time.sleep(0.05)
    with contextlib.suppress(system.SystemToolError):  # It fails once the unit is empty.
        system.run("systemctl", "kill", "--signal=KILL", "condor")


def _release(node: Registration) -> None:
    try:
        if node.instance:
            node.platform().release(node.instance, node.in_group)
    except AnnexError as error:
        announce(Event.NOTE, str(error))


def _try(*command: str) -> bool:
    try:
        system.run(*command, timeout_s=5)
    except system.SystemToolError as error:
        log(str(error))
        return False
    return True


def _requested_reason() -> str:
    """The condor user wrote this, so it is only ever logged, and a link or a pipe is not followed."""
    try:
        with open(os.open(paths.POWER_OFF_REQUEST, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return (file.read(600) or b"").decode(errors="replace")
    except OSError:
        return ""


def main() -> None:
    node = registration.load()
    if node is None or not node.named:
        return
    if sys.argv[1:] == ["requested"]:
        end_instance(node, _requested_reason())
    # The master has exited. systemd has a job for it on a restart, an upgrade or a reboot, and none on condor_off.
    elif not system.run("systemctl", "show", "condor", "--property=Job", "--value"):
        request("HTCondor was turned off")


if __name__ == "__main__":
    main()
