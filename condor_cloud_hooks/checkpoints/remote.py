# ruff: noqa: UP037
"""One checkpoint's objects in the store, as a node reaches them: through signed URLs, with retries."""

import hashlib
import http.client
import io
import random
import re
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, TypeVar

from . import manifest
from .manifest import Entry
from .ticket import MAX_NAMES, StoreError, Ticket, sign

PART_BYTES = 16 * 2**20
PARTS_AT_ONCE = 3
_SILENCE_S = 60
_LONGEST_PAUSE_S = 15
Result = TypeVar("Result")


class Damaged(StoreError):
    """What is stored is not what was uploaded."""


class Remote:
    """Uploads parts of an archive, or downloads the objects that a manifest lists."""

    def __init__(self, ticket: Ticket, number: int) -> None:
        self._ticket, self._number = ticket, number
        self._urls: "dict[str, str]" = {}
        self._signing = threading.Lock()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_default_certs()

    def put_part(self, index: int, content: bytes) -> str:
        """Upload one part, and return its SHA-256 sum."""
        names = [manifest.part_name(index + ahead) for ahead in range(MAX_NAMES)]
        self._retry(lambda: self._open("PUT", names, content).close())
        return hashlib.sha256(content).hexdigest()

    def get(self, entries: "list[Entry]", index: int, file: "IO[bytes]") -> None:
        """Download one of the entries into a file, and check its sum."""
        names = [entry.name for entry in entries[index : index + MAX_NAMES]]
        if self._retry(lambda: self._download(names, file)) != entries[index].sha256:
            raise Damaged(f"{names[0]} fails its checksum")

    def _download(self, names: "list[str]", file: "IO[bytes]") -> str:
        file.seek(0)
        file.truncate()
        digest = hashlib.sha256()
        with self._open("GET", names) as response:
            for block in iter(lambda: response.read(2**20), b""):
                digest.update(block)
                file.write(block)
            if response.length:
                raise ConnectionError("the download was cut off")
        return digest.hexdigest()

    def _open(self, method: str, names: "list[str]", content: "bytes | None" = None) -> http.client.HTTPResponse:
        """Send a request for the first name. The others come next, so they are signed along with it."""
        with self._signing:
            if names[0] not in self._urls:
                signed = sign(self._ticket, method, [f"{self._number:04}/{name}" for name in names])
                self._urls.update(zip(names, signed))  # noqa: B905
            url = self._urls[names[0]]
        request = urllib.request.Request(url, content, {"Content-Type": "application/octet-stream"}, method=method)
        try:
            response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=_SILENCE_S, context=self._tls)
        except urllib.error.HTTPError as error:
            # The rest of S3's answer can quote the signature.
            with error:
                said = re.findall(r"<(?:Code|Message)>([^<]*)", error.read(4096).decode(errors="replace"))
            if method == "GET" and "NoSuchKey" in said:
                raise Damaged(f"{names[0]} is missing") from None
            raise StoreError(f"the store answered {error.code} {': '.join(said)}") from None
        return response

    def _retry(self, attempt: "Callable[[], Result]") -> Result:
        give_up_at, pause_s = None, 0.5
        while True:
            try:
                return attempt()
            except Damaged:
                raise
            except (StoreError, OSError, http.client.HTTPException) as error:
                give_up_at = give_up_at or time.monotonic() + self._ticket.timeout_s
                if time.monotonic() >= give_up_at:
                    raise StoreError(f"after {self._ticket.timeout_s} s of retries: {error}") from None
            with self._signing:  # The URLs may have expired, or their key may have been replaced.
                self._urls.clear()
            time.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


class PartWriter:
    """A file that uploads what is written to it, part by part, so that no copy of a checkpoint is ever on disk."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._threads = ThreadPoolExecutor(PARTS_AT_ONCE)
        self._uploads: "list[Future[str]]" = []
        self._part = io.BytesIO()
        self._written = 0

    def write(self, data: bytes) -> int:
        self._written += self._part.write(data)
        if self._part.tell() >= PART_BYTES:
            self._upload()
        return len(data)

    def tell(self) -> int:
        return self._written

    def finish(self) -> "list[str]":
        """Wait for every upload, and return the parts' sums."""
        if self._part.tell():
            self._upload()
        return [upload.result() for upload in self._uploads]

    def _upload(self) -> None:
        if len(self._uploads) >= PARTS_AT_ONCE:
            self._uploads[-PARTS_AT_ONCE].result()
        self._uploads.append(self._threads.submit(self._remote.put_part, len(self._uploads), self._part.getvalue()))
        self._part = io.BytesIO()


class PartReader:
    """A file that reads the parts in order. No byte of a part is handed on before its sum is checked."""

    def __init__(self, remote: Remote, parts: "list[Entry]") -> None:
        self._remote, self._parts = remote, parts
        self._threads = ThreadPoolExecutor(PARTS_AT_ONCE)
        self._waiting = deque(range(len(parts)))
        self._downloads: "deque[Future[io.BytesIO]]" = deque()
        self._part = io.BytesIO()

    def read(self, size: int) -> bytes:
        data = self._part.read(size)
        while not data and (self._waiting or self._downloads):
            while self._waiting and len(self._downloads) < PARTS_AT_ONCE:
                self._downloads.append(self._threads.submit(self._download, self._waiting.popleft()))
            self._part = self._downloads.popleft().result()
            data = self._part.read(size)
        return data

    def _download(self, index: int) -> io.BytesIO:
        part = io.BytesIO()
        self._remote.get(self._parts, index, part)
        part.seek(0)
        return part
