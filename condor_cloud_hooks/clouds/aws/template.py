"""The CloudFormation template of a region's stack. Pure."""

import json
import re
from importlib import resources
from typing import Any

from . import partitions
from .layout import Layout, suffix
from .permissions import SWEEPER, Names, Policy, launcher_policy, node_policy, sweeper_policy
from .sweeper import REPORT_PARAMETER

CONDOR_PORT = 9618


def sweeper_source() -> str:
    package = resources.files("condor_cloud_hooks")
    sweeper = re.sub(r"(?m)^from \.+annex import .*\n", "", (package / "clouds" / "aws" / "sweeper.py").read_text())
    return (package / "annex.py").read_text() + sweeper


def pool_host_group_output(user: str) -> str:
    return f"HeadGroup{suffix(user)}"


def build(names: Names, layout: Layout) -> dict[str, Any]:
    parts = _storage(names) | _nodes(layout) | _sweeper(names)
    outputs: dict[str, Any] = {
        "Format": "1",
        "Bucket": {"Ref": "Bucket"},
        "LaunchTemplate": {"Ref": "LaunchTemplate"},
        "NodeGroup": {"Fn::GetAtt": ["NodeGroup", "GroupId"]},
        **layout.to_outputs(),
    }
    # CloudFormation may skip an update that changes outputs alone.
    parts["SweeperRole"]["Metadata"] = {"Layout": suffix(json.dumps(layout.to_outputs()))}
    for user in sorted(layout.users):
        parts |= _instance_role(names, "node", user, node_policy(names, user))
        if user in layout.ssh_from:
            parts |= _pool_host(names, layout, user)
            outputs[pool_host_group_output(user)] = {"Fn::GetAtt": [pool_host_group_output(user), "GroupId"]}
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "HTCondor annexes. Written by `condor_cloud setup`.",
        "Resources": parts,
        "Outputs": {key: {"Value": value} for key, value in outputs.items()},
    }


def _storage(names: Names) -> dict[str, Any]:
    blocks = ("BlockPublicAcls", "BlockPublicPolicy", "IgnorePublicAcls", "RestrictPublicBuckets")
    private = {"PublicAccessBlockConfiguration": dict.fromkeys(blocks, True)}
    buckets = {"Bucket": names.bucket, "CheckpointBucket": names.checkpoint_bucket}
    return {key: _resource("S3::Bucket", BucketName=name, **private) for key, name in buckets.items()}


def _nodes(layout: Layout) -> dict[str, Any]:
    return {
        "NodeGroup": _resource("EC2::SecurityGroup", GroupDescription="Annex nodes: nothing inbound", VpcId=layout.vpc),
        "LaunchTemplate": _resource(
            "EC2::LaunchTemplate",
            LaunchTemplateName="condor-cloud",
            LaunchTemplateData={
                "InstanceInitiatedShutdownBehavior": "terminate",
                "MetadataOptions": {
                    "HttpEndpoint": "enabled",
                    "HttpTokens": "required",
                    "HttpPutResponseHopLimit": 1,
                    "InstanceMetadataTags": "enabled",
                },
                "SecurityGroupIds": [{"Fn::GetAtt": ["NodeGroup", "GroupId"]}],
            },
        ),
    }


def _sweeper(names: Names) -> dict[str, Any]:
    return {
        "SweeperReport": _resource("SSM::Parameter", Name=REPORT_PARAMETER, Type="String", Value="{}"),
        # The role goes first at a teardown, or a last run could write the report anew.
        "SweeperRole": _role("lambda.amazonaws.com", sweeper_policy(names)) | {"DependsOn": "SweeperReport"},
        "SweeperLog": _resource("Logs::LogGroup", LogGroupName=f"/aws/lambda/{SWEEPER}", RetentionInDays=30),
        "Sweeper": _resource(
            "Lambda::Function",
            FunctionName=SWEEPER,
            Runtime="python3.13",
            Handler="index.handler",
            Code={"ZipFile": sweeper_source()},
            Role={"Fn::GetAtt": ["SweeperRole", "Arn"]},
            Environment={"Variables": {"BUCKET": names.bucket}},
            MemorySize=512,
            Timeout=300,
        ),
        "SweeperRule": _resource(
            "Events::Rule",
            Name=SWEEPER,
            ScheduleExpression="rate(1 minute)",
            State="ENABLED",
            Targets=[{"Id": "sweeper", "Arn": {"Fn::GetAtt": ["Sweeper", "Arn"]}}],
        ),
        "SweeperPermission": _resource(
            "Lambda::Permission",
            Action="lambda:InvokeFunction",
            FunctionName={"Ref": "Sweeper"},
            Principal="events.amazonaws.com",
            SourceArn={"Fn::GetAtt": ["SweeperRule", "Arn"]},
        ),
    }


def _pool_host(names: Names, layout: Layout, user: str) -> dict[str, Any]:
    """A pool host launches annexes with its role, so that no keys have to be copied to it."""
    groups = [f"${{{group}.GroupId}}" for group in ("NodeGroup", pool_host_group_output(user))]
    policy = launcher_policy(names, user, layout, groups)
    for statement in policy["Statement"]:
        if isinstance(statement["Resource"], list):
            statement["Resource"] = [{"Fn::Sub": arn} if "${" in arn else arn for arn in statement["Resource"]]
    policy["Statement"] += node_policy(names, user)["Statement"]
    nodes = {"SourceSecurityGroupId": {"Fn::GetAtt": ["NodeGroup", "GroupId"]}}
    return _instance_role(names, "head", user, policy) | {
        pool_host_group_output(user): _resource(
            "EC2::SecurityGroup",
            GroupDescription="Head of an HTCondor pool: SSH, and annex nodes",
            VpcId=layout.vpc,
            SecurityGroupIngress=[
                {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": layout.ssh_from[user]},
                {"IpProtocol": "tcp", "FromPort": CONDOR_PORT, "ToPort": CONDOR_PORT, **nodes},
            ],
        )
    }


def _instance_role(names: Names, kind: str, user: str, policy: Policy) -> dict[str, Any]:
    key, name = f"{kind.title()}{suffix(user)}", names.role(kind, user)
    return {
        f"{key}Role": _role(partitions.named(names.partition).ec2_principal, policy, RoleName=name),
        f"{key}Profile": _resource("IAM::InstanceProfile", InstanceProfileName=name, Roles=[{"Ref": f"{key}Role"}]),
    }


def _role(principal: str, policy: Policy, **properties: Any) -> dict[str, Any]:
    trust = {"Effect": "Allow", "Principal": {"Service": principal}, "Action": "sts:AssumeRole"}
    return _resource(
        "IAM::Role",
        AssumeRolePolicyDocument={"Version": "2012-10-17", "Statement": [trust]},
        Policies=[{"PolicyName": "condor-cloud", "PolicyDocument": policy}],
        **properties,
    )


def _resource(kind: str, **properties: Any) -> dict[str, Any]:
    return {"Type": f"AWS::{kind}", "Properties": properties}
