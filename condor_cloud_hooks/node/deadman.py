"""The dead-man timer: a root service outside HTCondor that ends the node when the watchdog cannot.

It reads the lease from the metadata service itself, and trusts nothing that the condor user writes.
"""

import contextlib
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from ..annex import AnnexError, format_time
from . import discovery, firewall, membership, paths, platforms, poweroff, register, registration, settings, system
from .log import log
from .platforms.platform import MetadataError, Platform
from .registration import Registration
from .system import uptime_s

PERIOD_S = 5
FIREWALL_PERIOD_S = 30
HOOK_HEAD_START_S = 20
LEASE_GRACE_S = 15
CONDOR_GONE_S = 135
WATCHDOG_HUNG_S = 20
DAEMONS = ("condor_master", "condor_startd")
# The unit does not restart after this status.
EXIT_DORMANT = 3
BOOT_LINK = Path("/etc/systemd/system/multi-user.target.wants") / register.DEAD_MAN_UNIT


class DeadMan:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._tags: dict[str, str] = {}
        self._daemons: dict[str, int] = {}
        self._heartbeat = 0
        self._condor_seen_s = self._heartbeat_seen_s = self._firewall_seen_s = uptime_s()

    def check(self, node: Registration) -> None:
        chosen = settings.resolve(self._follow_tags(node), node.knobs, node.launched_at)
        if time.time() >= chosen.lease_end + LEASE_GRACE_S:
            poweroff.end_instance(node, f"dead-man timer: the lease ended at {format_time(chosen.lease_end)}")
        elif self._condor_gone_for_s() >= CONDOR_GONE_S:
            cause = node.unfinished or "see MasterLog and `journalctl -u condor`"
            poweroff.end_instance(node, f"dead-man timer: no master and startd for {CONDOR_GONE_S} s; {cause}")
        else:
            self._replace_hung_watchdog()
            self._keep_firewall(chosen)

    def _follow_tags(self, node: Registration) -> dict[str, str]:
        if node.unfinished:
            return node.tags
        if not self._tags:  # After a restart of this service, the memory is newer than the registration.
            self._tags = ((node.instance and discovery.recall(node.instance.id)) or node).tags
        with contextlib.suppress(MetadataError):
            tags, _ = settings.update_tags(self._tags, self._platform.tags(settings.POLLED_TAGS))
            if tags != self._tags:
                self._tags = tags
                discovery.remember(replace(node, tags=tags))
        return self._tags

    def _condor_gone_for_s(self) -> float:
        """A daemon counts once it has lasted from one look to the next, so one that keeps crashing does not."""
        alive = self._daemons and all(system.name_of(pid) == name for name, pid in self._daemons.items())
        if alive and len(self._daemons) == len(DAEMONS):
            self._condor_seen_s = uptime_s()
        else:
            self._daemons = system.daemons(*DAEMONS)
        return uptime_s() - self._condor_seen_s

    def _replace_hung_watchdog(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            heartbeat = paths.HEARTBEAT.lstat().st_mtime_ns
            if heartbeat != self._heartbeat:
                self._heartbeat, self._heartbeat_seen_s = heartbeat, uptime_s()
        if uptime_s() - self._heartbeat_seen_s >= WATCHDOG_HUNG_S:
            self._heartbeat_seen_s = uptime_s()
            if system.kill_condor_processes(register.WATCHDOG_MODULE):
                log("the watchdog hung, and was killed so that the startd starts another")

    def _keep_firewall(self, chosen: settings.Settings) -> None:
        """Put the rules back if they have gone: reloading nftables.service flushes them all."""
        if chosen.jobs_may_use_metadata or uptime_s() - self._firewall_seen_s < FIREWALL_PERIOD_S:
            return
        self._firewall_seen_s = uptime_s()
        if not firewall.is_closed():
            with contextlib.suppress(system.SystemToolError):
                firewall.close(self._platform)


def _finish_registration(node: Registration | None) -> Registration | None:
    """Do the master hook's work where it could not, or was never run."""
    if (node is None or node.unfinished) and (node or platforms.detect()):
        try:
            if register.finish():
                paths.WATCHDOG_STATE.unlink(missing_ok=True)
                system.run("systemctl", "restart", "--no-block", "condor")  # It was closed, so it has no jobs.
        except (AnnexError, OSError) as error:
            log(f"cannot register: {error}")
    return registration.load()


def _start_at_boot(wanted: bool) -> None:
    """Until it is armed, the service starts only with HTCondor: an image may set itself up for as long as it likes."""
    with contextlib.suppress(OSError):
        if not wanted:
            BOOT_LINK.unlink(missing_ok=True)
        elif not BOOT_LINK.is_symlink():
            BOOT_LINK.symlink_to(f"../{register.DEAD_MAN_UNIT}")


def main() -> None:
    give_up_at = uptime_s() + HOOK_HEAD_START_S
    while (node := registration.load()) is None and uptime_s() < give_up_at:
        time.sleep(1)
    threading.Thread(target=membership.keep, daemon=True).start()
    dead_man = None
    while (node := _finish_registration(node)) is None or not node.dormant:
        if node is None and not platforms.detect():
            break
        if node and node.named:
            if dead_man is None:
                dead_man = DeadMan(node.platform())
                _start_at_boot(True)
            dead_man.check(node)
        time.sleep(PERIOD_S)
        node = registration.load()
    _start_at_boot(False)
    sys.exit(EXIT_DORMANT)


if __name__ == "__main__":
    main()
