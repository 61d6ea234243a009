# ruff: noqa: UP037
"""A checkpoint as a tar archive: what goes into it, and how it comes back. Paths are relative to the job's folder.

The measure is HTCondor's spooling. That keeps modes and empty folders, copies the file behind a link, leaves out
sockets and pipes, and moves whatever is listed to the top of the job's folder unless paths are preserved.
"""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from .ticket import StoreError

_BLOCK_BYTES = 2**16


class Member(NamedTuple):
    source: str
    # Where a symbolic link is to point. None for a file or a folder, and for a link that is stored as its file.
    link: "str | None" = None


def select(listed: "list[str]", preserve_relative_paths: bool, excluded: "set[str]") -> "dict[str, Member]":
    """The members of the checkpoint, by the name under which each comes back."""
    for path in listed:
        if not os.path.lexists(path):
            raise StoreError(f"the checkpoint's file {path} does not exist: the job has to write it before it exits")
    inside = [path for path in listed if not _leaves_folder(os.path.normpath(path))]
    names = {name for path in inside for name, _ in _walk(path, os.path.normpath(path), excluded)}
    _add_linked_folders(names, excluded)
    links = {name for name in names if os.path.islink(name) and not _is_listed_as_folder(name, inside)}
    names = {name for name in names if not links.intersection(_parents(name))}
    names.update([parent for name in names for parent in _parents(name)])
    members = {name: Member(name, _link_target(name, names) if name in links else None) for name in names}
    for path in reversed(listed):  # Of two with one name, spooling keeps the later.
        if path not in inside or not preserve_relative_paths:
            _add_copy_at_top(members, path, excluded)
    return members


def pack(members: "dict[str, Member]", file: "IO[bytes]") -> None:
    """Write the archive. A file that has several names is stored once."""
    first_names: "dict[tuple[int, int], str]" = {}
    # This format keeps names as the bytes that they are, whatever the locale.
    archive = tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT)  # noqa: SIM115
    for name, member in sorted(members.items()):
        status = os.stat(member.source, follow_symlinks=member.link is None)
        header = tarfile.TarInfo(name)
        header.mode, header.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
        if member.link is not None:
            header.type, header.linkname = tarfile.SYMTYPE, member.link
        elif stat.S_ISDIR(status.st_mode):
            header.type = tarfile.DIRTYPE
        elif not stat.S_ISREG(status.st_mode):
            continue
        elif first_names.setdefault((status.st_dev, status.st_ino), name) != name:
            header.type, header.linkname = tarfile.LNKTYPE, first_names[status.st_dev, status.st_ino]
        if header.isreg():
            header.size = status.st_size
            with open(member.source, "rb") as content:
                archive.addfile(header, content)
        else:
            archive.addfile(header)
    archive.close()


def unpack(file: "IO[bytes]") -> None:
    """Restore an archive over the job's input files.

    tarfile's own extraction writes through links and into read-only files, and its filters change modes.
    """
    folders = []
    with tarfile.open(fileobj=file, mode="r|", bufsize=_BLOCK_BYTES) as archive:
        for header in archive:
            make_room(header.name, keep_folder=header.isdir())
            if header.issym():
                os.symlink(header.linkname, header.name)
            elif header.isdir():
                os.makedirs(header.name, exist_ok=True)
                os.chmod(header.name, 0o700)
                folders.append(header)
            else:
                _restore_file(archive, header)
    for header in reversed(folders):  # Last, because a folder may be read-only.
        _set_attributes(header)


def make_room(name: str, keep_folder: bool = False) -> None:
    """Remove whatever has this name, once the name is seen to stay within the job's folder."""
    _require_inside(name)
    if os.path.isdir(name) and not os.path.islink(name):
        if not keep_folder:
            shutil.rmtree(name)
    elif os.path.lexists(name):
        os.unlink(name)


def _restore_file(archive: tarfile.TarFile, header: tarfile.TarInfo) -> None:
    if header.islnk():  # A copy, as spooling makes.
        _require_inside(header.linkname)
        shutil.copyfile(header.linkname, header.name)
    else:
        content = archive.extractfile(header)
        if content is None:
            raise StoreError(f"the checkpoint's {header.name} is not a file, a folder or a link")
        with open(header.name, "xb") as restored:
            shutil.copyfileobj(content, restored, _BLOCK_BYTES)
    _set_attributes(header)


def _set_attributes(header: tarfile.TarInfo) -> None:
    os.chmod(header.name, header.mode)
    os.utime(header.name, (header.mtime, header.mtime))


def _require_inside(name: str) -> None:
    if _leaves_folder(os.path.normpath(name)) or _leaves_folder(_resolve(os.path.dirname(name))):
        raise StoreError(f"the checkpoint's {name} lies outside the job's folder")


def _walk(path: str, name: str, excluded: "set[str]") -> "Iterator[tuple[str, str]]":
    """The name and source of a path and of all below it. A link is followed only if the path ends with a slash."""
    if name in excluded:
        return
    if name != ".":
        yield name, path
    if os.path.isdir(path) and not os.path.islink(path):
        for child in os.listdir(path):
            yield from _walk(os.path.join(path, child), os.path.normpath(os.path.join(name, child)), excluded)


def _add_linked_folders(names: "set[str]", excluded: "set[str]") -> None:
    """Take in each folder of the job's that a link leads to: without it, `latest -> step-3` would come back empty."""
    unchecked = list(names)
    while unchecked:
        name = unchecked.pop()
        if not (os.path.islink(name) and os.path.isdir(name)):
            continue
        folder = _resolve(name)
        if not _leaves_folder(folder) and folder not in (".", *_parents(name)):
            added = {below for below, _ in _walk(folder, folder, excluded)} - names
            names.update(added)
            unchecked.extend(added)


def _add_copy_at_top(members: "dict[str, Member]", path: str, excluded: "set[str]") -> None:
    """Add a listed path where spooling puts it: `out/state` as `state`, and the content of `out/` without `out`."""
    for name, source in _walk(path, os.path.basename(path) or ".", excluded):
        parents = [members[parent] for parent in _parents(name)]
        if name in members or any(parent.link is not None or not os.path.isdir(parent.source) for parent in parents):
            continue
        stays_link = os.path.islink(source) and not os.path.isfile(source)
        members[name] = Member(source, os.readlink(source) if stays_link else None)


def _link_target(name: str, names: "set[str]") -> "str | None":
    """Where the link has to point on another machine. None if its file is not in the checkpoint, and must be copied."""
    target, folder, resolved = os.readlink(name), os.path.dirname(name), _resolve(name)
    next_step = os.path.normpath(os.path.join(folder, target))
    if next_step in names and _resolve(next_step) == resolved and os.path.normpath(target) == target.rstrip("/"):
        return target
    if resolved in names or resolved == ".":
        return os.path.relpath(resolved, folder or ".")
    if os.path.isfile(name):
        return None
    is_absolute_and_inside = os.path.isabs(target) and not _leaves_folder(resolved)
    return os.path.relpath(resolved, folder or ".") if is_absolute_and_inside else target


def _is_listed_as_folder(name: str, listed: "list[str]") -> bool:
    """Whether a link is listed only as `name/`, and leads out of the job's folder. Then its content is stored."""
    as_folder = any(path.endswith("/") and os.path.normpath(path) == name for path in listed)
    return as_folder and _leaves_folder(_resolve(name))


def _resolve(path: str) -> str:
    return os.path.relpath(os.path.realpath(path), Path.cwd())


def _parents(name: str) -> "list[str]":
    return [str(parent) for parent in PurePosixPath(name).parents][:-1]


def _leaves_folder(normal_path: str) -> bool:
    return normal_path.split("/")[0] in ("", "..")
