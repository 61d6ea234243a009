"""One region of an AWS account, through boto3's usual credentials, proxies and endpoints."""

import os
import threading
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore.config import Config
from botocore.credentials import CredentialProvider, Credentials

from ...annex import AnnexError
from ...node.platforms.ec2.addresses import IPV4_METADATA, IPV6_METADATA, METADATA_VARIABLE
from ..errors import NoSettings
from . import sudo

# Retries reuse a call's parameters, and so its client token.
_CONFIG = Config(retries={"mode": "standard", "total_max_attempts": 8}, connect_timeout=10, read_timeout=120)
_CONDOR_ANNEX_REGION = "us-east-1"


class Account:
    def __init__(self, region: str | None = None, fallback_region: str | None = None) -> None:
        _keep_metadata_off_proxies()
        self._session = new_session()
        self._callers: dict[str, str] = {}
        if (person := sudo.caller()) and not _has_own_settings(self._session):
            borrowed = sudo.CallersSettings(person)
            self._session.get_component("credential_provider").insert_before("env", borrowed)
            self._callers = borrowed.settings
        configured = self._session.get_config_variable("region") or self._callers.get("region")
        self.region: str = region or configured or fallback_region or default_region()
        if not self.region:
            raise NoSettings("no AWS region is set: give --region, or run `aws configure`")
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def client(self, service: str, region: str = "") -> Any:
        key = (service, region or self.region)
        with self._lock:
            if key not in self._clients:
                self._clients[key] = self._session.create_client(
                    *key,
                    config=_CONFIG,
                    endpoint_url=self._callers.get("endpoint_url"),
                    verify=self._callers.get("ca_bundle"),
                )
            return self._clients[key]

    def each(self, service: str, operation: str, items: str, **parameters: Any) -> list[Any]:
        """Call a paged operation, and gather the items of every page."""
        pages = self.client(service).get_paginator(operation).paginate(**parameters)
        return [item for page in pages for item in page.get(items, ())]

    @cached_property
    def identity(self) -> tuple[str, str]:
        """The partition and the account id."""
        _, partition, _, _, account_id, *_ = self.client("sts").get_caller_identity()["Arn"].split(":")
        return partition, account_id


def new_session() -> Any:
    session = botocore.session.Session()
    session.get_component("credential_provider").insert_before("iam-role", _KeyFiles())
    return session


def default_region() -> str:
    """The region that condor_annex assumed, for a user who has its key files. Empty for anyone else."""
    return _CONDOR_ANNEX_REGION if _KeyFiles.paths() else ""


def _has_own_settings(session: Any) -> bool:
    files = (Path(session.get_config_variable(name)).expanduser() for name in ("config_file", "credentials_file"))
    return any(file.exists() for file in files) or bool(_KeyFiles.paths())


class _KeyFiles(CredentialProvider):  # type: ignore[misc]
    """The files in which condor_annex users keep their keys."""

    METHOD = "condor-key-files"

    @staticmethod
    def paths() -> list[Path]:
        files = [Path.home() / ".condor" / name for name in ("publicKeyFile", "privateKeyFile")]
        return files if all(os.access(file, os.R_OK) for file in files) else []

    def load(self) -> Any:
        keys = [file.read_text(encoding="utf-8-sig", errors="replace").strip() for file in self.paths()]
        if not all(key.isascii() and len(key.split()) == 1 for key in keys):
            raise AnnexError("~/.condor/publicKeyFile and privateKeyFile must each hold one key, and nothing else")
        return Credentials(*keys, method=self.METHOD) if keys else None


def _keep_metadata_off_proxies() -> None:
    endpoints = (IPV4_METADATA, IPV6_METADATA, os.environ.get(METADATA_VARIABLE, ""))
    listed = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    if listed != ["*"]:
        hosts = [*listed, *(urlsplit(endpoint).netloc for endpoint in endpoints)]
        os.environ["no_proxy"] = ",".join(dict.fromkeys(filter(None, hosts)))
