"""The master hook. It runs as root whenever condor_master reads its config, so before any other daemon.

The metadata and the bundle are read once a boot. Knobs are read each time, so that a reconfig counts.
"""

import contextlib
import fcntl
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .. import atomic, condor
from ..annex import REGISTERED_MARK, USER_DATA_DONE_MARK, AnnexError, Knob, Tag
from ..console import Event
from . import firewall, node_config, paths, platforms, registration, settings, slot_users, system
from .log import announce
from .platforms.platform import Platform
from .registration import Registration

TIME_LIMIT_S = 120
DEAD_MAN_UNIT = "condor-cloud-deadman.service"
WATCHDOG_MODULE = "condor_cloud_hooks.node.watchdog"
REQUEST_UNIT = "condor-cloud-poweroff.path"
# Makes the drop-in leave out its own settings, so that what remains is the site's config.
SITE_ONLY = {"CLOUD_ANNEX_SITE_ONLY": "true"}


def register() -> None:
    with _lock(fcntl.LOCK_EX):
        _register(registration.load())


def finish() -> bool:
    """Do what the hook has left undone, unless it is still at work. Return whether HTCondor must restart."""
    with contextlib.suppress(BlockingIOError), _lock(fcntl.LOCK_EX | fcntl.LOCK_NB):
        # Read under the lock: a hook that has finished meanwhile started HTCondor open.
        known = registration.load()
        if known is None or known.unfinished:
            node = _register(known)
            return known is not None and not node.unfinished
    return False


@contextlib.contextmanager
def _lock(mode: int) -> Iterator[None]:
    paths.RUN.mkdir(exist_ok=True)
    with open(paths.LOCK, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as lock:
        fcntl.flock(lock, mode)
        yield


def _register(known: Registration | None) -> Registration:
    node = _refresh(known)
    if node.dormant:
        atomic.write(paths.NODE_CONFIG, node_config.DORMANT)
    node.save()
    paths.MAY_START.touch(0o644)
    if node.named and not node.unfinished:
        Path(REGISTERED_MARK).touch()  # Cancels the power-off that the launcher arms at boot.
    return node


def _refresh(known: Registration | None) -> Registration:
    platform = known.platform() if known and known.endpoint else platforms.detect()
    if platform is None:
        return Registration()
    if known and known.endpoint and not known.unfinished:
        node, site = _read_site(known)
        if known.named:
            return _configure(node, site)
        if not node.named:
            return known

    from . import discovery  # Late: most runs need no retries.

    node, site = _read_site(discovery.discover(platform))
    if node.dormant:
        return node
    # From here the dead-man timer can end the node, whatever becomes of this process.
    replace(node, unfinished=node.unfinished or "the master hook has not finished").save()
    _arm(platform)
    if node.instance:
        discovery.remember(node)
    url = node.tags.get(Tag.BUNDLE) or node.knobs.get(Knob.BUNDLE)
    if url and node.instance and not node.unfinished:
        from . import bundle_install, poweroff

        try:
            if bundle_install.install(url, platform, node.instance).config:
                node, site = _read_site(node)
            if node.unfinished:
                raise AnnexError(f"the bundle {url} cannot be used: {node.unfinished}")
            if Knob.NEEDS_USER_DATA in node.knobs and not Path(USER_DATA_DONE_MARK).exists():
                raise AnnexError("the user data did not run: the image needs cloud-init")
        except AnnexError as error:
            poweroff.request(str(error))
            raise
    node = _configure(node, site)
    _report(node, known)
    return node


def _read_site(node: Registration) -> tuple[Registration, dict[str, str]]:
    try:
        site = condor.read_config("STARTD", SITE_ONLY)
    except condor.CondorError as error:
        return replace(node, unfinished=f"HTCondor's config is unreadable: {error}"), {}
    # A node stays in its annex until it ends, even if the knob that named it goes.
    name = {str(Knob.NAME): node.knobs[Knob.NAME]} if Knob.NAME in node.knobs else {}
    node = replace(
        node,
        knobs=name | {str(knob): site[knob] for knob in Knob if knob in site},
        execute_dirs=sorted({site[name] for name in site if re.fullmatch(r"(STARTD\.)?(SLOT\w+_)?EXECUTE", name)}),
        startd_address_file=site["STARTD_ADDRESS_FILE"],
    )
    return node, site


def _configure(node: Registration, site: dict[str, str]) -> Registration:
    if not site:
        raise AnnexError(node.unfinished)
    chosen = settings.resolve(node.tags, node.knobs, node.launched_at)
    node = replace(node, closed=_guard_metadata(node, chosen))
    slots = slot_users.slot_names(site)
    slot_users.create(slots)
    has_tokens = any(paths.TOKENS.glob("*"))
    atomic.write(paths.READ_ORDER_CONFIG, node_config.render_read_order(site))
    atomic.write(paths.NODE_CONFIG, node_config.render(node, chosen, site, slots, has_tokens))
    return node


def _guard_metadata(node: Registration, chosen: settings.Settings) -> str:
    """Why jobs have to stay out, if they could reach the role's keys."""
    try:
        if chosen.jobs_may_use_metadata:
            firewall.remove()
        elif node.named:
            firewall.close(node.platform())
    except system.SystemToolError as error:
        if node.has_role:
            return (
                f"jobs could read the instance role's keys ({error}): "
                f"install nftables, or set {Knob.JOBS_MAY_USE_METADATA} = true"
            )
    return ""


def _arm(platform: Platform) -> None:
    paths.WATCHDOG.mkdir(exist_ok=True)
    os.chown(paths.WATCHDOG, system.condor_uid(), -1)
    # The units need the endpoints and proxies that may have been set for HTCondor alone.
    passed_on = [name for name in os.environ if re.fullmatch(rf"{platform.variables}|(?i:(https?|no)_proxy)", name)]
    atomic.write(paths.CLOUD_ENVIRONMENT, json.dumps({name: os.environ[name] for name in passed_on}), 0o600)
    system.run("systemctl", "start", "--no-block", DEAD_MAN_UNIT, REQUEST_UNIT)


def _report(node: Registration, known: Registration | None) -> None:
    chosen = settings.resolve(node.tags, node.knobs, node.launched_at)
    if node.unfinished:
        if known is None or known.unfinished != node.unfinished:
            announce(Event.RETRYING, node.unfinished)
        return
    if closed := node.closed or chosen.closed:
        announce(Event.CLOSED, closed)
    else:
        announce(Event.REGISTERED, str(chosen.name))
    for problem in chosen.problems:
        announce(Event.NOTE, f"passed over {problem}")


def main() -> None:
    signal.alarm(TIME_LIMIT_S)
    os.umask(0o022)
    try:
        register()
    except (AnnexError, OSError) as error:
        announce(Event.NOTE, f"the master hook failed: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
