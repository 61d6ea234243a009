"""The file transfer plug-in. The starter runs it in the job's folder: before the job starts, and at each checkpoint.

HTCondor would hand it single files, without their modes, folders or links. So the job's ad lists only the ticket
as a stand-in. The plug-in archives the real one, and rewrites the manifest before the starter sends that.
"""

import argparse
import json
import os
import re
import sys
import tarfile
import threading
import time
from pathlib import Path
from typing import IO, NoReturn, cast

from . import archive, manifest, ticket
from .remote import Damaged, PartReader, PartWriter, Remote
from .ticket import StoreError, Ticket

# The watchdog of an annex node makes this file when it is too late for a checkpoint.
LAST_CALL = Path("/run/condor-cloud/watchdog/last-call")
# The size and time of each input file at the start, by which a change is seen.
_INPUTS = Path(".cloud-annex-inputs")
_NOT_THE_JOBS = re.compile(
    r"\.{0,2}cloud-annex-(store|https|ticket|inputs)(\.in|\.out)?|_condor_checkpoint_MANIFEST\.\d+|\.chirp\.config"
    r"|\.(job|machine|update|execution_overlay)\.ad(\.tmp)?|\.(condor|docker)_.*|\.starter\.log(\.old)?"
)
_RESULT_BYTES = 2048
_reporting = threading.Lock()


def save(run: Ticket) -> int:
    """Upload a checkpoint, and return its size in bytes."""
    number, manifest_file = max(manifest.find(Path()).items())
    # The starter has added the job's standard output and error, unless they are streamed.
    streams = [entry.name for entry in manifest.read(manifest_file)]
    # The starter sends the manifest even if the upload fails.
    manifest.invalidate(manifest_file)
    excluded = {name for name in os.listdir() if _NOT_THE_JOBS.fullmatch(name)} | set(map(_local, run.excluded))
    listed = streams + (_changed_files() if run.files is None else _split(_local(run.files)))
    members = archive.select(listed, run.preserve_relative_paths, excluded)
    writer = PartWriter(Remote(run, number))
    archive.pack(members, cast("IO[bytes]", writer))
    top_files = [name for name, member in members.items() if "/" not in name and os.path.isfile(member.source)]
    manifest.write(manifest_file, writer.finish(), sorted(top_files))
    return writer.tell()


def restore(run: Ticket) -> None:
    """Download the checkpoint whose manifest the shadow has sent, if there is one."""
    inputs = _fingerprints()
    for number, manifest_file in manifest.find(Path()).items():
        entries, remote = manifest.read(manifest_file), Remote(run, number)
        if manifest.parts(entries):
            archive.unpack(cast("IO[bytes]", PartReader(remote, manifest.parts(entries))))
        elif ticket.FILE_NAME in manifest.top_files(entries):
            raise Damaged("its upload never began")
        else:
            _restore_single_files(remote, [entry for entry in entries if not _NOT_THE_JOBS.fullmatch(entry.name)])
        for name in manifest.top_files(entries):  # They stay in the checkpoint even if the job leaves them alone.
            inputs.pop(name, None)
        # Otherwise the starter would look for the parts among the job's files.
        manifest_file.unlink()
    _INPUTS.write_text(json.dumps(inputs))


def _restore_single_files(remote: Remote, entries: "list[manifest.Entry]") -> None:
    """Restore a checkpoint that has one object for each file, as release 0.1.0 stored them."""
    for index, entry in enumerate(entries):
        archive.make_room(entry.name)
        Path(entry.name).parent.mkdir(parents=True, exist_ok=True)
        with open(entry.name, "wb") as file:
            remote.get(entries, index, file)


def _fingerprints() -> "dict[str, list[int]]":
    found = {name: os.lstat(name) for name in os.listdir()}
    return {name: [status.st_size, status.st_mtime_ns] for name, status in found.items()}


def _changed_files() -> "list[str]":
    """What HTCondor takes from a job that lists nothing: new and changed files, but no folders."""
    inputs = json.loads(_INPUTS.read_text())
    return [name for name, now in _fingerprints().items() if now != inputs.get(name) and not os.path.isdir(name)]


def _split(files: str) -> "list[str]":
    """Commas separate names. So do spaces, except in the name of a file that exists."""
    items = [item.strip() for item in files.split(",")]
    return [name for item in items for name in ([item] if os.path.lexists(item) else item.split())]


def _local(text: str) -> str:
    """A name from the ticket as this Python spells it, whose locale may not be UTF-8."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _finish(results: Path, error: str = "", size_bytes: int = 0) -> NoReturn:
    """Report to the starter, and exit without waiting for requests that are still under way."""
    _reporting.acquire()
    printable = re.sub(r'[^ -~]|["\\|]', "?", error)[: _RESULT_BYTES // 2]
    outcome = f'TransferSuccess = false; TransferError = "{printable}"' if error else "TransferSuccess = true"
    result = (
        f'[ TransferFileName = "checkpoint"; TransferProtocol = "{ticket.SCHEME}";'
        f' TransferUrl = "{ticket.SCHEME}://checkpoint"; TransferTotalBytes = {size_bytes}; {outcome} ]'
    )
    # HTCondor 23.9 leaves this file behind, and takes it for the job's output if its size or time ever changes.
    results.write_text(result.ljust(_RESULT_BYTES))
    os.utime(results, (0, 0))
    sys.stderr.flush()
    os._exit(1 if error else 0)


def _give_up_at_last_call(results: Path) -> None:
    """The starter hears no signal while it uploads. If the node ended meanwhile, the job would wait out its lease."""
    time.sleep(0.5)
    while not os.path.exists(LAST_CALL):
        time.sleep(0.5)
    _finish(results, "The upload was not done when the node had to end.")


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-infile", type=Path, required=True)
    parser.add_argument("-outfile", type=Path, required=True)
    parser.add_argument("-upload", action="store_true")
    options = parser.parse_args()
    results = options.outfile.absolute()
    try:
        os.chdir(results.parent)
        options.infile.unlink()
        run = ticket.load(Path(ticket.FILE_NAME))
        if options.upload:
            threading.Thread(target=_give_up_at_last_call, args=(results,), daemon=True).start()
            _finish(results, size_bytes=save(run))
        restore(run)
        _finish(results)
    except Damaged as error:
        advice = f"To resume from the one before, run: condor_cloud checkpoints rollback {run.job}"
        _finish(results, f"The checkpoint is damaged ({error}). {advice}")
    except (StoreError, OSError, tarfile.TarError) as error:
        _finish(results, f"The checkpoint was not {'stored' if options.upload else 'restored'}: {error}")
