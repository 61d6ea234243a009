"""Enforces IAM policies, for the conditions that ours use. A call that a policy does not cover fails its test."""

import fnmatch
import re
from collections.abc import Iterator
from typing import Any

from werkzeug.wrappers import Request

from . import rules
from .ec2 import Ec2
from .records import tags_for
from .wire import ACCOUNT_ID, REGION

# The action, the resource, and the values of condition keys.
Need = tuple[str, str, dict[str, Any]]


def allows(policy: dict[str, Any], need: Need) -> bool:
    action, resource, offered = need
    context = {key: value for key, value in offered.items() if rules.is_set(key, action, resource)}
    return any(
        _like(action, statement["Action"])
        and _like(resource, statement["Resource"])
        and all(
            _holds(operator, context.get(key), wanted)
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
        for statement in policy["Statement"]
    )


def ec2_needs(ec2: Ec2, action: str, request: dict[str, Any]) -> Iterator[Need]:
    if action.startswith("Describe") or action in ("GetEbsDefaultKmsKeyId", "GetManagedPrefixListEntries"):
        yield f"ec2:{action}", "*", {}
    elif action == "CreateFleet":
        yield from _fleet_needs(ec2, request)
    elif action == "RunInstances":
        yield from _launch_needs(ec2, request)
    elif action == "CreateLaunchTemplate":
        yield from _creation_needs(action, "launch-template", request)
    elif "LaunchTemplateId" in request:
        template = ec2.template(request["LaunchTemplateId"])
        yield f"ec2:{action}", _arn("ec2", f"launch-template/{template.id}"), _keys("ResourceTag", template.tags)
    else:
        for id in request.get("InstanceIds") or request.get("Resources") or [request.get("InstanceId", "*")]:
            if id in ec2.records:
                changed = {"aws:TagKeys": [tag["Key"] for tag in request.get("Tags", ())]}
                yield (
                    f"ec2:{action}",
                    _arn("ec2", f"instance/{id}"),
                    _keys("ResourceTag", ec2.records[id].tags) | changed,
                )


def other_needs(service: str, action: str, request: Request) -> Iterator[Need]:
    body = request.get_json(force=True, silent=True) or {}
    if service == "s3":
        bucket, _, key = request.path[1:].partition("/")
        arn = f"arn:aws:s3:::{bucket}"
        if "delete" in request.args:
            yield from (
                ("s3:DeleteObject", f"{arn}/{key}", {})
                for key in re.findall(r"<Key>(.*?)</Key>", request.get_data(as_text=True))
            )
        elif key:
            yield f"s3:{'Get' if action == 'HEAD' else action.title()}Object", f"{arn}/{key}", {}
        else:
            yield "s3:ListBucket" if action == "GET" else "s3:*", arn, {"s3:prefix": request.args.get("prefix", "")}
    elif service == "lambda":
        function, _, rest = request.path.partition("/functions/")[2].partition("/")
        known = {("GET", "configuration"): "GetFunctionConfiguration", ("POST", "invocations"): "InvokeFunction"}
        yield f"lambda:{known.get((action, rest), '*')}", _arn(service, f"function:{function}"), {}
    elif service != "sts":
        name = str(body.get("Name"))
        resources = {
            "cloudformation": _arn(service, f"stack/{request.values.get('StackName')}/id"),
            "events": _arn(service, f"rule/{body.get('Name') or body.get('Rule')}"),
            "ssm": f"arn:aws:ssm:{REGION}:{'' if name.startswith('/aws/') else ACCOUNT_ID}:parameter{name}",
            "kms": str(body.get("KeyId")),
        }
        yield f"{service}:{action}", resources.get(service, "*"), {}


def disk_key_needs(key: str) -> Iterator[Need]:
    """What EC2 asks of KMS in the launcher's name, after it has accepted the launch."""
    for action in ("GenerateDataKeyWithoutPlaintext", "CreateGrant", "ReEncryptTo"):
        yield f"kms:{action}", key, {"kms:ViaService": f"ec2.{REGION}.amazonaws.com"}


def _fleet_needs(ec2: Ec2, request: dict[str, Any]) -> Iterator[Need]:
    """A fleet is checked on the resources that CreateFleet takes, and then starts its instances with RunInstances."""
    yield "ec2:CreateFleet", _arn("ec2", "fleet/*"), {}
    needs = [
        need
        for config in request["LaunchTemplateConfigs"]
        for override in config["Overrides"]
        for need in _launch_needs(ec2, ec2.version(config["LaunchTemplateSpecification"]) | override)
    ]
    for action, resource, context in needs:
        if action == "ec2:RunInstances" and rules.condition_keys("ec2:CreateFleet", resource) is not None:
            yield "ec2:CreateFleet", resource, context
    yield from needs


def _launch_needs(ec2: Ec2, settings: dict[str, Any]) -> Iterator[Need]:
    for kind in ("instance", "volume"):
        yield from _creation_needs("RunInstances", kind, settings)
    for kind in ("launch-template", "key-pair"):
        yield "ec2:RunInstances", _arn("ec2", f"{kind}/*"), {}
    # What is not named comes from the default VPC.
    for interface in settings.get("NetworkInterfaces") or [{"Groups": settings.get("SecurityGroupIds")}]:
        existing = interface.get("NetworkInterfaceId", "*")
        yield "ec2:RunInstances", _arn("ec2", f"network-interface/{existing}"), {"ec2:NetworkInterfaceID": existing}
        if existing == "*":
            subnet = interface.get("SubnetId") or settings.get("SubnetId", "subnet-default")
            yield "ec2:RunInstances", _arn("ec2", f"subnet/{subnet}"), {}
            for group in interface.get("Groups") or ["sg-default"]:
                yield "ec2:RunInstances", _arn("ec2", f"security-group/{group}"), {}
    snapshots = [disk.get("Ebs", {}).get("SnapshotId") for disk in settings.get("BlockDeviceMappings", ())]
    if image := ec2.images.get(settings.get("ImageId", "")):
        context = {"ec2:Owner": image.owner, "ec2:Public": image.public}
        yield "ec2:RunInstances", f"arn:aws:ec2:{REGION}::image/{image.id}", context
        # AWS does not say whether it checks an image's own snapshots, so a policy has to work if it does.
        snapshots.append(image.snapshot)
    owners = {each.snapshot: each.owner for each in ec2.images.values()}
    for snapshot in filter(None, snapshots):
        context = {"ec2:Owner": owners.get(snapshot, ACCOUNT_ID)}
        yield "ec2:RunInstances", f"arn:aws:ec2:{REGION}::snapshot/{snapshot}", context
    if role := settings.get("IamInstanceProfile", {}).get("Name"):
        yield "iam:PassRole", f"arn:aws:iam::{ACCOUNT_ID}:role/{role}", {"iam:PassedToService": "ec2.amazonaws.com"}


def _creation_needs(action: str, kind: str, settings: dict[str, Any]) -> Iterator[Need]:
    tags = _keys("RequestTag", tags_for(kind, settings))
    yield f"ec2:{action}", _arn("ec2", f"{kind}/*"), tags
    if tags:
        yield "ec2:CreateTags", _arn("ec2", f"{kind}/*"), tags | {"ec2:CreateAction": action}


def _holds(operator: str, value: Any, wanted: Any) -> bool:
    wanted = rules.as_list(wanted)
    checks = {
        "Null": lambda: wanted == [str(value is None).lower()],
        "StringEquals": lambda: value in wanted,
        "StringLike": lambda: value is not None and _like(value, wanted),
        "StringNotLike": lambda: value is None or not _like(value, wanted),
        "Bool": lambda: wanted == [str(value).lower()],
        "ForAllValues:StringEquals": lambda: set(value or ()) <= set(wanted),
    }
    return bool(checks[operator]())  # type: ignore[no-untyped-call]


def _like(value: str, patterns: str | list[str]) -> bool:
    return any(fnmatch.fnmatchcase(value, pattern) for pattern in rules.as_list(patterns))


def _keys(kind: str, tags: dict[str, str]) -> dict[str, Any]:
    return {f"aws:{kind}/{key}": value for key, value in tags.items()}


def _arn(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{REGION}:{ACCOUNT_ID}:{resource}"
