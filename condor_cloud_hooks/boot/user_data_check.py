"""Starts HTCondor once the user's own user data has worked, and otherwise ends the instance.

The user data carries this file to the instance, so it may import nothing of the package. It runs after cloud-init.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

STATUS = Path("/run/cloud-init/status.json")
OUTPUT = Path("/var/log/cloud-init-output.log")
# cloud-init only warns of these, though they mean that a part was not carried out.
_SKIPPED_PART = re.compile(
    r"Failed loading yaml|Failed at merging|Failed calling handler|Unhandled .*userdata|Ignoring jinja"
    r"|Boothooks script .* error|Activate mounts: FAIL|Failed (during execution of|to render)| for url: "
)


def failure(status: Any) -> str:
    """The first thing that cloud-init failed to do; empty if all went well."""
    stages = [status["v1"][name] for name in ("init", "modules-config", "modules-final")]
    for stage in stages:
        warnings = [text for texts in stage.get("recoverable_errors", {}).values() for text in texts]
        for problem in [*stage["errors"], *filter(_SKIPPED_PART.search, warnings)]:
            return str(problem)
    return "" if all(stage["finished"] for stage in stages) else "it did not finish"


def _explain() -> str:
    try:
        problem = failure(json.loads(STATUS.read_text()))
        if "scripts_user" in problem or "scripts-user" in problem:
            final_stage = OUTPUT.read_text(errors="replace").rpartition("running 'modules:final'")[2]
            # Its first line, and the line of the warning, are cloud-init's own.
            printed = final_stage.partition("[WARNING]")[0].splitlines()[1:-1]
            return "a script exited with an error; its last output: " + (" ".join(printed[-2:]) or "none")
    except (OSError, ValueError, KeyError) as error:
        problem = f"its result is unreadable: {error!r}"
    return problem and f"cloud-init says {problem}"


def main(done_mark: str, ending: str) -> None:
    problem = _explain()
    if problem:
        try:
            printable = re.sub(r"[^!-~]+", " ", problem)[:400]
            Path("/dev/console").write_text(f"\n{ending}the user data failed: {printable}\n")
        finally:
            subprocess.run(["systemctl", "poweroff", "--no-block"], check=True)
    else:
        Path(done_mark).touch()
        subprocess.run(["systemctl", "start", "--no-block", "condor"], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
