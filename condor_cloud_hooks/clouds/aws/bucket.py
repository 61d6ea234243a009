"""The stack's bucket, which holds each launching user's bundles and builds."""

import shlex
from collections import defaultdict
from collections.abc import Iterable

from ...annex import AnnexError
from ..storage import StoredBundle, annex_folder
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
    try:
        bucket = stack.load(account).bucket
    except AnnexError:  # No stack: launched by other tools.
        return []
    prefix = user_prefix(user) + annex_folder(pool, name)
    listed = account.each("s3", "list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix)
    return [StoredBundle(f"s3://{bucket}/{item['Key']}", item["LastModified"].timestamp()) for item in listed]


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
