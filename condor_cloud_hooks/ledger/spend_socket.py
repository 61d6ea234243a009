"""How an ordinary user learns their own spend from the site's ledger, which only root can read."""

import contextlib
import json
import pwd
import socket
import socketserver
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..annex import AnnexError
from ..pool.site import Site
from . import statement
from .allowances import Allowances
from .budget import Budget, Period, Scope, Span, Standing
from .enforcement import annexes_to_enforce
from .ledger import Ledger
from .statement import SpendQuery, StatementLine

SOCKET = Path("/run/condor-cloud-accountant/spend")
WAIT_S = 60
_REQUEST_WAIT_S = 2
_MAX_REQUEST_BYTES = 1000


class OwnSpend(NamedTuple):
    lines: list[StatementLine]
    # Of the user's own budgets, each with its annex.
    standings: list[tuple[str, Standing]]


def ask(query: SpendQuery) -> OwnSpend | None:
    """Return None if no accountant runs on this machine."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(WAIT_S)
        try:
            connection.connect(str(SOCKET))
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        connection.sendall(json.dumps([query.by, query.span, query.annex]).encode() + b"\n")
        answer = json.loads(connection.makefile().read() or '{"problem": "it gave no answer"}')
    if "problem" in answer:
        raise AnnexError(f"the accountant cannot tell your spend: {answer['problem']}")
    lines = [StatementLine(tuple(names), dollars) for names, dollars, _ in answer["lines"]]
    standings = [
        (annex, Standing(Budget(dollars, Period(period), Scope(scope), holder), *figures))
        for annex, ((dollars, period, scope, holder), *figures) in answer["standings"]
    ]
    return OwnSpend(lines, standings)


def is_served() -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(str(SOCKET)) == 0


def serve(current_site: Callable[[], Site]) -> None:
    """Answer in a thread, one user at a time. The kernel says who asks."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = _REQUEST_WAIT_S

        def handle(self) -> None:
            credentials = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3I"))
            with contextlib.suppress(OSError):  # The user has gone.
                request = self.rfile.readline(_MAX_REQUEST_BYTES)
                try:
                    answer = _answer(current_site(), struct.unpack("3I", credentials)[1], request)._asdict()
                except (AnnexError, LookupError, TypeError, ValueError, OverflowError) as error:
                    answer = {"problem": str(error)}
                self.wfile.write(json.dumps(answer).encode())

    SOCKET.parent.mkdir(exist_ok=True)
    SOCKET.parent.chmod(0o755)
    SOCKET.unlink(missing_ok=True)
    server = socketserver.UnixStreamServer(str(SOCKET), Handler)
    SOCKET.chmod(0o666)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": WAIT_S}, daemon=True).start()


def _answer(site: Site, uid: int, request: bytes) -> OwnSpend:
    by, span, annex = json.loads(request)
    if by not in statement.VIEWS:
        raise ValueError("there is no such view")
    if not Ledger.exists(site):
        return OwnSpend([], [])
    owner, now = f"{pwd.getpwuid(uid).pw_name}@{site.config.get('UID_DOMAIN')}", time.time()
    query = SpendQuery(by, Span(*map(float, span)), annex and str(annex), owner)
    with contextlib.closing(Ledger.open(site)) as ledger:
        names = [name for name in annexes_to_enforce(ledger) if annex in (None, name)]
        standings = [
            (name, each.standing(now)) for name in names for each in Allowances(ledger, name, now).of(owner, "")
        ]
        return OwnSpend(statement.draw_up(ledger, query, now).lines, standings)
