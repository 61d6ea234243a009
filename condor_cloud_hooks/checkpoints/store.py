"""A place in an S3 server, named as HTCondor names it, and opened with one user's key."""

import functools
import os
import re
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import botocore.session
from botocore.config import Config

from ..annex import AnnexError, BadValue

DEFAULT_REGION = "us-east-1"
SIGNED_URL_S = 3600
_DELETIONS_AT_ONCE = 32


@dataclass(frozen=True)
class Key:
    id: str
    secret: str = field(repr=False)
    region: str = DEFAULT_REGION


@dataclass(frozen=True)
class Place:
    # Empty for AWS.
    server: str
    bucket: str
    # Without a slash at either end.
    prefix: str
    region: str = ""

    @classmethod
    def parse(cls, url: str) -> "Place":
        """Read s3://BUCKET/, s3://BUCKET.s3.REGION.amazonaws.com/ or s3://HOST[:PORT]/BUCKET/. A host has a dot."""
        match = re.fullmatch(r"s3://([a-z0-9.-]+(?::[0-9]+)?)(/[^\s\"'$\\]*)?", url)
        if not match:
            raise BadValue(f"{url[:80]!a} is not a store's URL: write s3://BUCKET/PREFIX or s3://HOST/BUCKET/PREFIX")
        host, path = match[1], (match[2] or "").strip("/")
        if on_aws := re.fullmatch(r"(.+)\.s3\.([a-z0-9-]+)\.amazonaws\.(?:com|com\.cn|eu)", host):
            return cls("", on_aws[1], path, on_aws[2])
        if "." not in host:
            return cls("", host, path)
        bucket, _, prefix = path.partition("/")
        if not bucket:
            raise BadValue(f"HTCondor takes {host} for a server, as it has a dot: write s3://{host}/BUCKET/PREFIX")
        return cls(host, bucket, prefix)

    def below(self, name: str) -> "Place":
        return replace(self, prefix=f"{self.prefix}/{name}".strip("/"))


@functools.cache
def _session() -> Any:
    return botocore.session.Session()


class Store:
    def __init__(self, place: Place, key: Key) -> None:
        self._s3 = _session().create_client(
            "s3",
            place.region or key.region,
            endpoint_url=f"https://{place.server}" if place.server else None,
            # Nodes trust the system's authorities, and so should this.
            verify=os.environ.get("AWS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile,
            aws_access_key_id=key.id,
            aws_secret_access_key=key.secret,
            config=Config(
                connect_timeout=5,
                read_timeout=15,
                retries={"mode": "standard"},
                max_pool_connections=_DELETIONS_AT_ONCE,
                # botocore's own defaults would sign URLs in a retired way, and for AWS's global endpoint.
                signature_version="s3v4",
                s3={"addressing_style": "path" if place.server else "virtual"},
            ),
        )

    def signed_url(self, method: str, place: Place, name: str) -> str:
        """A URL with which anyone can GET, or PUT, this one object for an hour."""
        operation = {"GET": "get_object", "PUT": "put_object"}[method]
        parameters = {"Bucket": place.bucket, "Key": f"{place.prefix}/{name}"}
        return str(self._s3.generate_presigned_url(operation, parameters, SIGNED_URL_S))

    def objects(self, place: Place) -> Iterator[dict[str, Any]]:
        if not place.prefix:
            raise AnnexError("a whole bucket is never listed or emptied")
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=place.bucket, Prefix=f"{place.prefix}/")
        return (item for page in pages for item in page.get("Contents", ()))

    def empty(self, place: Place) -> None:
        """One by one: some servers refuse a batch to a key that is limited to a prefix."""
        with ThreadPoolExecutor(_DELETIONS_AT_ONCE) as threads:
            keys = [item["Key"] for item in self.objects(place)]
            list(threads.map(lambda key: self._s3.delete_object(Bucket=place.bucket, Key=key), keys))

    def try_writing(self, place: Place) -> None:
        self._s3.put_object(Bucket=place.bucket, Key=f"{place.prefix}/.probe")
        self._s3.delete_object(Bucket=place.bucket, Key=f"{place.prefix}/.probe")
