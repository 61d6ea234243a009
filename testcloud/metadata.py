"""One instance's metadata service, as AWS documents it with tokens required, and the ways it can fail."""

import contextlib
import json
import secrets
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

from condor_cloud_hooks.annex import format_time

PORT = 8169
Fault = Literal["503", "timeout", "garbage", "off", "no tags"]


class MetadataService:
    def __init__(self, identity: dict[str, str], tags: Callable[[], dict[str, str]] | None) -> None:
        self.identity, self.tags = identity, tags
        self.items = {"instance-id": identity["instanceId"], "instance-life-cycle": "on-demand"}
        self.user_data: bytes | None = None
        self.fault: Fault | None = None
        self.clock_offset_s = 0.0
        self.tokens_required = True
        # A changed tag shows only this long after it was first asked for. AWS states no bound.
        self.tag_lag_s = 0.0
        self._tag_history: list[tuple[float, dict[str, str]]] = []
        self.requests: list[str] = []
        self._tokens: dict[str, float] = {}
        self._servers: list[ThreadingHTTPServer] = []

    def serve(self, listener: socket.socket) -> None:
        server = ThreadingHTTPServer(("", 0), _Handler, bind_and_activate=False)
        server.socket.close()
        server.socket, server.service = listener, self  # type: ignore[attr-defined]
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def close(self) -> None:
        while self._servers:
            server = self._servers.pop()
            threading.Thread(target=lambda server=server: (server.shutdown(), server.server_close())).start()

    def give_role(self, name: str, key_id: str = "ASIATESTCLOUD", secret: str = "role-secret") -> None:
        keys = {"Code": "Success", "AccessKeyId": key_id, "SecretAccessKey": secret, "Token": "role-session"}
        self.items["iam/security-credentials/"] = name
        self.items[f"iam/security-credentials/{name}"] = json.dumps(keys | {"Expiration": "2100-01-01T00:00:00Z"})

    def announce_spot_interruption(self, at: float) -> None:
        self.items["spot/instance-action"] = json.dumps({"action": "terminate", "time": format_time(at)})

    def recommend_rebalance(self) -> None:
        self.items["events/recommendations/rebalance"] = json.dumps({"noticeTime": format_time(time.time())})

    def schedule_maintenance(self, at: float, state: str = "active") -> None:
        not_before = datetime.fromtimestamp(at, UTC).strftime("%d %b %Y %H:%M:%S GMT")
        event = {"NotBefore": not_before, "Code": "system-reboot", "EventId": "instance-event-1", "State": state}
        self.items["events/maintenance/scheduled"] = json.dumps([event])

    def set_group_state(self, state: str) -> None:
        self.items["autoscaling/target-lifecycle-state"] = state

    def expire_tokens(self) -> None:
        self._tokens.clear()

    def answer(self, method: str, path: str, headers: Any) -> tuple[int, str | bytes]:
        self.requests.append(path)
        if self.fault == "timeout":
            time.sleep(3)
        if self.fault in ("503", "timeout"):
            return 503, ""
        if self.fault == "off":
            return 403, ""
        if method == "PUT":
            ttl = headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
            if path != "/latest/api/token" or not ttl.isdecimal() or not 1 <= int(ttl) <= 21600:
                return 400, ""
            token = secrets.token_urlsafe()
            self._tokens[token] = time.monotonic() + int(ttl)
            return 200, token
        if self.tokens_required and self._tokens.get(headers.get("X-aws-ec2-metadata-token"), 0) < time.monotonic():
            return 401, ""
        if self.fault == "garbage":
            return 200, "<html>\x00 it works! {"
        text = self._read(path.lstrip("/").partition("/")[2])
        return (404, "Not Found") if text is None else (200, text)

    def _after_the_lag(self, tags: dict[str, str]) -> dict[str, str]:
        history, now = self._tag_history, time.monotonic()
        if not history or history[-1][1] != tags:
            history.append((now + self.tag_lag_s if history else 0, dict(tags)))
        return next(shown for due_at, shown in reversed(history) if due_at <= now)

    def _read(self, path: str) -> str | bytes | None:
        if path == "dynamic/instance-identity/document":
            return json.dumps(self.identity, indent=2, separators=(",", " : "))
        if path == "user-data":
            return self.user_data
        items = dict(self.items)
        if path.startswith("meta-data/tags") and self.tags and self.fault != "no tags":
            items |= {f"tags/instance/{key}": value for key, value in self._after_the_lag(self.tags()).items()}
        if not path.startswith("meta-data/"):
            return None
        path = path.removeprefix("meta-data/")
        if path in items:
            return items[path]
        folder = path.rstrip("/") + "/" if path else ""
        below = ["".join(item.removeprefix(folder).partition("/")[:2]) for item in items if item.startswith(folder)]
        return "\n".join(dict.fromkeys(below)) or None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Clients hang up on a timeout.
            super().handle()

    def finish(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().finish()

    def do_GET(self) -> None:
        status, text = self._service.answer(self.command, self.path, self.headers)
        body = text.encode() if isinstance(text, str) else text
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_GET

    def date_time_string(self, timestamp: float | None = None) -> str:
        return super().date_time_string(time.time() + self._service.clock_offset_s)

    def log_message(self, *_: Any) -> None:
        pass

    @property
    def _service(self) -> MetadataService:
        return self.server.service  # type: ignore[attr-defined, no-any-return]
