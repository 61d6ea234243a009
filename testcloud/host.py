"""One machine: an overlay on an image, in its own namespaces, with real systemd as process 1."""

import contextlib
import os
import shutil
import signal
import subprocess
import threading
import time
import tty
from collections.abc import Callable
from pathlib import Path

from condor_cloud_hooks import atomic

from . import seal
from .images import VENV
from .network import Port
from .waiting import wait_for

_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "LANG": "C.UTF-8"}
_MASKED_UNITS = """getty.target console-getty.service timers.target systemd-sysctl.service systemd-binfmt.service
    systemd-modules-load.service systemd-pstore.service systemd-random-seed.service ldconfig.service
    systemd-firstboot.service systemd-journal-catalog-update.service sys-kernel-config.mount sys-kernel-debug.mount
    sys-kernel-tracing.mount sys-fs-fuse-connections.mount dev-hugepages.mount proc-sys-fs-binfmt_misc.automount
    tmp.mount ssh.service ssh.socket""".split()  # noqa: SIM905


class Host:
    def __init__(self, name: str, image: str, port: Port) -> None:
        self.name, self.port, self.address = name, port, port.address
        self.environment: dict[str, str] = {}
        self.console = ""
        self.boots = 0
        self.powered_off_at: float | None = None
        self.on_power_off: Callable[[], None] = lambda: None
        self._folder = seal.SCRATCH / port.name
        self._root = self._folder / "root"
        self._cgroup = seal.CGROUP / port.name
        self._unshare: subprocess.Popen[bytes] | None = None
        self._life: threading.Thread | None = None
        self._plug_pulled = False
        for part in ("root", "changes", "work", "firmware/dmi/id"):
            (self._folder / part).mkdir(parents=True)
        layers = f"lowerdir={':'.join(seal.layers(image))},upperdir={self._folder}/changes,workdir={self._folder}/work"
        subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", self._root], check=True)
        for unit in _MASKED_UNITS:
            (self._root / "etc/systemd/system" / unit).symlink_to("/dev/null")
        self.write("/etc/hostname", f"{name}\n")
        self.write("/etc/hosts", f"127.0.0.1 localhost\n::1 localhost\n{self.address} {name}\n")
        self.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        self.write("/etc/machine-id", f"{os.urandom(16).hex()}\n")
        self.write("/etc/systemd/journald.conf.d/testcloud.conf", "[Journal]\nSystemMaxFileSize=1M\nRuntimeMaxUse=4M\n")
        self.configure("ENABLE_KERNEL_TUNING = false\nBASE_CGROUP =\n", "00-testcloud")

    def set_firmware(self, **fields: str) -> None:
        for name, value in fields.items():
            (self._folder / "firmware/dmi/id" / name).write_text(f"{value}\n")

    def boot(self) -> None:
        settings = " ".join(f"{name}={value}" for name, value in self.environment.items())
        self.write("/etc/systemd/system.conf.d/testcloud.conf", f"[Manager]\nDefaultEnvironment={settings}\n")
        self.powered_off_at, self._plug_pulled = None, False
        self._life = threading.Thread(target=self._live, daemon=True)
        self._life.start()

    @property
    def running(self) -> bool:
        return self._life is not None and self.powered_off_at is None

    def run(self, script: str, user: str = "root", stdin: str = "", timeout_s: float = 240) -> str:
        """A shell script's output. Fails the caller if the script fails."""
        done = self.attempt(script, user, stdin, timeout_s)
        if done.returncode:
            raise RuntimeError(f"{self.name}: `{script}` ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def attempt(
        self, script: str, user: str = "root", stdin: str = "", timeout_s: float = 240
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell script in the host, or on its disk while it is off."""
        if self.running:
            enter = ["nsenter", "--all", f"--target={wait_for('the boot', self._systemd_pid, period_s=0.05)}"]
        else:
            enter = ["nsenter", f"--net=/run/netns/{self.port.name}", "unshare", "--uts", "--pid", "--fork"]
            enter += ["--mount-proc", f"--root={self._root}", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        home = "/root" if user == "root" else f"/home/{user}"
        become = [] if user == "root" else ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return subprocess.run(
            [*enter, *become, "sh", "-c", f"cd {home} 2>/dev/null; {script}"],
            env={**_ENVIRONMENT, **self.environment, "HOME": home, "USER": user},
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )

    def path(self, path: str) -> Path:
        """A file on the host's disk, as this process sees it. /run is not on the disk."""
        found = self._root / path.lstrip("/")
        if not found.resolve().is_relative_to(self._root):
            raise ValueError(f"{path} leads through a link out of {self.name}")
        return found

    def write(self, path: str, text: str, mode: int = 0o644) -> None:
        """Replace the file whole: the host may be reading it, or running it, just now."""
        file = self.path(path).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(file, text, mode, owner=file.stat().st_uid if file.exists() else -1)

    def configure(self, text: str, name: str = "90-site") -> None:
        self.write(f"/etc/condor/config.d/{name}.conf", text + "\n")

    def install(self, *roles: str) -> None:
        self.run(f"{VENV}/bin/condor_cloud install {' '.join(roles)}")

    def journal(self) -> str:
        return self.attempt("journalctl --directory=/var/log/journal --no-pager --output=short-precise").stdout

    def logs(self, lines: int = 40) -> str:
        """What a person would look at first."""
        parts = {"console": self.console, "journal": self.journal()}
        parts |= {log.name: log.read_text(errors="replace") for log in self.path("/var/log/condor").glob("*Log*")}
        tails = {name: "\n".join(text.splitlines()[-lines:]) for name, text in parts.items() if name != "ProcLog"}
        return "\n".join(f"--- {self.name}: {name}\n{tail}" for name, tail in tails.items())

    def wait_for_power_off(self, timeout_s: float = 90) -> float:
        return wait_for(f"{self.name} to power off", lambda: self.powered_off_at, timeout_s)

    def pull_plug(self) -> None:
        self._plug_pulled = True
        while self._life and self._life.is_alive() and self._life is not threading.current_thread():
            if self._unshare:
                self._unshare.kill()
            self._life.join(0.1)

    def destroy(self) -> None:
        self.pull_plug()
        self.port.remove()
        subprocess.run(["umount", "--lazy", self._root], check=True)
        shutil.rmtree(self._folder)

    def _systemd_pid(self) -> int | None:
        if not self.running:
            raise RuntimeError(f"{self.name} has powered off")
        with contextlib.suppress(OSError, ValueError):
            unshare = self._unshare and self._unshare.pid
            pid = int(Path(f"/proc/{unshare}/task/{unshare}/children").read_text())
            if Path(f"/proc/{pid}/root/run/systemd/private").exists():
                return pid
        return None

    def _live(self) -> None:
        screen, console = os.openpty()
        tty.setraw(console)
        reader = threading.Thread(target=self._read_console, args=(screen,), daemon=True)
        reader.start()
        # The kernel reports a reboot of a process namespace as SIGHUP, and a power-off as SIGINT.
        while self._run_once(os.ttyname(console)) == -signal.SIGHUP and not self._plug_pulled:
            pass
        ended_at = time.time()
        os.close(console)
        reader.join(2)
        self.on_power_off()
        self.powered_off_at = ended_at

    def _run_once(self, console: str) -> int:
        self.boots += 1
        self._cgroup.mkdir()
        clocks = [
            f"--monotonic={-int(time.monotonic())}",
            f"--boottime={-int(time.clock_gettime(time.CLOCK_BOOTTIME))}",
        ]
        namespaces = ["--pid", "--mount", "--uts", "--ipc", "--cgroup", "--time", *clocks, "--fork", "--kill-child"]
        self._unshare = subprocess.Popen(
            [
                *("sh", "-c", f'echo $$ > {self._cgroup}/cgroup.procs && exec "$@"', "sh"),
                *("nsenter", f"--net=/run/netns/{self.port.name}", "unshare", *namespaces),
                *("sh", Path(__file__).with_name("boot.sh"), self._root, console, self.name, self._folder / "firmware"),
            ],
            stdin=subprocess.DEVNULL,
            env=_ENVIRONMENT,
            start_new_session=True,
        )
        status = self._unshare.wait()
        seal.remove_cgroup(self._cgroup)
        return status

    def _read_console(self, screen: int) -> None:
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
            while chunk := file.read(4096):
                self.console += chunk.decode(errors="replace")
