"""The stack's bucket, which holds each launching user's bundles, builds and records."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote, unquote

from ...annex import AnnexError
from ..storage import Mark, StoredBundle, annex_folder
from . import stack
from .account import Account
from .permissions import user_prefix

_BATCH = 1000
_DOWNLOAD = """import sys, botocore.session
region, bucket, key, file = sys.argv[1:]
body = botocore.session.Session().create_client("s3", region).get_object(Bucket=bucket, Key=key)["Body"]
open(file, "wb").write(body.read())"""


def split_url(url: str) -> tuple[str, str]:
    """Split one of our own s3:// URLs into the bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def download_command(region: str, url: str) -> str:
    return shlex.join(["python3", "-c", _DOWNLOAD, region, *split_url(url)]) + ' "$1"'


def bundles(account: Account, user: str, pool: str, name: str) -> list[StoredBundle]:
    return [StoredBundle(*found) for found in list_folder(account, user_prefix(user) + annex_folder(pool, name))]


def marks(account: Account, kind: Mark, user: str, name: str) -> list[str]:
    """The text is in the key, as a launcher may list objects and not read them."""
    return [unquote(url.rpartition("/")[2]) for url, _ in list_folder(account, _marks_folder(kind, user, name))]


def set_mark(account: Account, kind: Mark, user: str, name: str, text: str | None) -> None:
    bucket, folder = stack.load(account).bucket, _marks_folder(kind, user, name)
    key = folder + quote(text or "", safe="")
    if text:
        put(account, bucket, key, b"")
    delete_urls(account, [url for url, _ in list_folder(account, folder) if split_url(url)[1] != key])


def list_folder(account: Account, prefix: str, start_after: str = "") -> list[tuple[str, float]]:
    """List each object's URL, and when it was written."""
    try:
        bucket = stack.load(account).bucket
    except AnnexError:  # No stack: launched by other tools.
        return []
    after = {"StartAfter": start_after} if start_after else {}
    listed = account.each("s3", "list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix, **after)
    return [(f"s3://{bucket}/{item['Key']}", item["LastModified"].timestamp()) for item in listed]


def _marks_folder(kind: Mark, user: str, name: str) -> str:
    return f"{user_prefix(user)}{kind}/annex-{name}/"


def delete_urls(account: Account, urls: Iterable[str]) -> None:
    keys = defaultdict(list)
    for bucket, key in map(split_url, urls):
        keys[bucket].append(key)
    for bucket in keys:
        delete(account, bucket, keys[bucket])


def put(account: Account, bucket: str, key: str, content: bytes) -> None:
    account.client("s3").put_object(Bucket=bucket, Key=key, Body=content)


def delete_all(account: Account, bucket: str, prefix: str) -> None:
    delete(
        account,
        bucket,
        [item["Key"] for item in account.each("s3", "list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix)],
    )


def delete(account: Account, bucket: str, keys: list[str]) -> None:
    s3 = account.client("s3")
    for start in range(0, len(keys), _BATCH):
        batch = {"Objects": [{"Key": key} for key in keys[start : start + _BATCH]], "Quiet": True}
        if errors := s3.delete_objects(Bucket=bucket, Delete=batch).get("Errors"):
            raise AnnexError(f"s3://{bucket}/{errors[0]['Key']} could not be deleted: {errors[0].get('Message')}")
