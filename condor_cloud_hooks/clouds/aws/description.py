"""What is known of AWS without its SDK."""

import re
from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

from ...annex import BadValue
from ...arguments import argument_type, split_words
from ..cloud import BillingTerms, Cloud

if TYPE_CHECKING:
    from ..provider import Provider

# EBS bills by the second against a 30-day month.
HOURS_PER_MONTH = 720


def _parse_type(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", text):
        raise BadValue.of(text, "an instance type such as m6i.large")
    return text


def _parse_tag(text: str) -> tuple[str, str]:
    # The metadata service refuses to show other keys, and the launch then fails.
    match = re.fullmatch(r"(?!(?i:aws:|htcondor:)|\.\.?=|_index=)([\w+.,:@-]{1,128})=(.{0,256})", text, re.ASCII)
    if not match:
        raise BadValue.of(
            text,
            "a tag: write KEY=VALUE, with a key of letters, digits and +-.,_:@ that does not start with "
            "aws: or htcondor:, and a value of 256 characters at most",
        )
    return match[1], match[2]


def _parse_images(text: str) -> list[str]:
    images = text.replace(",", " ").split() or [""]
    for image in images:
        if not re.fullmatch(r"ami-[0-9a-f]{8,17}|(resolve:ssm:)?/[\w./-]+", image, re.ASCII):
            raise BadValue.of(
                image, "an image: write its id, such as ami-0123456789abcdef0, or the SSM parameter that holds it"
            )
    return images


def _add_setup_options(setup: ArgumentParser) -> None:
    add = setup.add_argument
    add("--vpc", help="default: the default VPC, or that of the subnets")
    add("--subnet", type=split_words, action="extend", default=[], help="default: one in each zone")
    add("--ssh-from", metavar="CIDR", help="let the user run `pool create`, with SSH from there")
    images: dict[str, Any] = {"type": argument_type(_parse_images), "action": "extend", "default": [], "metavar": "AMI"}
    add("--image", help="a private image that launchers may boot; repeatable, and kept", **images)
    add("--forget-image", help="one that they may no longer boot", **images)
    add("--print-policy", action="store_true", help="only print the IAM policy that the user needs")


def _connect(region: str | None, fallback_region: str | None) -> "Provider":
    from .provider import AwsProvider  # Late: it imports the SDK.

    return AwsProvider(region, fallback_region)


AWS = Cloud(
    name="AWS",
    platform="EC2",
    storage="S3",
    # The disk is gp3 in us-east-1.
    billing=BillingTerms(minimum_billed_s=60, usual_disk_per_gib=0.08 / HOURS_PER_MONTH),
    instance_id_pattern="i-[0-9a-f]+",
    listing_lag_s=15,
    listing_retention_s=3000,  # AWS says about an hour.
    max_user_data_bytes=16384,
    boot_packages="python3-botocore",
    default_type_help="m6i.large, or one like it that the account may launch in the region",
    parse_type=_parse_type,
    parse_tag=_parse_tag,
    add_setup_options=_add_setup_options,
    connect=_connect,
)
