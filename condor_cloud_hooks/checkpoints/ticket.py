"""The ticket that one run of a job carries instead of a key, and how it is traded for signed URLs."""

import hashlib
import json
import socket
import ssl
import struct
from pathlib import Path
from typing import NamedTuple

FILE_NAME = ".cloud-annex-ticket"
# Hidden, so that a job that clears its folder with `rm *` keeps it.
PLUGIN_NAME = ".cloud-annex-store"
# HTCondor gives URLs with this scheme to the plug-in. With s3:// the shadow would be asked to sign them.
SCHEME = "cloudannex"
# The signer's name behind HTCondor's shared port.
SOCKET_NAME = "cloud_annex_signer"
JOB_ID_BYTES = 32
MAX_NAMES = 64
_SHARED_PORT_CONNECT = 75
_TIMEOUT_S = 20


class StoreError(Exception):
    """Its text is for the job's owner, and holds neither the token nor a signed URL."""


class Ticket(NamedTuple):
    # CLUSTER.PROCESS
    job: str
    token: str
    # The s3:// URL of the job's folder in the store. Nothing outside it is signed.
    folder: str
    # The access point's hosts and ports, in the order to try them.
    addresses: "list[tuple[str, int]]"
    certificate_sha256: str
    # For how long a failing request is tried again.
    timeout_s: int
    # What the job lists as its checkpoint, or None for every file that it has changed.
    files: "str | None"
    preserve_relative_paths: bool
    # Files of the job's that never belong in a checkpoint.
    excluded: "list[str]"

    def __repr__(self) -> str:
        return f"<the ticket of job {self.job}>"

    def dumps(self) -> str:
        return json.dumps(self._asdict())


def load(file: Path) -> Ticket:
    return Ticket(**json.loads(file.read_text()))


def sign(ticket: Ticket, method: str, names: "list[str]") -> "list[str]":
    """Ask the access point for signed URLs of objects in the job's folder."""
    request = json.dumps({"token": ticket.token, "method": method, "names": names})
    with _connect(ticket) as connection, connection.makefile("rb") as replies:
        connection.sendall(f"{request}\n".encode())
        line = replies.readline()
    if not line.endswith(b"\n"):
        raise StoreError("the access point's signer hung up")
    reply = json.loads(line.decode())
    if "error" in reply:
        raise StoreError(f"the access point refused to sign: {reply['error']}")
    return list(reply["urls"])


def _connect(ticket: Ticket) -> ssl.SSLSocket:
    failures = []
    for host, port in ticket.addresses:
        try:
            return _connect_to(host, port, ticket)
        except OSError as error:
            failures.append(f"{host}:{port}: {error}")
    raise StoreError(f"the access point's signer (CLOUD_ANNEX_SIGNER) does not answer ({'; '.join(failures)})")


def _connect_to(host: str, port: int, ticket: Ticket) -> ssl.SSLSocket:
    # The certificate is pinned by the ticket, so no authority has to vouch for it.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with socket.create_connection((host, port), _TIMEOUT_S) as plain:
        plain.sendall(_shared_port_request() + ticket.job.encode().ljust(JOB_ID_BYTES))
        connection = context.wrap_socket(plain)
    if hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest() != ticket.certificate_sha256:
        connection.close()
        raise ConnectionError("its certificate is not the one in the job's ticket")
    return connection


def _shared_port_request() -> bytes:
    """One message in HTCondor's wire format: the command, whom to reach, who asks, no deadline, no more arguments."""
    names = f"{SOCKET_NAME}\0{PLUGIN_NAME}\0".encode()
    body = struct.pack("!q", _SHARED_PORT_CONNECT) + names + struct.pack("!qq", -1, 0)
    return struct.pack("!?I", True, len(body)) + body
