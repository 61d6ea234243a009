"""Checks this machine's install, role by role."""

import os
import time
from collections.abc import Iterator

from . import condor, install
from .annex import Finding, Knob, Tag, format_duration
from .node import firewall, joining, paths, platforms, registration, settings, system
from .node.platforms.platform import MetadataError, Platform
from .node.register import DEAD_MAN_UNIT
from .pool import admission, tokens

CLOCK_TOLERANCE_S = 60
_GATE = "AnnexState"
_SYNC_CLOCK = "leases and tokens depend on it, so turn on time synchronisation (`timedatectl set-ntp true`)"


def examine() -> Iterator[Finding]:
    roles = install.installed_roles()
    if not roles:
        yield Finding("install", "no role is installed: run `condor_cloud install ROLE` as root")
        return
    yield Finding(f"install ({', '.join(roles)})", _install_problem(roles))
    if "node" in roles:
        yield from _node()
    if "access-point" in roles:
        yield _drop_in("access point", "SCHEDD", "JOB_TRANSFORM_NAMES", "CloudAnnexNamed")
    if "central-manager" in roles:
        yield _drop_in("central manager", "COLLECTOR", "ALLOW_ADVERTISE_STARTD", "condor-annex@")
        yield Finding("authentication", next(filter(None, map(admission.missing_method, tokens.ADVERTISING)), ""))
    if roles != ["node"]:
        yield Finding("daemons", _daemons_problem())
        yield Finding("collector", unreachable := joining.collector_problem(condor.read_config()))
        if not unreachable:
            yield Finding("clock", _collector_clock_problem())


def _install_problem(roles: list[str]) -> str:
    stale = install.outdated_files(roles)
    return f"{stale[0]} is missing or changed: run `condor_cloud install {' '.join(roles)}` as root" if stale else ""


def _daemons_problem() -> str:
    """Compare the daemons that run with those of the config. Ours have the build in their names."""

    def ours(daemon_list: str) -> set[str]:
        return {name for name in daemon_list.upper().replace(",", " ").split() if name.startswith("CLOUD_ANNEX_")}

    try:
        running = ours(condor.run("condor_config_val", "-master", "DAEMON_LIST", timeout_s=10))
    except condor.CondorError:
        return "the master does not answer: start HTCondor"
    if running != ours(condor.read_config("MASTER")["DAEMON_LIST"]):
        return "those that run are of an older build or config: run `condor_reconfig`"
    return ""


def _node() -> Iterator[Finding]:
    node = registration.load()
    platform = node.platform() if node and node.endpoint else platforms.detect()
    if platform is None:
        yield Finding(f"node: not on {' or '.join(kind.name for kind in platforms.PLATFORMS)}, so dormant")
        return
    if os.geteuid():
        yield Finding("node", "only root can see the token and the metadata service: run this with sudo")
        return
    config = condor.read_config("STARTD")
    try:
        tags, clock = platform.tags(settings.NODE_TAGS), platform.clock()
    except MetadataError as error:
        yield Finding("metadata service", f"{error}: check the instance's metadata options and its firewall")
    else:
        yield Finding("tags", _tags_problem(platform, tags, Knob.NAME in config))
        off_by_s = abs(time.time() - clock) if clock else 0
        problem = f"it is {format_duration(off_by_s)} off {platform.name}'s: {_SYNC_CLOCK}"
        yield Finding("clock", problem if off_by_s > CLOCK_TOLERANCE_S else "")
    if node is None or not node.named:
        why = node.unfinished if node else "the master hook has not run"
        yield Finding("registration", f"{why or 'it had no name when HTCondor started'}: see above, then reboot")
        return
    chosen = settings.resolve(node.tags, node.knobs, node.launched_at)
    reasons = (node.unfinished, node.closed, chosen.closed, *chosen.problems)
    yield Finding("registration", "; ".join(filter(None, reasons)))
    yield Finding("gate", _gate_problem(config))
    yield Finding("dead-man timer", _dead_man_problem())
    if not chosen.jobs_may_use_metadata:
        mend = "jobs can reach the metadata service: install nftables, then run `condor_reconfig`"
        yield Finding("metadata firewall", "" if firewall.is_closed() else mend)
    yield Finding("token", no_token := joining.token_problem(config))
    yield Finding("collector", unreachable := joining.collector_problem(config))
    if node.instance and not (no_token or unreachable):
        yield Finding("pool membership", joining.problem(node.instance.id))


def _tags_problem(platform: Platform, tags: dict[str, str] | None, named_by_knob: bool) -> str:
    if named_by_knob or (tags and tags.get(Tag.NAME)):
        return ""
    if tags is None:
        return f"none is visible: {platform.how_to_show_tags}, or set the knob {Knob.NAME}"
    return f"there is no {Tag.NAME}, so the node is dormant: add that tag, or set the knob {Knob.NAME}"


def _gate_problem(config: dict[str, str]) -> str:
    for knob, value in config.items():
        if knob.endswith(("_START", ".START")) or knob == "START":
            is_slot_policy = knob.startswith(("START", "SLOT"))
            if is_slot_policy and _GATE not in value:
                return (
                    f"later config overrides it with `{knob} = {value}`: run `condor_reconfig`. If this stays, "
                    f"set {knob} in config.d instead of where `condor_config_val -verbose {knob}` finds it"
                )
    return (
        "" if paths.NODE_CONFIG.exists() else "the master hook has written no config: see `journalctl -t condor-cloud`"
    )


def _dead_man_problem() -> str:
    try:
        system.run("systemctl", "is-active", DEAD_MAN_UNIT)
    except system.SystemToolError:
        return f"it is not running: run `systemctl start {DEAD_MAN_UNIT}`"
    return ""


def _drop_in(role: str, daemon: str, knob: str, ours: str) -> Finding:
    config = condor.read_config(daemon)
    if ours not in config.get(knob, ""):
        return Finding(
            f"{role} config",
            f"later config overrides {knob}: where a file sets LOCAL_CONFIG_DIR, "
            f"end its list with {install.SHARE}/last.d",
        )
    try:
        in_force = ours in condor.run("condor_config_val", f"-{daemon.lower()}", knob, timeout_s=10)
    except condor.CondorError:
        in_force = False
    mend = f"the {daemon.lower()} has not read it: start HTCondor, or run `condor_reconfig`"
    return Finding(f"{role} config", "" if in_force else mend)


def _collector_clock_problem() -> str:
    # The collector evaluates a constraint, so time() is its own.
    far_off = f"time() < {time.time() - CLOCK_TOLERANCE_S:.0f} || time() > {time.time() + CLOCK_TOLERANCE_S:.0f}"
    try:
        differs = condor.run("condor_status", "-master", "-limit", "1", "-constraint", far_off, "-af", "Name").strip()
    except condor.CondorError as error:
        return str(error)
    return f"it is over {CLOCK_TOLERANCE_S} s off the collector's: {_SYNC_CLOCK}" if differs else ""
