"""What several commands share: reading options and asking."""

import functools
import re
import shutil
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import bundle, clouds, condor
from ..annex import DEFAULT_IDLE_TIMEOUT_S, AnnexError, Knob
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..pool.site import Site, login

if TYPE_CHECKING:
    from ..launcher.lease import Annex

MAX_TAGS = 30
# What HTCondor itself skips in a config folder.
_NOT_CONFIG = re.compile(r"[.#].*|.*(~|\.(pl|py|sh|rpmsave|rpmnew|dpkg-old|dpkg-dist|cfsaved))")


@functools.cache
def load_site(optional: bool = False) -> Site:
    """The account's commands also work on a machine without HTCondor."""
    return Site({}) if optional and not shutil.which("condor_config_val") else Site.load()


def connect(options: Namespace, site: Site) -> Provider:
    return clouds.DEFAULT.connect(options.region, site.config.get(Knob.REGION))


def named_annex(options: Namespace) -> "Annex":
    from ..launcher.lease import Annex  # Late: most commands need no ledger.

    site = load_site()
    return Annex(connect(options, site), site.pool, options.user or site.user, options.name)


def machine_request(options: Namespace, name: str) -> Request:
    return Request(
        name,
        types=list(dict.fromkeys(options.instance_type or [])),
        image=options.image,
        key_name=options.key_name,
        disk_gib=options.disk,
        owners=[login()],
    )


def launch_fields(options: Namespace) -> dict[str, Any]:
    """Read the rest of a Request from the options of `create`."""
    if len(tags := dict(options.tag)) > MAX_TAGS:
        raise AnnexError(f"an instance has room for {MAX_TAGS} tags of your own: leave some out")
    text = options.user_data_text
    return {
        "duration_s": options.duration,
        "max_duration_s": options.max_duration,
        "idle_s": DEFAULT_IDLE_TIMEOUT_S if options.idle is None else options.idle,
        "spot": options.spot,
        "owners": [] if options.no_owner else list(dict.fromkeys(options.owner or [login()])),
        "config": read_config_dir(options.config_dir),
        "user_data": text.encode() if text is not None else options.user_data and _read(options.user_data),
        "tags": tags,
    }


def read_config_dir(folder: Path | None) -> dict[str, str]:
    if folder is None:
        return {}
    if not folder.is_dir():
        raise AnnexError(f"{folder} is not a folder: give --config-dir a folder of HTCondor config files")
    config = {}
    for file in sorted(file for file in folder.iterdir() if not _NOT_CONFIG.fullmatch(file.name)):
        if file.is_dir():
            raise AnnexError(f"{file} is a folder, which HTCondor would not read: move its files up, or move it out")
        config[file.name] = bundle.decode(_read(file), str(file))
        _check_syntax(file, config[file.name])
    return config


def confirm(options: Namespace, question: str) -> None:
    if options.yes:
        return
    try:
        answer = input(f"{question} [y/N] ")
    except EOFError:
        raise AnnexError("no answer came, so nothing was done: add --yes to go ahead unasked") from None
    if answer.strip().lower() not in ("y", "yes"):
        raise AnnexError("nothing was done")


def _read(file: Path) -> bytes:
    with open(file, "rb") as opened:
        content = opened.read(bundle.MAX_BYTES + 1)
    if len(content) > bundle.MAX_BYTES:
        raise AnnexError(f"{file} is over {bundle.MAX_BYTES // 2**20} MiB: put large files in the image")
    return content


def _check_syntax(file: Path, text: str) -> None:
    if re.search(r"(?im)^\s*@?include\b", text):  # That would read files, or run commands, of this machine.
        return
    with tempfile.NamedTemporaryFile("w") as copy:
        copy.write(f"{text}\nLOCAL_CONFIG_DIR =\nLOCAL_CONFIG_FILE =\n")
        copy.flush()
        try:
            condor.read_config(env={"CONDOR_CONFIG": copy.name})
        except condor.CondorError as error:
            raise AnnexError(f"{file} is not valid config: {str(error).replace(copy.name, file.name)}") from None
