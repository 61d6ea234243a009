"""Who may do what: the names of the stack's resources, and every IAM policy."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...annex import Tag
from . import partitions
from .layout import Layout
from .sweeper import ENDS, REPORT_PARAMETER

STACK = "condor-cloud"
SWEEPER = "condor-cloud-sweeper"
# IAM does not count white space. A user's inline policies have only 2,048 characters.
MAX_MANAGED_POLICY_CHARS = 6144
# AWS with its verified providers, and the account that publishes Debian's images.
_PUBLISHERS = ["amazon", "136693071363"]
_LAUNCHER_READS = """
    ec2:DescribeImages ec2:DescribeInstances ec2:DescribeInstanceTypeOfferings ec2:DescribeInstanceTypes
    ec2:DescribeKeyPairs ec2:DescribeLaunchTemplateVersions ec2:DescribeNatGateways ec2:DescribeNetworkInterfaces
    ec2:DescribeRouteTables ec2:DescribeSpotPriceHistory ec2:DescribeSubnets ec2:DescribeVpcEndpoints
    ec2:GetEbsDefaultKmsKeyId ec2:GetManagedPrefixListEntries freetier:GetAccountPlanState kms:DescribeKey
    pricing:GetProducts servicequotas:GetAWSDefaultServiceQuota servicequotas:GetServiceQuota
"""
Policy = dict[str, Any]


@dataclass(frozen=True)
class Names:
    partition: str
    account_id: str
    region: str

    @property
    def bucket(self) -> str:
        return f"condor-cloud-{self.account_id}-{self.region}"

    @property
    def checkpoint_bucket(self) -> str:
        return f"condor-checkpoints-{self.account_id}-{self.region}"

    def role(self, kind: str, user: str) -> str:
        """Name a role and its instance profile. `kind` is "node", or "head" for a pool host."""
        return f"annex-{kind}-{self.region}-{user}"

    def s3_host(self, bucket: str) -> str:
        return f"{bucket}.s3.{self.region}.{partitions.named(self.partition).dns_suffix}"

    def arn(self, service: str, resource: str) -> str:
        region = "" if service in ("iam", "s3") else self.region
        return f"arn:{self.partition}:{service}:{region}:{'' if service == 's3' else self.account_id}:{resource}"


def user_prefix(user: str) -> str:
    return f"users/{user}/"


def node_policy(names: Names, user: str) -> Policy:
    return _policy(_allow("s3:GetObject", names.arn("s3", f"{names.bucket}/{user_prefix(user)}*")))


def checkpoint_user(bucket: str, prefix: str, user: str) -> str:
    return f"annex-checkpoints-{user}-{hashlib.sha256(f'{bucket}/{prefix}'.encode()).hexdigest()[:8]}"


def checkpoint_user_path(bucket: str) -> str:
    return f"/condor-cloud/{bucket}/"


def checkpoint_policy(partition: str, bucket: str, prefix: str) -> Policy:
    arn = f"arn:{partition}:s3:::{bucket}"
    return _policy(
        _allow("s3:GetObject s3:PutObject s3:DeleteObject", f"{arn}/{prefix}/*"),
        _allow("s3:ListBucket", arn, StringLike={"s3:prefix": f"{prefix}/*"}),
    )


def sweeper_policy(names: Names) -> Policy:
    def tagged(*tags: Tag) -> dict[str, Any]:
        return {"Null": {f"aws:ResourceTag/{tag}": "false" for tag in tags}}

    instances, ours = names.arn("ec2", "instance/*"), tagged(Tag.POOL, Tag.LAUNCHED_BY)
    return _policy(
        _allow("ec2:DescribeInstances ec2:DescribeLaunchTemplates ec2:DescribeAvailabilityZones", "*"),
        _allow("ec2:StopInstances", instances, **ours),
        _allow("ec2:TerminateInstances", instances, Null=ours["Null"] | {f"aws:ResourceTag/{Tag.POOL_HOST}": "true"}),
        _allow("ec2:DeleteLaunchTemplate", names.arn("ec2", "launch-template/*"), **tagged(Tag.LAUNCH_ID)),
        _allow("s3:ListBucket", names.arn("s3", names.bucket)),
        _allow("s3:DeleteObject", names.arn("s3", f"{names.bucket}/users/*.bundle")),
        _allow("s3:PutObject s3:DeleteObject", names.arn("s3", f"{names.bucket}/users/*{ENDS}*")),
        _allow("ssm:PutParameter", names.arn("ssm", f"parameter{REPORT_PARAMETER}")),
        _allow("logs:CreateLogStream logs:PutLogEvents", names.arn("logs", f"log-group:/aws/lambda/{SWEEPER}:*")),
    )


def launcher_policy(names: Names, user: str, layout: Layout, groups: Sequence[str]) -> Policy:
    """The least that a launching user needs. `groups` are the security groups that their instances may be in."""

    def ec2(*kinds: str) -> list[str]:
        return [names.arn("ec2", f"{kind}/*") for kind in kinds]

    theirs = {f"aws:ResourceTag/{Tag.LAUNCHED_BY}": user}
    as_themselves = {f"aws:RequestTag/{Tag.LAUNCHED_BY}": user}
    sweepable = {f"aws:RequestTag/{tag}": "false" for tag in (Tag.POOL, Tag.LEASE_EXPIRES)}
    parameters = [
        f"arn:{names.partition}:ssm:{names.region}::parameter/aws/service/*",
        names.arn("ssm", f"parameter{REPORT_PARAMETER}"),
    ]
    return _policy(
        _allow(_LAUNCHER_READS, "*"),
        _allow("cloudformation:DescribeStacks", names.arn("cloudformation", f"stack/{STACK}/*")),
        _allow("events:DescribeRule events:ListTargetsByRule", names.arn("events", f"rule/{SWEEPER}")),
        _allow("lambda:GetFunctionConfiguration", names.arn("lambda", f"function:{SWEEPER}")),
        _allow("ssm:GetParameter", parameters),
        _allow("ec2:CreateLaunchTemplate", ec2("launch-template"), StringEquals=as_themselves),
        _allow("ec2:CreateLaunchTemplateVersion ec2:DeleteLaunchTemplate", ec2("launch-template"), StringEquals=theirs),
        _allow("ec2:CreateFleet", ec2("fleet", "instance")),
        _allow("ec2:RunInstances", ec2("instance"), StringEquals=as_themselves, Null=sweepable),
        *_launch_parts(names, layout, groups),
        *_disk_key_use(names, layout.disk_key),
        _allow(
            "ec2:CreateTags",
            ec2("instance", "volume", "launch-template"),
            StringEquals={"ec2:CreateAction": ["RunInstances", "CreateFleet", "CreateLaunchTemplate"]},
        ),
        _allow(
            "ec2:CreateTags",
            ec2("instance"),
            StringEquals=theirs,
            **{
                "ForAllValues:StringEquals": {
                    "aws:TagKeys": [Tag.LEASE_EXPIRES, Tag.IDLE_TIMEOUT, Tag.STOP, Tag.RESERVATION]
                }
            },
        ),
        _allow(
            "ec2:TerminateInstances ec2:StopInstances ec2:StartInstances ec2:GetConsoleOutput",
            ec2("instance"),
            StringEquals=theirs,
        ),
        _allow(
            "iam:PassRole",
            [names.arn("iam", f"role/{names.role(kind, user)}") for kind in ("node", "head")],
            StringEquals={
                "iam:PassedToService": sorted({"ec2.amazonaws.com", partitions.named(names.partition).ec2_principal})
            },
        ),
        _allow("s3:PutObject s3:DeleteObject", names.arn("s3", f"{names.bucket}/{user_prefix(user)}*")),
        _allow("s3:ListBucket", names.arn("s3", names.bucket), StringLike={"s3:prefix": f"{user_prefix(user)}*"}),
    )


def size_of(policy: Policy) -> int:
    return len(json.dumps(policy, separators=(",", ":")))


def _launch_parts(names: Names, layout: Layout, groups: Sequence[str]) -> list[dict[str, Any]]:
    """What an instance may be made of. A launcher is root on it, and so reads every disk that it is given."""
    regional = f"arn:{names.partition}:ec2:{names.region}"
    own = [
        names.arn("ec2", f"{kind}/*") for kind in ("volume", "key-pair", "launch-template", "spot-instances-request")
    ]
    # Another account may have shared these.
    places = [f"{regional}:*:subnet/{subnet}" for subnet in layout.subnets]
    places += [f"{regional}:*:security-group/{group}" for group in groups]
    disks = [f"{regional}::image/{image}" for image in sorted(layout.images)]
    disks += sorted({f"{regional}::snapshot/{each}" for snapshots in layout.images.values() for each in snapshots})
    return [
        _allow("ec2:CreateFleet ec2:RunInstances", [*own, *places, *disks]),
        _allow("ec2:CreateFleet ec2:RunInstances", f"{regional}::image/*", Bool={"ec2:Public": "true"}),
        _allow("ec2:RunInstances", f"{regional}::snapshot/*", StringEquals={"ec2:Owner": _PUBLISHERS}),
        # An interface that exists already brings a subnet and groups of its own.
        _allow(
            "ec2:RunInstances",
            names.arn("ec2", "network-interface/*"),
            StringNotLike={"ec2:NetworkInterfaceID": "eni-*"},
        ),
    ]


def _disk_key_use(names: Names, key: str) -> list[dict[str, Any]]:
    if not key:
        return []
    through_ec2 = {"kms:ViaService": f"ec2.{names.region}.amazonaws.*"}
    return [
        # This reveals nothing, and asking for it directly is how a launch learns that the key may be used.
        _allow("kms:GenerateDataKeyWithoutPlaintext", key),
        _allow("kms:CreateGrant kms:Decrypt kms:ReEncrypt*", key, StringLike=through_ec2),
    ]


def _policy(*statements: dict[str, Any]) -> Policy:
    return {"Version": "2012-10-17", "Statement": list(statements)}


def _allow(actions: str, resources: str | list[str], **conditions: Any) -> dict[str, Any]:
    statement = {"Effect": "Allow", "Action": actions.split(), "Resource": resources}
    return statement | {"Condition": conditions} if conditions else statement
