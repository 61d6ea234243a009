"""The signer: trades a running job's ticket for signed URLs. condor_master runs it on an access point, as root.

It opens no port: condor_shared_port hands it connections. Each gets a process of its own, which reads only the job's
id as root, and then becomes the job's owner. So it can sign with no other user's key.
"""

import hmac
import json
import os
import pwd
import re
import signal
import socket
import socketserver
import ssl
import subprocess
import sys
import syslog
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .. import atomic, condor
from ..annex import AnnexError
from ..clouds.aws.errors import AWS_ERRORS, explain
from . import keys, paths, routing, ticket
from .store import Key, Place, Store

_CONNECTION_S = 20
_MAX_REQUEST_BYTES = 2**19


def check_request(line: bytes, issued: ticket.Ticket) -> tuple[str, list[str]]:
    """The method and the objects' names, if the request has the job's token and stays within the job's folder."""
    try:
        request = json.loads(line)
        token, method, names = request["token"].encode(), request["method"], list(request["names"])
        steps = [name.encode().split(b"/") for name in names]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise AnnexError("the request is malformed") from None
    if not hmac.compare_digest(token, issued.token.encode()):
        raise AnnexError("the ticket is not that of the job's current run")
    if method not in ("GET", "PUT") or len(names) > ticket.MAX_NAMES:
        raise AnnexError(f"a request is to GET or PUT at most {ticket.MAX_NAMES} objects")
    if any(len(path) < 2 or not path[0].isdigit() or b".." in path for path in steps):
        raise AnnexError("an object is not in one of the job's checkpoints")
    return method, names


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = 500
    request_queue_size = 4096

    def __init__(self, config: Mapping[str, str]) -> None:
        self._config = config
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(paths.SIGNER_CERTIFICATE, paths.SIGNER_KEY)
        self._socket_file = _socket_folder(config) / ticket.SOCKET_NAME
        self._socket_file.unlink(missing_ok=True)
        super().__init__(str(self._socket_file), socketserver.BaseRequestHandler)

    def service_actions(self) -> None:
        """Keep the socket's file new, or condor_preen deletes it. If it is gone, fail, and be started again."""
        super().service_actions()
        os.utime(self._socket_file)

    def finish_request(self, request: socket.socket | tuple[bytes, socket.socket], client_address: object) -> None:
        """Serve one connection, in a process of its own."""
        assert isinstance(request, socket.socket)
        self.socket.close()
        signal.alarm(_CONNECTION_S)
        try:
            plain = _receive_connection(request)
            spool = paths.job_spool(self._config, *_read_job_id(plain))
            owner = _become_owner(spool)
            with self._tls.wrap_socket(plain, server_side=True) as connection, connection.makefile("rb") as lines:
                reply = _answer(lines.readline(_MAX_REQUEST_BYTES), spool, owner)
                connection.sendall(f"{json.dumps(reply)}\n".encode())
        except (AnnexError, OSError) as error:
            syslog.syslog(f"condor-cloud signer: dropped a connection: {error}")


def _socket_folder(config: Mapping[str, str]) -> Path:
    """Where condor_shared_port looks for a daemon that is not one of HTCondor's own."""
    named = config.get("DAEMON_SOCKET_DIR", "auto")
    folder = Path(config["LOCK"], "daemon_sock") if named == "auto" else Path(named)
    if not folder.exists():
        folder.mkdir()
        os.chown(folder, folder.parent.stat().st_uid, folder.parent.stat().st_gid)
    return folder


def _receive_connection(shared_port: socket.socket) -> socket.socket:
    """The node's connection, which follows a header that says nothing else."""
    while True:
        data, descriptors, _, _ = socket.recv_fds(shared_port, 64, 1)
        if descriptors:
            connection = socket.socket(fileno=descriptors[0])
            connection.setblocking(True)
            return connection
        if not data:
            raise AnnexError("condor_shared_port passed no connection")


def _read_job_id(connection: socket.socket) -> tuple[int, int]:
    found = re.fullmatch(rb"(\d+)\.(\d+) *", connection.recv(ticket.JOB_ID_BYTES, socket.MSG_WAITALL))
    if not found:
        raise AnnexError("it does not start with a job's id")
    return int(found[1]), int(found[2])


def _become_owner(spool: Path) -> str:
    """Give up root for the user who owns a job's spool, and return that user's name."""
    try:
        owner = pwd.getpwuid(spool.stat().st_uid)
    except KeyError:
        raise AnnexError(f"{spool} belongs to no user") from None
    if owner.pw_uid == 0:
        raise AnnexError(f"{spool} belongs to root, who has no jobs")
    os.setgroups([])
    os.setgid(owner.pw_gid)
    os.setuid(owner.pw_uid)
    return owner.pw_name


def _answer(line: bytes, spool: Path, owner: str) -> dict[str, str | list[str]]:
    try:
        issued = ticket.load(spool / paths.RUN_FOLDER / ticket.FILE_NAME)
        method, names = check_request(line, issued)
        folder = Place.parse(issued.folder)
        store = Store(folder, keys.load(owner))
        return {"urls": [store.signed_url(method, folder, name) for name in names]}
    except AnnexError as error:
        return {"error": str(error)}
    except AWS_ERRORS as error:
        return {"error": explain(error)}


def make_certificate() -> None:
    """Make the signer's TLS certificate, unless it has one. Tickets pin it, so nothing checks its name or dates."""
    if paths.SIGNER_CERTIFICATE.exists() and paths.SIGNER_KEY.exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 36500"
        command += " -subj /CN=cloud-annex-signer -keyout key -out certificate"
        try:
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise AnnexError(f"the signer's certificate cannot be made ({error}): install openssl") from None
        paths.KEYS.mkdir(exist_ok=True)
        atomic.write(paths.SIGNER_KEY, Path(folder, "key").read_bytes(), 0o400)
        atomic.write(paths.SIGNER_CERTIFICATE, Path(folder, "certificate").read_bytes())


def main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        config = condor.read_config("SCHEDD")
        make_certificate()
        keys.register_cleanup(config)
        if os.fork() == 0:  # The schedd may take its time, and signing must not wait for it.
            routing.adopt_queued_jobs(config)
            os._exit(0)
        # botocore reads its model of S3 here, once, and not for each connection.
        Store(Place("", "bucket", ""), Key("id", "secret")).signed_url("GET", Place("", "bucket", ""), "name")
        _Server(config).serve_forever(poll_interval=5)
    except (AnnexError, OSError) as error:
        syslog.syslog(syslog.LOG_ERR, f"condor-cloud signer: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
