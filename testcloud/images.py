"""Builds the hosts' disk images as cached layers: Debian with HTCondor, our dependencies, and our wheel."""

import configparser
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from condor_cloud_hooks.boot.user_data import NODE_PACKAGES, POOL_HOST_PACKAGES
from condor_cloud_hooks.clouds.aws.description import AWS

CACHE = Path("/var/cache/condor-testcloud")
CHECKOUT = Path(__file__).resolve().parent.parent
VENV = "/opt/condor-cloud"
# Debian's suite for each HTCondor version.
SUITES = {"23": "trixie", "25": "sid"}
_BASE = "mount,systemd,systemd-sysv,dbus,iproute2,procps,sudo,openssh-server"
PACKAGES = f"{_BASE},condor,python3-venv,nftables,git,curl,ca-certificates,sudo-rs,openssh-client"
_INSTALLED_AT_BOOT = f"{NODE_PACKAGES} {POOL_HOST_PACKAGES} {AWS.boot_packages}"
_STOCK = [f"{_BASE},cloud-init,apt-utils", _INSTALLED_AT_BOOT]
# Release 0.1.0, from which every later one has to upgrade.
FIRST_RELEASE = "1433cc5"
# PyPI has no wheel of it.
_SOURCE_ONLY = "argparse-manpage"
_BUILD_WHEEL = (sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir")
SOURCES = ("setup.cfg", "pyproject.toml", "condor_cloud_hooks", "config.d", "libexec", "systemd")


def prepare(with_peer: bool = False) -> dict[str, list[str]]:
    """The layers of each image, top first."""
    CACHE.mkdir(parents=True, exist_ok=True)
    os.umask(0o022)
    with open(CACHE / "lock", "w") as lock, ThreadPoolExecutor() as threads:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wheel = current_wheel()
        building = {version: threads.submit(_image, suite, wheel) for version, suite in SUITES.items()}
        building["stock"] = threads.submit(lambda: [_cached("stock-root", _STOCK, _bootstrap_stock)])
        building["stock-baked"] = threads.submit(lambda: _baked_stock_image(building["stock"].result()[0], wheel))
        server = _cached("store", ["seaweedfs"], _add_s3_server)
        building["store"] = threads.submit(lambda: [server, *building["23"].result()])
        old_wheel = _cached("first-wheel", [FIRST_RELEASE], _build_first_release)
        building["0.1.0"] = threads.submit(lambda: _first_release_image(building["23"].result()[1:], old_wheel))
        for version, suite in SUITES.items() if with_peer else ():
            building[f"peer{version}"] = threads.submit(_peer_image, suite)
        return {name: [str(layer) for layer in layers.result()] for name, layers in building.items()}


def current_wheel() -> Path:
    """The folder that holds the wheel of this checkout."""
    return _cached("wheel", _source_contents(), _build_wheel)


def copy_sources(destination: Path) -> None:
    for name in (*SOURCES, "README.md"):
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, destination / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(CHECKOUT / name, destination)


def _image(suite: str, wheel: Path) -> list[Path]:
    root = _cached(f"{suite}-root", [PACKAGES], lambda folder: _bootstrap(suite, folder, PACKAGES))
    needs = _requirements()
    libraries = _cached(f"{suite}-libraries", [root.name, *needs], lambda top: _add_libraries(top, root, needs))
    product = _cached(
        f"{suite}-product", [libraries.name, wheel.name], lambda top: _add_product(top, [libraries, root], wheel)
    )
    return [product, libraries, root]


def _baked_stock_image(root: Path, wheel: Path) -> list[Path]:
    """The stock image, cloud-init included, with HTCondor and our wheel added as the manual says."""
    install = (
        f"apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {NODE_PACKAGES}"
        f" {AWS.boot_packages} && python3 -m venv --system-site-packages {VENV}"
    )
    packages = _cached("stock-packages", [root.name], lambda top: _run_on(top, [root], install))
    below = [packages, root]
    return [_cached("stock-product", [packages.name, wheel.name], lambda top: _add_product(top, below, wheel)), *below]


def _first_release_image(below: list[Path], wheel: Path) -> list[Path]:
    inputs = [below[0].name, wheel.name]
    return [_cached("first-product", inputs, lambda top: _add_product(top, below, wheel)), *below]


def _peer_image(suite: str) -> list[Path]:
    """Upstream's own node side, for the benchmarks."""
    packages = f"{PACKAGES},condor-annex-ec2,awscli"
    return [_cached(f"{suite}-peer", [packages], lambda folder: _bootstrap(suite, folder, packages))]


def _cached(name: str, inputs: Iterable[str], build: Callable[[Path], None]) -> Path:
    folder = CACHE / f"{name}-{hashlib.sha256(repr(list(inputs)).encode()).hexdigest()[:12]}"
    if not folder.exists():
        print(f"testcloud: building {name}", file=sys.stderr)
        draft = CACHE / f"{name}-draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        build(draft)
        draft.rename(folder)
    folder.touch()
    # A few older ones stay, because another run may be using them.
    for old in sorted(CACHE.glob(f"{name}-*"), key=lambda path: path.stat().st_mtime)[:-24]:
        shutil.rmtree(old)
    return folder


def _bootstrap_stock(folder: Path) -> None:
    """Debian 13 with cloud-init and no HTCondor. What a node installs waits in a repository on its own disk."""
    repository = (
        f"apt-get install -y --download-only --no-install-recommends {_INSTALLED_AT_BOOT}"
        " && mkdir /srv/debs && cd /srv/debs && mv /var/cache/apt/archives/*.deb ."
        " && apt-ftparchive packages . > Packages"
    )
    _bootstrap("trixie", folder, _STOCK[0], f"--customize-hook=chroot \"$1\" sh -c '{repository}'")
    for source in (folder / "etc/apt/sources.list.d").iterdir():
        source.unlink()
    (folder / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/srv/debs ./\n")


def _bootstrap(suite: str, folder: Path, packages: str, *options: str) -> None:
    # A mirror's copy of sid may be past its date. Signatures are still checked.
    stale_ok = '--aptopt=Acquire::Check-Valid-Until "false"'
    _run(
        "unshare",
        "--mount",
        "mmdebstrap",
        "--variant=apt",
        stale_ok,
        f"--include={packages}",
        *options,
        suite,
        str(folder),
    )


def _add_s3_server(top: Path) -> None:
    _run("micromamba", "create", "--yes", "--prefix", f"{top}/opt/seaweedfs", "--channel", "conda-forge", "seaweedfs")


def _download(top: Path, root: Path, needs: list[str]) -> None:
    version = _run("chroot", str(root), "python3", "-c", "import sys; print(*sys.version_info[:2], sep='.')").strip()
    places = (f"--dest={top}/opt/wheels", f"--find-links={top}/opt/wheels")
    _run(sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--python-version={version}", *places, *needs)


def _add_libraries(top: Path, root: Path, needs: list[str]) -> None:
    _run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={top}/opt/wheels", _SOURCE_ONLY)
    _download(top, root, [*needs, "setuptools"])
    quoted = " ".join(f"'{need}'" for need in needs)
    _run_on(top, [root], f"python3 -m venv {VENV} && {VENV}/bin/pip install --no-index -f /opt/wheels {quoted}")


def _add_product(top: Path, below: list[Path], wheel: Path) -> None:
    shutil.copytree(wheel, top / "opt/wheels")
    _run_on(top, below, f"{VENV}/bin/pip install --no-index --no-deps /opt/wheels/condor_cloud_hooks-*.whl")


def _build_wheel(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as sources:  # A copy, so that no stale build folder gets in.
        copy_sources(Path(sources))
        _run(*_BUILD_WHEEL, str(folder), sources)


def _build_first_release(folder: Path) -> None:
    """This needs a clone with its history."""
    with tempfile.TemporaryDirectory() as sources:
        git = ("git", "-c", f"safe.directory={CHECKOUT}", "-C", str(CHECKOUT))
        _run(*git, "archive", f"--output={sources}/tar", FIRST_RELEASE)
        _run("tar", "--extract", f"--file={sources}/tar", f"--directory={sources}")
        _run(*_BUILD_WHEEL, str(folder), sources)


def _source_contents() -> list[str]:
    files = sorted(file for name in SOURCES for file in (CHECKOUT / name, *(CHECKOUT / name).rglob("*")))
    kept = (file for file in files if file.is_file() and "__pycache__" not in file.parts)
    return [f"{file.relative_to(CHECKOUT)} {file.read_bytes().hex()}" for file in kept]


def _requirements() -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    extras = setup["options.extras_require"]
    return f"{setup['options']['install_requires']} {extras['scale']} {extras['web']}".split()


def _run_on(top: Path, below: list[Path], script: str) -> None:
    """Run a script, without a network, on the layers below; what it changes lands in `top`."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        work, root = Path(scratch, "work"), Path(scratch, "root")
        work.mkdir()
        root.mkdir()
        options = f"lowerdir={':'.join(map(str, below))},upperdir={top},workdir={work}"
        mounted = (
            f'mount -t overlay overlay -o {options} {root} && exec env -i PATH=/usr/sbin:/usr/bin chroot {root} "$@"'
        )
        _run("unshare", "--mount", "--net", "sh", "-c", mounted, "sh", "sh", "-c", script)


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"testcloud: {' '.join(command)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout
