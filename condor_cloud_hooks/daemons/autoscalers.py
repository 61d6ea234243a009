"""Runs an autoscaler for each annex in CLOUD_ANNEX_AUTOSCALE. New options replace good ones once they check out."""

import contextlib
import json
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping

from .. import atomic, condor
from ..launcher import autoscaler_knobs
from ..launcher.autoscaler_knobs import AutoscalerKnobs, Refused
from ..ledger import files
from ..pool.site import Site

RESTART_S = 30
CHECK_WAIT_S = 120
_GOOD_OPTIONS = "autoscaler-options.json"


class Supervisor:
    def __init__(self, site: Site) -> None:
        self._file = files.site_folder(site) / _GOOD_OPTIONS
        self._running: dict[tuple[str, str], subprocess.Popen[bytes]] = {}
        # The last options of each annex that checked out.
        self._good: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self._good = json.loads(self._file.read_text())

    def follow(self, knobs: AutoscalerKnobs) -> None:
        """Nodes may need renewing, so an annex without good options tries its new ones at once."""
        usable = {name: options for name, options in knobs.options.items() if name not in knobs.problems}
        refused, good_before = {}, self._good
        self._good = {name: options for name, options in self._good.items() if name in knobs.options}
        self._run(usable | self._good)
        for name, options in knobs.options.items():
            if options != self._good.get(name):
                if problem := knobs.problems.get(name) or _check(name, options):
                    refused[name] = Refused(options, problem, name in self._good)
                else:
                    self._good[name] = options
                    self._run(usable | self._good)
        for name in (name for name, each in refused.items() if each != autoscaler_knobs.refused().get(name)):
            print(f"the options of the annex {name} are refused: {refused[name].problem}", flush=True)
        with contextlib.suppress(OSError):  # A full disk must not stop the autoscalers.
            autoscaler_knobs.set_refused(refused)
            if self._good != good_before or not self._file.exists():
                self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
                atomic.write(self._file, json.dumps(self._good), 0o600)

    def stop(self) -> None:
        for child in self._running.values():
            child.terminate()

    def _run(self, wanted: Mapping[str, str]) -> None:
        for key in [
            key for key, child in self._running.items() if key not in wanted.items() or child.poll() is not None
        ]:
            self._running[key].terminate()
            self._running.pop(key).wait()
        for name, options in wanted.items() - self._running.keys():
            with contextlib.suppress(ValueError):  # The check says what is wrong with its quotes.
                self._running[name, options] = subprocess.Popen(_command(name, options))


def _command(name: str, options: str, *more: str) -> list[str]:
    return [sys.executable, "-I", "-m", "condor_cloud_hooks", "autoscale", *more, *shlex.split(options), "--", name]


def _check(name: str, options: str) -> str:
    try:
        done = subprocess.run(_command(name, options, "--check"), capture_output=True, text=True, timeout=CHECK_WAIT_S)
    except ValueError as error:
        return f"they cannot be read ({error}): mend their quotes"
    except subprocess.TimeoutExpired:
        return f"the cloud did not answer within {CHECK_WAIT_S} s"
    return (done.stderr.strip().rpartition("\n")[2].partition(": ")[2] or "the check failed") if done.returncode else ""


def main() -> None:
    reconfigured = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: reconfigured.set())
    for ending in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(ending, lambda *_: sys.exit(0))
    supervisor = Supervisor(Site.load())
    try:
        while True:
            reconfigured.clear()
            with contextlib.suppress(condor.CondorError):
                supervisor.follow(autoscaler_knobs.read(condor.read_config("MASTER")))
            reconfigured.wait(RESTART_S)
    finally:
        supervisor.stop()


if __name__ == "__main__":
    main()
