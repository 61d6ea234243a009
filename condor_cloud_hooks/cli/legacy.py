"""Translates condor_annex's flags into condor_cloud's commands."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..annex import AnnexError

_RENAMED = {
    "aws-region": "--region",
    "count": "--count",
    "slots": "--cpus",
    "aws-on-demand-ami-id": "--image",
    "aws-on-demand-instance-type": "--instance-type",
    "aws-on-demand-key-name": "--key-name",
    "owner": "--owner",
    "config-dir": "--config-dir",
    "aws-user-data-file": "--user-data",
}
_COMMANDS = {"setup": "setup", "check-setup": "check", "status": "status", "help": "--help"}


class Translation(NamedTuple):
    arguments: list[str]
    # -aws-user-data gives the text itself, which no new option does.
    user_data_text: str | None = None


def translate(arguments: Sequence[str]) -> Translation:
    """Arguments in the new style come back as they are."""
    if not _is_old_style(arguments):
        return Translation(list(arguments))
    rest, options = list(arguments), []
    command = name = text = None

    def value(flag: str) -> str:
        if not rest:
            raise AnnexError(f"-{flag} needs a value")
        return rest.pop(0)

    while rest:
        word = rest.pop(0)
        flag = word.lstrip("-")
        if flag in _COMMANDS and (word == "status" or word.startswith("-")):
            command = _COMMANDS[flag]
            if flag == "setup" and [each.upper() for each in rest[:2]] == ["FROM", "INSTANCE"]:
                del rest[:2]  # An instance's role is among the usual credentials.
        elif not word.startswith("-"):
            raise AnnexError(
                f"{word!a} has no place here; key files are read from ~/.condor: see `condor_cloud --help`"
            )
        elif flag in ("annex-name", "annex"):
            name = value(flag)
        elif flag in _RENAMED:
            options.append(f"{_RENAMED[flag]}={value(flag)}")
        elif flag in ("duration", "idle"):
            hours = value(flag)
            if not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", hours):
                raise AnnexError(f"-{flag} takes decimal hours, such as 1.5, not {hours!a}")
            options.append(f"--{flag}={hours}h")
        elif flag == "tag":
            options.append(f"--tag={value(flag)}={value(flag)}")
        elif flag in ("yes", "no-owner"):
            options.append(f"--{flag}")
        elif flag == "aws-user-data":
            text = value(flag)
        elif flag == "aws-spot-fleet":
            options.append("--spot")
        elif flag != "aws-on-demand":
            raise AnnexError(f"condor_annex's {word} has no equivalent here: see `condor_cloud create --help`")

    if command == "--help":
        return Translation([command])
    if command is None:
        if name is None:
            raise AnnexError("name the annex with -annex-name")
        command = "create" if any(option.startswith(("--count=", "--cpus=")) for option in options) else "extend"
    if command != "create":  # The others never ask.
        options = [option for option in options if option != "--yes"]
    return Translation([command, *options, *(["--", name] if name else [])], text)


def _is_old_style(arguments: Sequence[str]) -> bool:
    flags = arguments[1:2] if arguments[:1] == ["status"] else arguments[:1]
    return any(re.fullmatch(r"-[a-z][a-z-]+", flag) for flag in flags)
