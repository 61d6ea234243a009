"""HTCondor's list of a checkpoint's files and their SHA-256 sums. The access point keeps it in the job's spool."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

PREFIX = "_condor_checkpoint_MANIFEST."
_PART = ".cloud-annex.tar."
# Such an entry stands for no object. It tells the access point of a file at the top of the archive.
_HOLDS = ".cloud-annex.holds."
_NO_SUM = "0" * 64


class Entry(NamedTuple):
    sha256: str
    name: str


def find(folder: Path) -> "dict[int, Path]":
    """The valid manifests in a folder, by checkpoint number. The shadow resumes from the newest."""
    files = [file for file in folder.glob(f"{PREFIX}*") if file.suffix[1:].isdigit()]
    return {int(file.suffix[1:]): file for file in files if _is_valid(file)}


def _is_valid(file: Path) -> bool:
    *entries, last = file.read_bytes().splitlines(keepends=True) or [b""]
    return last.startswith(hashlib.sha256(b"".join(entries)).hexdigest().encode())


def read(file: Path) -> "list[Entry]":
    """Every entry but the last, which is the manifest's own."""
    lines = re.findall(rb"(?m)^([0-9a-f]{64}) \*(.*)$", file.read_bytes())
    return [Entry(sha256.decode(), os.fsdecode(name)) for sha256, name in lines[:-1]]


def write(file: Path, part_sums: "list[str]", top_files: "list[str]") -> None:
    """Describe an archive, in the form that the shadow checks."""
    entries = [Entry(sha256, part_name(index)) for index, sha256 in enumerate(part_sums)]
    entries += [Entry(_NO_SUM, _HOLDS + quote(os.fsencode(name))) for name in top_files]
    text = "".join(f"{entry.sha256} *{entry.name}\n" for entry in entries)
    file.write_text(f"{text}{hashlib.sha256(text.encode()).hexdigest()} *{file.name}\n")


def invalidate(file: Path) -> None:
    """Leave a manifest that no job resumes from, and by which the clean-up still finds a half-done upload."""
    file.write_text(f"{_NO_SUM} *{part_name(0)}\n")


def part_name(index: int) -> str:
    return f"{_PART}{index:06}"


def parts(entries: "list[Entry]") -> "list[Entry]":
    """The parts of the archive. There are none if each file was stored as an object of its own."""
    return [entry for entry in entries if entry.name.startswith(_PART)]


def top_files(entries: "list[Entry]") -> "list[str]":
    """The checkpoint's files that lie at the top of the job's folder."""
    if not parts(entries):
        return [entry.name for entry in entries if "/" not in entry.name]
    quoted = [entry.name[len(_HOLDS) :] for entry in entries if entry.name.startswith(_HOLDS)]
    return [os.fsdecode(unquote_to_bytes(name)) for name in quoted]
