"""Checkpoints over file trees. What spooling does is measured on real daemons, in tests/pool/test_checkpoints.py."""

import contextlib
import io
import os
import stat
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condor_cloud_hooks.checkpoints import archive
from condor_cloud_hooks.checkpoints.ticket import StoreError

ODD_NAMES = ("a", "b", "3.pt", "a b", "é", "%41", "?#", "-", "x\ny", "\\", "\udce9", ".hidden", "n" * 200)
names = st.sampled_from(ODD_NAMES)
files = st.tuples(st.just("file"), st.sampled_from((0o400, 0o444, 0o600, 0o644, 0o755)), st.binary(max_size=600))
# A link names its target by number, among all paths of the tree, and says how to spell it.
links = st.tuples(st.sampled_from(("relative", "absolute", "dangling", "hard")), st.integers(0, 99), st.none())


def folders_of(children):
    return st.tuples(st.just("folder"), st.sampled_from((0o555, 0o700, 0o755)), st.dictionaries(names, children))


trees = st.dictionaries(names, st.recursive(files | links, folders_of, max_leaves=6), min_size=1, max_size=4)


def flatten(tree, parent=""):
    for name, node in tree.items():
        yield parent + name, node
        if node[0] == "folder":
            yield from flatten(node[2], f"{parent}{name}/")


def build(tree):
    nodes = dict(flatten(tree))
    for path, (kind, _, content) in nodes.items():
        if kind == "folder":
            os.mkdir(path)
        elif kind == "file":
            Path(path).write_bytes(content)
    for path, (kind, number, _) in nodes.items():
        target = list(nodes)[number % len(nodes)]
        if kind == "hard" and nodes[target][0] == "file":
            os.link(target, path)
        elif kind == "absolute":
            os.symlink(os.path.abspath(target), path)
        elif kind not in ("file", "folder"):
            os.symlink("gone" if kind == "dangling" else os.path.relpath(target, os.path.dirname(path) or "."), path)
    for path, (kind, mode, _) in reversed(nodes.items()):
        if kind in ("file", "folder"):
            os.chmod(path, mode)
    return list(nodes)


def seen(path):
    """What a job finds when it opens the path."""
    if not os.path.exists(path):
        return "broken link" if os.path.islink(path) else None
    return stat.S_IMODE(os.stat(path).st_mode), "folder" if os.path.isdir(path) else Path(path).read_bytes()


def spooled(listed, preserve_relative_paths):
    """What spooling restores, by name. Links to folders and broken links are left out: they hold the job."""
    restored = {}

    def send(source, name):
        if os.path.isfile(source):
            restored.setdefault(name, []).append(seen(source))
        elif os.path.isdir(source) and not os.path.islink(source):
            restored.setdefault(name, []).append(seen(source))
            for child in os.listdir(source):
                send(f"{source}/{child}", f"{name}/{child}")

    for path in listed:
        send(path, path if preserve_relative_paths else os.path.basename(path))
    return restored


def pack(listed, preserve_relative_paths=False, excluded=()):
    packed = io.BytesIO()
    archive.pack(archive.select(listed, preserve_relative_paths, set(excluded)), packed)
    packed.seek(0)
    return packed


@contextlib.contextmanager
def new_job_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(trees, st.booleans(), st.data())
def test_tree_comes_back_as_the_job_left_it_and_as_spooling_gives_it(tree, preserve_relative_paths, data):
    with new_job_folder():
        paths = build(tree)
        listed = data.draw(st.lists(st.sampled_from(paths), min_size=1, max_size=3, unique=True))
        saved = [path for path in paths if any(f"{path}/".startswith(f"{top}/") for top in listed)]
        left = {path: seen(path) for path in saved if os.path.isfile(path) or not os.path.islink(path)}
        linked_folders = {path for path in saved if os.path.islink(path) and os.path.isdir(path)}
        # Where two things claim a name at the top, the one that the job has there wins.
        tops = [os.path.basename(path) for path in listed if "/" in path and not preserve_relative_paths]
        contested = {top for top in tops if tops.count(top) > 1 or top in tree}
        expected = {
            name: found[-1]
            for name, found in spooled(listed, preserve_relative_paths).items()
            if name.partition("/")[0] not in contested
        }
        packed = pack(listed, preserve_relative_paths)
    with new_job_folder():
        archive.unpack(packed)
        assert {name: seen(name) for name in expected} == expected
        assert {path: seen(path) for path in left} == left
        assert all(os.path.lexists(path) for path in saved)
        assert all(os.path.islink(path) and os.path.isdir(path) for path in linked_folders)


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """Run in one job folder; the function takes a checkpoint, and moves on to another folder that has it."""
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "first")

    def move_on(*listed, **options):
        packed = pack(list(listed), **options)
        monkeypatch.chdir(tmp_path / "second")
        archive.unpack(packed)

    return move_on


def test_link_within_the_checkpoint_stays_a_link_and_others_become_files(resume):
    build({"d": ("folder", 0o755, {"3.pt": ("file", 0o644, b"3")}), "other": ("file", 0o644, b"o")})
    for name, target in {"latest": "3.pt", "absolute": os.path.abspath("d/3.pt"), "outside": "../other"}.items():
        os.symlink(target, f"d/{name}")
    resume("d")
    assert (os.readlink("d/latest"), os.readlink("d/absolute")) == ("3.pt", "3.pt")
    assert (os.path.islink("d/outside"), seen("d/outside"), os.listdir()) == (False, (0o644, b"o"), ["d"])


@pytest.mark.parametrize(("listed", "expected"), [("latest", "latest/w"), ("latest/", "w"), ("latest/w", "latest/w")])
def test_listed_link_to_a_folder_brings_the_content(resume, listed, expected):
    build({"step-3": ("folder", 0o755, {"w": ("file", 0o600, b"3")})})
    os.symlink("step-3", "latest")
    resume(listed)
    assert seen(expected) == (0o600, b"3")


def test_path_outside_the_job_folder_comes_back_at_the_top(resume, tmp_path):
    (tmp_path / "far").write_text("far")
    (tmp_path / "up").write_text("up")
    resume(str(tmp_path / "far"), "../up", preserve_relative_paths=True)
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"far": "far", "up": "up"}


@pytest.mark.parametrize("whole_folder", [".", "./"])
def test_pipes_and_excluded_files_stay_behind(resume, whole_folder):
    os.mkfifo("pipe")
    build({"ticket": ("file", 0o600, b"secret"), "state": ("file", 0o644, b"1")})
    resume(whole_folder, excluded={"ticket"})
    assert os.listdir() == ["state"]


def test_checkpoint_replaces_inputs_and_joins_their_folders(resume, tmp_path):
    build({"d": ("folder", 0o755, {"new": ("file", 0o644, b"n")}), "state": ("file", 0o644, b"2")})
    (tmp_path / "second/d").mkdir()
    (tmp_path / "second/d/input").write_text("input")
    (tmp_path / "second/state").symlink_to("d/input")
    resume("d", "state")
    assert [Path(name).read_text() for name in ("state", "d/new", "d/input")] == ["2", "n", "input"]


def test_copies_are_stored_once_and_come_back_apart(resume):
    build({"out": ("folder", 0o755, {"state": ("file", 0o644, b"x" * 100_000)})})
    assert len(pack(["out/state"]).getvalue()) < 150_000
    resume("out/state")
    assert (seen("state"), os.path.samefile("state", "out/state")) == (seen("out/state"), False)


def test_missing_file_is_named(resume):
    with pytest.raises(StoreError, match="file state does not exist"):
        resume("state")


@pytest.mark.parametrize("name", ["../escaped", "up/escaped"])
def test_nothing_is_restored_outside_the_job_folder(resume, tmp_path, name):
    os.symlink("..", "up")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    packed.seek(0)
    with pytest.raises(StoreError, match="outside the job's folder"):
        archive.unpack(packed)
    assert not (tmp_path / "escaped").exists()
