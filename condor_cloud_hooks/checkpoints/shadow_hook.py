"""The shadow's hook. It runs as the job's owner before each start, and writes the run's ticket and plug-in.

What it prints changes the ad of this run alone. From HTCondor 24.7 the shadow has listed the input files before it
runs the hook, so the queue's ad has to name them: see `routing`.
"""

import hashlib
import io
import os
import re
import secrets
import shlex
import ssl
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .. import atomic, condor
from ..annex import AnnexError
from . import manifest, paths, ticket
from .job_ad import JobAd, format_attributes
from .routing import HOOK_KEYWORD

PLUGIN_MODULES = ("archive", "manifest", "remote", "ticket", "transfer")
_TIMEOUT_KNOB, _DEFAULT_TIMEOUT_S = "CLOUD_ANNEX_CHECKPOINT_TIMEOUT_SECONDS", 180
_HOLD = 1


def prepare(job: JobAd, config: Mapping[str, str]) -> dict[str, str | int | None]:
    """Write the ticket and the plug-in to the job's spool, and return the attributes for this run."""
    spool = paths.job_spool(config, job.integer("ClusterId"), job.integer("ProcId"))
    folder = spool / paths.RUN_FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    atomic.write(folder / ticket.FILE_NAME, _issue_ticket(job, config).dumps(), 0o600)
    atomic.write(folder / ticket.PLUGIN_NAME, build_plugin(), 0o755)
    attributes: dict[str, str | int | None] = {
        "TransferCheckpoint": ticket.FILE_NAME,
        # Some starters run a plug-in by the very path given here, so it is the one in the job's folder.
        "TransferPlugins": f"{job.string('TransferPlugins')};{ticket.SCHEME}={ticket.PLUGIN_NAME}",
        "HookKeyword": job.string("CloudAnnexHookKeyword"),
    }
    return attributes | _resume_attributes(job, manifest.find(spool))


def _resume_attributes(job: JobAd, manifests: dict[int, Path]) -> dict[str, str | int | None]:
    if not manifests:
        return {}
    newest = max(manifests)
    # The queue can be one behind after a crash, and the next upload would then overwrite the newest checkpoint.
    attributes: dict[str, str | int | None] = {"CheckpointNumber": max(newest, job.integer("CheckpointNumber"))}
    if job.string("TransferOutput") is None:
        # A file from an earlier run is output even if this run leaves it alone.
        restored = manifest.top_files(manifest.read(manifests[newest]))
        attributes["TransferIntermediate"] = ",".join(name for name in restored if not re.search(r"[\n\r\\]", name))
        # Without this an older shadow would replace that list with the names in the spool. The starter ignores it.
        attributes["SpooledOutputFiles"] = ""
    return attributes


def _issue_ticket(job: JobAd, config: Mapping[str, str]) -> ticket.Ticket:
    timeout = config.get(_TIMEOUT_KNOB, str(_DEFAULT_TIMEOUT_S))
    if not timeout.isdecimal():
        raise AnnexError(f"{_TIMEOUT_KNOB} is {timeout!r}: set it to a number of seconds")
    listed = job.string("TransferCheckpoint")
    return ticket.Ticket(
        job=f"{job.integer('ClusterId')}.{job.integer('ProcId')}",
        token=secrets.token_hex(32),
        folder=f"{_destination(job)}/{(job.string('GlobalJobId') or '').replace('#', '_')}",
        addresses=addresses(Path(config["SCHEDD_ADDRESS_FILE"]).read_text().partition("\n")[0]),
        certificate_sha256=hashlib.sha256(ssl.PEM_cert_to_DER_cert(paths.SIGNER_CERTIFICATE.read_text())).hexdigest(),
        timeout_s=int(timeout),
        files=job.string("TransferOutput") if listed is None else listed,
        preserve_relative_paths=job.is_true("PreserveRelativePaths"),
        excluded=[os.path.basename(job.string("x509userproxy") or "")],
    )


def _destination(job: JobAd) -> str:
    destination = job.string("CheckpointDestination") or ""
    if not destination.startswith(f"{ticket.SCHEME}://"):
        raise AnnexError("the job's CheckpointDestination is no longer in the store: undo that edit, or resubmit it")
    return destination.replace(ticket.SCHEME, "s3", 1).rstrip("/")


def addresses(daemon_address: str) -> list[tuple[str, int]]:
    """The hosts and ports in an address like <192.0.2.1:9618?addrs=192.0.2.1-9618+[2001-db8--1]-9618&sock=schedd>."""
    first, _, query = daemon_address.strip("<> ").partition("?")
    fields = {name: unquote(value) for name, _, value in (field.partition("=") for field in query.split("&"))}
    others = [re.sub(r"-(?=\d+$|[^\[]*\])", ":", other) for other in fields.get("addrs", "").split("+")]
    private = fields.get("PrivAddr", "").strip("<>")
    parsed = [urlsplit(f"//{address}") for address in (first, *others, private)]
    return list(dict.fromkeys((each.hostname, each.port) for each in parsed if each.hostname and each.port))


def build_plugin() -> bytes:
    """The plug-in as one executable file."""
    program = io.BytesIO()
    program.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(program, "w", zipfile.ZIP_DEFLATED) as modules:
        modules.writestr("__main__.py", "from checkpoints.transfer import main\nmain()\n")
        for name in ("__init__", *PLUGIN_MODULES):
            modules.writestr(f"checkpoints/{name}.py", (resources.files(__package__) / f"{name}.py").read_bytes())
    return program.getvalue()


def _run_displaced_hook(ad: bytes, config: Mapping[str, str]) -> bytes:
    """A job has one shadow hook. Run the one that it would have without the store, and return what that prints."""
    keyword = (JobAd(ad).string("CloudAnnexHookKeyword") or config.get("SHADOW_DEFAULT_JOB_HOOK_KEYWORD", "")).upper()
    knob = f"{keyword}_HOOK_SHADOW_PREPARE_JOB"
    if knob not in config or keyword == HOOK_KEYWORD:
        return b""
    done = subprocess.run(
        [config[knob], *shlex.split(config.get(f"{knob}_ARGS", ""))], input=ad, stdout=subprocess.PIPE
    )
    changes = b"".join(line + b"\n" for line in done.stdout.splitlines() if line.strip())
    if JobAd(changes).integer("HookStatusCode", done.returncode):
        sys.stdout.buffer.write(changes)
        sys.exit(done.returncode)
    return changes


def main() -> None:
    ad, changes = sys.stdin.buffer.read().rstrip(b"\n") + b"\n", b""
    try:
        config = condor.read_config("SHADOW")
        changes = _run_displaced_hook(ad, config)
        attributes = prepare(JobAd(ad + changes), config)
    except (AnnexError, OSError) as error:
        attributes = {"HookStatusCode": _HOLD, "HookStatusMessage": f"The checkpoint store: {error}"}
    sys.stdout.buffer.write(changes + format_attributes(attributes))


if __name__ == "__main__":
    main()
