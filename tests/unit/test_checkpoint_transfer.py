"""The plug-in, its tickets and the signer's checks, against a store in memory."""

import ast
import hashlib
import http.server
import io
import json
import os
import sys
import threading
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

from condor_cloud_hooks.annex import AnnexError
from condor_cloud_hooks.checkpoints import manifest, remote, shadow_hook, signer, ticket, transfer
from condor_cloud_hooks.checkpoints.job_ad import JobAd, format_attributes
from condor_cloud_hooks.checkpoints.store import Key, Place, Store
from condor_cloud_hooks.node import paths

TICKET = ticket.Ticket("1.0", "secret-token", "s3://b/alice/head_1.0_1", [], "", 30, "state", False, ["proxy"])
MANIFEST = Path(f"{manifest.PREFIX}0003")


class MemoryStore(http.server.ThreadingHTTPServer):
    """Takes only URLs of the current `signature`. Each of the next `cut_offs` downloads ends early."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.signature, self.cut_offs = {}, 0, 0

    def sign(self, _ticket, _method, names):
        return [f"http://127.0.0.1:{self.server_port}/{quote(name)}?{self.signature}" for name in names]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        store, (name, _, signature) = self.server, unquote(self.path[1:]).rpartition("?")
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if signature != str(store.signature):
            self.answer(403, f"<Code>AccessDenied</Code><Request>{self.path}</Request>".encode())
        elif self.command == "PUT":
            store.objects[name] = content
            self.answer(200, b"")
        elif name not in store.objects:
            self.answer(404, b"<Code>NoSuchKey</Code>")
        else:
            missing, store.cut_offs = min(store.cut_offs, 1), max(store.cut_offs - 1, 0)
            self.answer(200, store.objects[name], missing)

    do_GET = do_PUT

    def answer(self, status, body, missing_bytes=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) - missing_bytes])


@pytest.fixture
def store(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with MemoryStore() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(remote, "sign", server.sign)
        monkeypatch.setattr(remote, "PART_BYTES", 2**14)
        yield server
        server.shutdown()


def starters_manifest(files):
    entries = "".join(f"{hashlib.sha256(content).hexdigest()} *{name}\n" for name, content in files.items()).encode()
    return entries + f"{hashlib.sha256(entries).hexdigest()} *{MANIFEST}\n".encode()


def save(run=TICKET):
    """As the starter would. Returns the manifest that goes to the access point."""
    MANIFEST.write_bytes(starters_manifest({ticket.FILE_NAME: b""}))
    Path(ticket.FILE_NAME).touch()
    transfer.save(run)
    return MANIFEST.read_bytes()


def start_elsewhere(saved, run=TICKET, **inputs):
    os.mkdir("next")
    os.chdir("next")
    for name, text in inputs.items():
        Path(name).write_text(text)
    if saved:
        MANIFEST.write_bytes(saved)
    transfer.restore(run)


def test_file_of_many_parts_comes_back_although_a_download_is_cut_off(store):
    Path("state").write_bytes(content := os.urandom(80 * remote.PART_BYTES))
    saved = save()
    store.cut_offs = 1
    start_elsewhere(saved)
    assert (len(store.objects) > ticket.MAX_NAMES, Path("state").read_bytes() == content) == (True, True)
    assert max(map(len, store.objects.values())) < 3 * remote.PART_BYTES
    assert not MANIFEST.exists()


def test_expired_urls_are_signed_again(store):
    checkpoint = remote.Remote(TICKET, 3)
    checkpoint.put_part(0, b"a")
    store.signature += 1
    checkpoint.put_part(1, b"b")
    assert list(store.objects.values()) == [b"a", b"b"]


def test_refusal_is_reported_without_the_url(store, monkeypatch):
    monkeypatch.setattr(remote, "sign", lambda *arguments: [f"{url}-wrong" for url in store.sign(*arguments)])
    with pytest.raises(ticket.StoreError, match=r"the store answered 403 AccessDenied$"):
        remote.Remote(TICKET._replace(timeout_s=0), 3).put_part(0, b"a")


@pytest.mark.parametrize(("deleted", "cause"), [(True, "is missing"), (False, "fails its checksum")])
def test_damage_is_found_before_anything_is_restored(store, deleted, cause):
    Path("state").write_text("1")
    saved = save()
    store.objects = {name: content[:-1] + b"x" for name, content in store.objects.items() if not deleted}
    with pytest.raises(remote.Damaged, match=cause):
        start_elsewhere(saved)
    assert not Path("state").exists()


def test_failed_upload_leaves_no_manifest_to_resume_from(store):
    with pytest.raises(ticket.StoreError, match="state does not exist"):
        save()
    assert (MANIFEST.exists(), manifest.find(Path())) == (True, {})


def test_upload_that_never_began_is_not_taken_for_an_empty_checkpoint(store):
    with pytest.raises(remote.Damaged, match="never began"):
        start_elsewhere(starters_manifest({ticket.FILE_NAME: b""}))


def test_job_that_lists_nothing_keeps_its_earlier_files_and_leaves_out_inputs_and_secrets(store):
    run = TICKET._replace(files=None)
    start_elsewhere(b"", run, changed="old", unchanged="old", proxy="old")
    for name in ("changed", "new", "proxy", ".update.ad", ticket.FILE_NAME):
        Path(name).write_text("newer")
    start_elsewhere(save(run), run, changed="old", unchanged="old")
    save(run)
    assert manifest.top_files(manifest.read(MANIFEST)) == ["changed", "new"]


def test_names_are_split_at_commas_and_spaces(store):
    for name in ("a", "b", "c d"):
        Path(name).touch()
    save(TICKET._replace(files="a b, c d,"))
    assert manifest.top_files(manifest.read(MANIFEST)) == ["a", "b", "c d"]


def test_checkpoint_with_an_object_for_each_file_is_restored(store):
    files = {"state": b"1", "d/e/a b=%41é": b"2", "empty": b""}
    store.objects = {f"0003/{name}": content for name, content in files.items()}
    start_elsewhere(starters_manifest(files | {".cloud-annex-https.out": b"not as stored"}))
    assert {name: Path(name).read_bytes() for name in files} == files


def test_plug_in_has_the_syntax_of_python_3_6_and_needs_only_the_standard_library():
    with zipfile.ZipFile(io.BytesIO(shadow_hook.build_plugin())) as modules:
        trees = [ast.parse(modules.read(name), feature_version=(3, 6)) for name in modules.namelist()]
    imported = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert getattr(node, "level", 0) < 2
            imported |= {(getattr(node, "module", None) or name.name).partition(".")[0] for name in node.names}
    assert imported - sys.stdlib_module_names == {"checkpoints", *shadow_hook.PLUGIN_MODULES} - {"transfer"}


def test_plug_in_and_watchdog_agree_on_the_last_call():
    assert transfer.LAST_CALL == paths.LAST_CALL


def request(**changes):
    return json.dumps({"token": TICKET.token, "method": "PUT", "names": ["0003/a"]} | changes).encode()


def test_signer_takes_the_jobs_own_request():
    assert signer.check_request(request(), TICKET) == ("PUT", ["0003/a"])
    assert TICKET.token not in repr(TICKET)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (request(token="an earlier run's"), "not that of the job's current run"),
        (request(method="DELETE"), "GET or PUT"),
        (request(names=["0003/a"] * 65), "at most 64"),
        (request(names=["0003/../../head_2.0_1/0000/a"]), "not in one of the job's checkpoints"),
        (request(names=["/0003/a"]), "not in one of the job's checkpoints"),
        (request(names=[3]), "malformed"),
        (request(token=None), "malformed"),
        (b"[]", "malformed"),
        (b"\xff", "malformed"),
    ],
)
def test_signer_refuses(line, cause):
    with pytest.raises(AnnexError, match=cause):
        signer.check_request(line, TICKET)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://bucket/a", "https://bucket.s3.eu-north-1.amazonaws.com/a/0003/x"),
        ("s3://bucket.s3.eu-west-1.amazonaws.com/a", "https://bucket.s3.eu-west-1.amazonaws.com/a/0003/x"),
        ("s3://my.bucket.s3.eu-west-1.amazonaws.com/a", "https://s3.eu-west-1.amazonaws.com/my.bucket/a/0003/x"),
        ("s3://store.example:8443/bucket/a", "https://store.example:8443/bucket/a/0003/x"),
    ],
)
def test_urls_are_signed_for_the_buckets_region_with_no_header_but_the_host(url, expected):
    place = Place.parse(url)
    signed = Store(place, Key("id", "secret", "eu-north-1")).signed_url("PUT", place, "0003/x")
    query = parse_qs(urlsplit(signed).query)
    assert signed.partition("?")[0] == expected
    assert (query["X-Amz-Algorithm"], query["X-Amz-SignedHeaders"]) == (["AWS4-HMAC-SHA256"], ["host"])


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("<192.0.2.1:9618?addrs=192.0.2.1-9618&alias=a-1&noUDP&sock=schedd_1>", [("192.0.2.1", 9618)]),
        ("<192.0.2.1:9000?addrs=192.0.2.1-9000+[2001-db8--1]-9000>", [("192.0.2.1", 9000), ("2001:db8::1", 9000)]),
        ("<192.0.2.1:9618?PrivAddr=%3c10.0.0.1:9618%3fsock%3ds%3e>", [("192.0.2.1", 9618), ("10.0.0.1", 9618)]),
    ],
)
def test_signer_is_sought_wherever_the_schedd_listens(address, expected):
    assert shadow_hook.addresses(address) == expected


def test_job_ads_keep_their_bytes():
    line = b'Files = "zo\xe9, \xc3\xa9, \\"q\\", a\\b"\n'
    assert format_attributes({"Files": JobAd(b'Args = "two\nlines"\n\n' + line).string("files")}) == line
