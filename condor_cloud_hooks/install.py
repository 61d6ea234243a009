"""Puts the drop-ins, hooks and systemd units in place, and takes them away again."""

import contextlib
import functools
import hashlib
import os
import pwd
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from . import atomic, clouds, condor
from .annex import ROLES, AnnexError
from .knob_forms import cover_daemon_forms
from .node import firewall, paths, platforms, registration, system
from .node.register import DEAD_MAN_UNIT, WATCHDOG_MODULE

SHARE = Path("/etc/condor/cloud-annex")
LIBEXEC = Path("/usr/local/libexec/condor-cloud")
UNITS = Path("/etc/systemd/system")
# Release 0.1.0 installed these.
_OLD_HOOKS = ("rouser", "waker")
COMMAND = "condor_cloud"
# Enterprise Linux's sudo leaves /usr/local/bin out of the path.
COMMAND_LINKS = (Path("/usr/local/bin", COMMAND), Path("/usr/bin", COMMAND))


def install(roles: Collection[str]) -> list[Path]:
    """Install the roles, bring those installed earlier up to date, and return the drop-ins."""
    _require_root()
    _require_safe_environment()
    os.umask(0o022)
    is_upgrade = "node" in installed_roles() and bool(outdated_files(["node"]))
    files = _files({*roles, *installed_roles()})
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(path, text, 0o755 if path.parent == LIBEXEC else 0o644)
    for renamed in _OLD_HOOKS:
        (LIBEXEC / renamed).unlink(missing_ok=True)
    if UNITS / DEAD_MAN_UNIT in files:
        _link(UNITS / "condor.service.wants" / DEAD_MAN_UNIT, UNITS / DEAD_MAN_UNIT)
        _reload_systemd()
        if is_upgrade:
            _restart_node_services()
    command = Path(sys.executable).with_name(COMMAND)
    for link in COMMAND_LINKS if command.exists() else ():
        if link.is_symlink() or not link.exists():
            _link(link, command)
    return [path for path in files if path.parent == _config_folders()[1]]


def outdated_files(roles: Collection[str]) -> list[Path]:
    return [path for path, text in _files(roles).items() if not path.exists() or path.read_text() != text]


def uninstall(roles: Collection[str]) -> list[Path]:
    """Remove the roles, and return the drop-ins that went."""
    _require_root()
    config_d = _config_folders()[1]
    if "node" in roles and (node := registration.load()) and node.named and system.daemons("condor_master"):
        raise AnnexError(
            "this is a running annex node, and without its hooks nothing here would end it: "
            "run `systemctl stop condor` first if you mean to keep the instance"
        )
    removed = [config_d / _drop_in(role) for role in installed_roles() if role in roles]
    for drop_in in removed:
        drop_in.unlink()
    if "node" in roles:
        units = _shipped("systemd")
        with contextlib.suppress(system.SystemToolError):  # They may never have been loaded.
            system.run("systemctl", "stop", *units)
        for name in units:
            for path in (UNITS / name, *UNITS.glob(f"*.wants/{name}")):
                path.unlink(missing_ok=True)
        _reload_systemd()
        firewall.remove()
        _remove_folders(paths.RUN, paths.MEMORY.parent)
    if not installed_roles():
        _remove_folders(SHARE, LIBEXEC)
        for link in filter(Path.is_symlink, COMMAND_LINKS):
            link.unlink()
    return removed


def installed_roles() -> list[str]:
    config_d = _config_folders()[1]
    return [role for role in ROLES if (config_d / _drop_in(role)).exists()]


def _files(roles: Collection[str]) -> dict[Path, str]:
    """Render each file. The drop-ins come last, so that none ever refers to a missing file."""
    listed, config_d = _config_folders()
    values = {
        "BUILD": build_id(),
        "PYTHON": sys.executable,
        "LIBEXEC": LIBEXEC,
        "SHARE": SHARE,
        "CONFIG_D": config_d,
        "LOCAL_CONFIG_DIR": listed,
        "INSTANCE_ID_PATTERN": clouds.INSTANCE_ID_PATTERN,
        "ID_ATTRIBUTES": " ".join(["CloudInstanceID", *(kind.id_attribute for kind in platforms.PLATFORMS)]),
    }
    sources = {LIBEXEC / name: "libexec" for name in _shipped("libexec")}
    sources |= {UNITS / name: "systemd" for name in _shipped("systemd") if "node" in roles}
    included = set(_shipped("config")) - {"last.conf", *map(_drop_in, ROLES)}
    sources |= {SHARE / name: "config" for name in (*sorted(included), "last.d/last.conf")}
    sources |= {config_d / _drop_in(role): "config" for role in ROLES if role in roles}
    files = {}
    for path, kind in sources.items():
        text = re.sub(r"@([A-Z_]+)@", lambda match: str(values[match[1]]), (_folder(kind) / path.name).read_text())
        steers_reading = path.name.endswith("last.conf")
        files[path] = cover_daemon_forms(text) if kind == "config" and not steers_reading else text
    return files


@functools.cache
def build_id() -> str:
    """Hash the package's code, which also tells two commits of one version apart."""
    code = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in code)).hexdigest()[:8].upper()


def _restart_node_services() -> None:
    """Restart the dead-man timer and the watchdog. Both keep their state outside the process."""
    if (node := registration.load()) and node.named:
        system.run("systemctl", "try-restart", "--no-block", DEAD_MAN_UNIT)
        system.kill_condor_processes(WATCHDOG_MODULE)


def _folder(kind: str) -> Traversable:
    return resources.files(f"{__package__}.files.{kind}")


def _drop_in(role: str) -> str:
    return f"50-cloud-annex-{role}.conf"


def _shipped(kind: str) -> list[str]:
    return [file.name for file in _folder(kind).iterdir() if file.is_file()]


@functools.cache
def _config_folders() -> tuple[str, Path]:
    """LOCAL_CONFIG_DIR as the top config file sets it, and the folder of those that takes our drop-ins."""
    top = Path(os.environ.get("CONDOR_CONFIG", "/etc/condor/condor_config"))
    if not top.is_file():
        raise AnnexError(f"{top} does not exist: install HTCondor first, or name its config file in CONDOR_CONFIG")
    with tempfile.NamedTemporaryFile("w") as alone:
        alone.write(f"CONFIG_ROOT = {top.parent}\ninclude : {top}\n")
        alone.write("LOCAL_CONFIG_FILE =\nLOCAL_CONFIG_DIR_EXCLUDE_REGEXP = .*\n")
        alone.flush()
        listed = condor.read_config(env={"CONDOR_CONFIG": alone.name}).get("LOCAL_CONFIG_DIR", "")
    folders = [Path(folder) for folder in listed.replace(",", " ").split()]
    if not folders:
        raise AnnexError(f"HTCondor reads no drop-ins: add `LOCAL_CONFIG_DIR = {top.parent}/config.d` to {top}")
    return listed, top.parent / "config.d" if top.parent / "config.d" in folders else folders[-1]


def _require_root() -> None:
    if os.geteuid():
        raise AnnexError("this changes HTCondor's config, so it needs root: run it with sudo")


def _require_safe_environment() -> None:
    """Refuse an environment that is unsafe or unreadable: root will run its code, and so will the condor user."""
    mend = "install the package as root in a virtual environment such as /opt/condor-cloud"
    if not re.fullmatch(r"[\w./+-]+", sys.executable):
        raise AnnexError(f"the path {sys.executable!r} has characters that a hook cannot carry: {mend}")
    try:
        condor_user = pwd.getpwnam("condor")
    except KeyError:
        raise AnnexError("there is no user named condor: install HTCondor first") from None
    package, python = Path(__file__).resolve().parent, Path(sys.executable)
    for path in _with_parents([package / "annex.py", python.parent.resolve(), python.resolve()]):
        status = path.stat()
        if not status.st_mode & stat.S_IROTH and not (path.is_dir() and status.st_mode & stat.S_IXOTH):
            raise AnnexError(f"the condor user cannot read {path}: {mend}")
        group_may_write = status.st_mode & stat.S_IWGRP and status.st_gid == condor_user.pw_gid
        anyone_may_write = status.st_mode & stat.S_IWOTH and not status.st_mode & stat.S_ISVTX
        if status.st_uid == condor_user.pw_uid or group_may_write or anyone_may_write:
            raise AnnexError(f"root would run code under {path}, which the condor user or a job can change: {mend}")


def _with_parents(files: Iterable[Path]) -> list[Path]:
    return sorted({path for file in files for path in (file, *file.parents)})


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def _reload_systemd() -> None:
    if Path("/run/systemd/system").is_dir():  # Not so while an image is built in a chroot.
        system.run("systemctl", "daemon-reload")


def _remove_folders(*folders: Path) -> None:
    for folder in filter(Path.exists, folders):
        shutil.rmtree(folder)
