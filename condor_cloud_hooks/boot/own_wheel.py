"""This very installation as a wheel, so that nodes run the launcher's own build."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from .. import __version__

_PACKAGE = "condor_cloud_hooks"
_INFO = f"{_PACKAGE}-{__version__}.dist-info"
FILE_NAME = f"{_PACKAGE}-{__version__}-py3-none-any.whl"


def build() -> bytes:
    """The same files always give the same bytes."""
    files = dict(_walk(resources.files(_PACKAGE), _PACKAGE))
    for kind in ("config", "libexec", "systemd"):  # In a checkout they are outside the package's folder.
        files |= _walk(resources.files(f"{_PACKAGE}.files.{kind}"), f"{_PACKAGE}/files/{kind}")
    files |= {
        f"{_INFO}/METADATA": f"Metadata-Version: 2.1\nName: condor-cloud-hooks\nVersion: {__version__}\n".encode(),
        f"{_INFO}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{_INFO}/entry_points.txt": f"[console_scripts]\ncondor_cloud = {_PACKAGE}.cli.main:main\n".encode(),
    }
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in sorted(files.items())]
    files[f"{_INFO}/RECORD"] = "".join([*record, f"{_INFO}/RECORD,,\n"]).encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return wheel.getvalue()


def _walk(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_file():
            yield f"{prefix}/{entry.name}", entry.read_bytes()
        elif entry.name != "__pycache__":
            yield from _walk(entry, f"{prefix}/{entry.name}")


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
