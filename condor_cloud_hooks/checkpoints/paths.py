"""Where the access point keeps the store's keys, and each job's manifests and ticket."""

from collections.abc import Mapping
from pathlib import Path

KEYS = Path("/etc/condor/cloud-annex-keys")
# A user's name never starts with a dot, so these cannot collide with a user's folder.
SIGNER_CERTIFICATE = KEYS / ".signer.crt"
SIGNER_KEY = KEYS / ".signer.key"
# Within a job's spool: the ticket and the plug-in of its current run.
RUN_FOLDER = ".cloud-annex"
_SPOOL_FOLDERS = 10_000


def job_spool(config: Mapping[str, str], cluster: int, process: int) -> Path:
    folder = Path(config["SPOOL"], str(cluster % _SPOOL_FOLDERS), str(process % _SPOOL_FOLDERS))
    return folder / f"cluster{cluster}.proc{process}.subproc0"
