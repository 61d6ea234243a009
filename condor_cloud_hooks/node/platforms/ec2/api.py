"""The node's rare calls to AWS: its bundle, and leaving an Auto Scaling group."""

import json
import os
import re
from contextlib import closing
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ....annex import AnnexError, BadValue
from ... import paths
from ..platform import Identity
from .metadata import Metadata

DOWNLOAD_TIMEOUT_S = 5
GROUP_CALL_TIMEOUT_S = 3


def download(url: str, identity: Identity, metadata: Metadata, max_bytes: int) -> bytes:
    match = re.fullmatch(r"(?i:s3)://([a-z0-9][a-z0-9.-]{1,62})/([ -~]{1,1024})", url)
    if not match:
        raise BadValue.of(url, "an S3 URL: write s3://BUCKET/KEY")
    try:
        s3 = _connect("s3", identity.region, metadata, DOWNLOAD_TIMEOUT_S)
        with closing(s3.get_object(Bucket=match[1], Key=match[2])["Body"]) as body:
            return bytes(body.read(max_bytes))
    except (BotoCoreError, ClientError) as error:
        raise AnnexError(str(error)) from None


def leave_group(identity: Identity, metadata: Metadata) -> None:
    if metadata.group_state() in ("InService", "Standby"):
        groups = _connect("autoscaling", identity.region, metadata, GROUP_CALL_TIMEOUT_S)
        groups.terminate_instance_in_auto_scaling_group(InstanceId=identity.id, ShouldDecrementDesiredCapacity=True)


def _connect(service: str, region: str, metadata: Metadata, timeout_s: float) -> Any:
    """Make a client that tries each call once."""
    os.environ.update(json.loads(paths.CLOUD_ENVIRONMENT.read_text()))
    # botocore would ask the metadata service through the proxy, so the role's keys are read for it.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    config = Config(connect_timeout=timeout_s, read_timeout=timeout_s, retries={"total_max_attempts": 1})
    return botocore.session.Session().create_client(service, region, config=config, **metadata.role_keys())
