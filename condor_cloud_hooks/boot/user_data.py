"""The user data that turns a stock image into a node or a pool host. It holds no secret."""

import codecs
import email
import gzip
import hashlib
import io
import shlex
import zlib
from dataclasses import dataclass
from email.message import Message
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from importlib import resources
from typing import cast

from ..annex import BOOT_LIMIT_S, REGISTERED_MARK, USER_DATA_DONE_MARK, AnnexError
from ..bundle import decode
from ..clouds.cloud import Cloud
from ..console import Event
from ..console import Message as ConsoleMessage
from . import own_wheel

_MAX_UNZIPPED_BYTES = 2**20
_LIBRARIES = "python3-venv python3-requests python3-tenacity"
NODE_PACKAGES = f"condor nftables openssh-server {_LIBRARIES}"
POOL_HOST_PACKAGES = f"condor {_LIBRARIES} python3-rich"
# The scripts put their reason after this.
_ENDING = ConsoleMessage(Event.ENDING).line
_PART_TYPES = {
    "#!": "x-shellscript",
    "#cloud-config-archive": "cloud-config-archive",
    "#cloud-config": "cloud-config",
    "#cloud-boothook": "cloud-boothook",
    "#include": "x-include-url",
    "## template: jinja": "jinja2",
}


@dataclass(frozen=True)
class Build:
    """Where the instance finds this package."""

    cloud: Cloud
    url: str
    # A shell command that saves it as the file "$1".
    download_command: str
    content: bytes


def for_node(build: Build, users_own: bytes | None) -> bytes:
    booted = f"test -e {REGISTERED_MARK}"
    parts = _user_parts(users_own)
    if parts:
        check = (resources.files(__package__) / "user_data_check.py").read_text()
        parts.insert(
            0, _script("hold", "cloud-boothook", "01", DONE_MARK=USER_DATA_DONE_MARK, CHECK=check, ENDING=_ENDING)
        )
    return _compose(build, ["node"], NODE_PACKAGES, "", booted, parts)


def for_pool_host(build: Build, config: str) -> bytes:
    lease = _script("pool_host", "cloud-boothook", "01")
    roles = ["central-manager", "access-point"]
    return _compose(build, roles, POOL_HOST_PACKAGES, config, "systemctl is-active condor", [lease])


def _compose(build: Build, roles: list[str], packages: str, config: str, booted: str, middle: list[Message]) -> bytes:
    install = _script(
        "install",
        "x-shellscript",
        "00",
        FIRST_ROLE=roles[0],
        ROLES=" ".join(roles),
        PACKAGES=f"{packages} {build.cloud.boot_packages}",
        CONFIG=config,
        STORAGE=build.cloud.storage,
        DOWNLOAD=build.download_command,
        ENDING=_ENDING,
        WHEEL=own_wheel.FILE_NAME,
        SHA256=hashlib.sha256(build.content).hexdigest(),
    )
    arm = _script("arm", "cloud-boothook", "00", BOOT_LIMIT_S=str(BOOT_LIMIT_S), BOOTED=booted, ENDING=_ENDING)
    start = _script("start", "x-shellscript", "zz", FIRST_ROLE=roles[0])
    packed = gzip.compress(MIMEMultipart(_subparts=[arm, install, *middle, start]).as_bytes(), mtime=0)
    if (excess := len(packed) - build.cloud.max_user_data_bytes) > 0:
        raise AnnexError(
            f"the user data is {excess} bytes over {build.cloud.platform}'s limit, even compressed: "
            "have a short script download the rest"
        )
    return packed


def _script(name: str, kind: str, order: str, **variables: str) -> Message:
    settings = "".join(f"{variable}={shlex.quote(value)}\n" for variable, value in variables.items())
    body = (resources.files(__package__) / "scripts" / f"{name}.sh").read_text()
    return _named(MIMEText(f"#!/bin/sh\n{settings}{body}", kind), f"{order}-condor-cloud-{name}")


def _user_parts(content: bytes | None) -> list[Message]:
    if not content or not content.strip():
        return []
    try:
        plain = (
            gzip.GzipFile(fileobj=io.BytesIO(content)).read(_MAX_UNZIPPED_BYTES)
            if content[:2] == b"\x1f\x8b"
            else content
        )
    except (OSError, EOFError, zlib.error):
        raise AnnexError("the user data is a damaged gzip file: give it uncompressed") from None
    if len(plain) >= _MAX_UNZIPPED_BYTES:
        raise AnnexError("the user data is far over any cloud's limit: have a short script download the rest")
    if plain.removeprefix(codecs.BOM_UTF8).lstrip().lower().startswith((b"content-type:", b"mime-version:")):
        message = email.message_from_bytes(plain.removeprefix(codecs.BOM_UTF8).lstrip())
        parts = [_copy(part) for part in message.walk() if not part.is_multipart()]
        if message.defects or not parts:
            raise AnnexError("the user data is damaged MIME: check its boundary lines")
    else:
        text = decode(plain, "the user data").lstrip()
        kind = next((kind for start, kind in _PART_TYPES.items() if text.startswith(start)), None)
        if kind is None:
            raise AnnexError("cloud-init would ignore this user data: start it with #!/bin/sh or #cloud-config")
        parts = [MIMEText(text, kind)]
    # cloud-init runs scripts in the order of their names.
    return [_named(part, f"50-user-{number:03}") for number, part in enumerate(parts)]


def _copy(part: Message) -> Message:
    """Encode the part in ASCII, as cloud-init's own MIME reader garbles or drops anything else."""
    content = cast(bytes, part.get_payload(decode=True))
    copy: Message
    if part.get_content_maintype() == "text":
        charset = part.get_content_charset("us-ascii")
        try:  # Tools label UTF-8 as ASCII, of which it is a superset.
            recoded = content if charset in ("us-ascii", "utf-8") else content.decode(charset).encode()
        except (LookupError, UnicodeDecodeError):
            raise AnnexError(f"a part of the user data is not the {charset!a} that it says: save it as UTF-8") from None
        copy = MIMEText(decode(recoded, "the user data"), part.get_content_subtype())
    else:
        copy = MIMEApplication(content, part.get_content_subtype())
    for header in ("Merge-Type", "X-Merge-Type", "Launch-Index"):
        if header in part:
            copy[header] = part[header]
    return copy


def _named(part: Message, name: str) -> Message:
    del part["Content-Disposition"]
    part.add_header("Content-Disposition", "attachment", filename=name)
    return part
