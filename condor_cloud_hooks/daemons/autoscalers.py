"""Runs an autoscaler for each CLOUD_ANNEX_AUTOSCALE_NAME knob."""

import contextlib
import shlex
import signal
import subprocess
import sys
import threading

from .. import condor

RESTART_S = 30
_PREFIX = "CLOUD_ANNEX_AUTOSCALE"


def wanted_commands(config: dict[str, str]) -> dict[str, str]:
    names = config.get(_PREFIX, "").replace(",", " ").split()
    # A knob's name cannot hold '-' or '.'.
    return {name: config.get(f"{_PREFIX}_{name.upper().replace('-', '_').replace('.', '_')}", "") for name in names}


def main() -> None:
    reconfigured = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: reconfigured.set())
    for ending in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(ending, lambda *_: sys.exit(0))
    running: dict[tuple[str, str], subprocess.Popen[bytes]] = {}
    try:
        while True:
            reconfigured.clear()
            with contextlib.suppress(condor.CondorError):
                wanted = wanted_commands(condor.read_config("MASTER")).items()
                for key in [key for key, child in running.items() if key not in wanted or child.poll() is not None]:
                    running[key].terminate()
                    running.pop(key).wait()
                for name, options in wanted - running.keys():
                    try:
                        command = [
                            sys.executable,
                            "-I",
                            "-m",
                            "condor_cloud_hooks",
                            "autoscale",
                            *shlex.split(options),
                            "--",
                            name,
                        ]
                        running[name, options] = subprocess.Popen(command)
                    except ValueError as error:
                        print(f"the options of the annex {name} cannot be read: {error}", flush=True)
            reconfigured.wait(RESTART_S)
    finally:
        for child in running.values():
            child.terminate()


if __name__ == "__main__":
    main()
