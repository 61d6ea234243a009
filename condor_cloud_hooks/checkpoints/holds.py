"""Jobs that the store has held: why, and going back from a damaged checkpoint."""

import re
from collections.abc import Mapping
from pathlib import Path

from .. import condor
from ..annex import AnnexError
from ..pool import queue
from ..pool.jobs import HELD
from . import manifest, paths

_FAILED_TO_CHECKPOINT = 36


def upload_failures(user: str | None, shadow_log: Path) -> dict[str, str]:
    """Find the cause of each failed upload that holds a job. HTCondor's hold reason leaves it out."""
    held = f"CloudAnnexStore =?= true && HoldReasonCode =?= {_FAILED_TO_CHECKPOINT}"
    if user:
        held += f" && Owner == {condor.literal(user)}"
    jobs = [f"{ad['ClusterId']}.{ad['ProcId']}" for ad in queue.job_ads(held, ["ClusterId", "ProcId"])]
    logs = (log for log in (shadow_log.with_suffix(".old"), shadow_log) if jobs and log.exists())
    text = "".join(log.read_text(errors="replace") for log in logs)
    causes = dict(re.findall(r"\((\d+\.\d+)\) .*\|Error: (.*?) \( URL", text))
    return {job: causes.get(job, f"{shadow_log} no longer says why") for job in jobs}


def roll_back(cluster: int, process: int, config: Mapping[str, str]) -> int | None:
    """Forget a held job's newest checkpoint, and release it. Gives the number of the one that it will resume from."""
    job = f"{cluster}.{process}"
    if not list(queue.job_ads(f"ClusterId == {cluster} && ProcId == {process} && JobStatus == {HELD}", ["JobStatus"])):
        raise AnnexError(f"this access point has no held job {job}: check the id, or run `condor_hold {job}` first")
    manifests = manifest.find(paths.job_spool(config, cluster, process))
    if not manifests:
        raise AnnexError(f"job {job} has no checkpoint in the store, or is not yours: see `condor_cloud checkpoints`")
    manifests.pop(max(manifests)).unlink()
    condor.run("condor_release", job)
    return max(manifests, default=None)
