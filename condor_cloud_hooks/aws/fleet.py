"""The launch call: one instant fleet over all types and subnets, with every tag set by the call."""

import base64
import contextlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tenacity

from ..annex import Tag
from .account import Account
from .catalog import Image, InstanceType
from .errors import AWS_ERRORS, BROKEN, THROTTLED, code_of
from .network import Subnet
from .stack import Stack

# A new template, or a new version of one, is not visible to every part of EC2 at once.
_NOT_YET_VISIBLE = re.compile(r"InvalidLaunchTemplate(Id|Name)\.(Version)?NotFound.*")
_PATIENCE: dict[str, Any] = {"stop": tenacity.stop_after_attempt(6), "wait": tenacity.wait_exponential(0.5)}


@dataclass(frozen=True)
class Shape:
    """One kind of instance that the fleet may choose."""

    type: InstanceType
    image: Image
    disk_gib: int
    # The most that it can cost an hour, and what it costs now. Both include the disk.
    highest_price: float | None
    price: float | None
    # Those that offer the type.
    zones: frozenset[str]


@dataclass(frozen=True)
class Order:
    launch_id: str
    shapes: Sequence[Shape]
    subnets: Sequence[Subnet]
    # Instances, or CPUs.
    amount: int
    by_cpus: bool
    spot: bool
    role: str
    tags: Mapping[str, str]
    user_data: bytes
    key_name: str | None = None
    # Replaces settings of the stack's launch template.
    settings: Mapping[str, Any] = field(default_factory=dict)

    def subnets_for(self, shape: Shape) -> list[Subnet]:
        return [subnet for subnet in self.subnets if subnet.zone in shape.zones]

    def amount_of(self, started: "Started") -> int:
        sizes = {shape.type.name: shape.type.cpus if self.by_cpus else 1 for shape in self.shapes}
        return sum(sizes[name] for name in started.types.values())


@dataclass(frozen=True)
class Started:
    # The type of each instance, by id.
    types: dict[str, str]
    # EC2's message by error code. A full launch can come with some.
    errors: dict[str, str]


def launch(account: Account, stack: Stack, order: Order) -> Started:
    ec2, base = account.client("ec2"), base_settings(account, stack)
    user_data = {"UserData": base64.b64encode(order.user_data).decode()}
    first, *others = (base | settings(order, shape) | user_data for shape in order.shapes)
    # A fleet cannot set user data or a role, so each launch has a template of its own, with a version for each type.
    made = ec2.create_launch_template(ClientToken=f"{order.launch_id}-template", **template_request(order, first))
    template_id = made["LaunchTemplate"]["LaunchTemplateId"]
    try:
        versions = [1]
        for number, data in enumerate(others):
            version = _once_visible(
                ec2.create_launch_template_version,
                LaunchTemplateId=template_id,
                ClientToken=f"{order.launch_id}-version-{number}",
                LaunchTemplateData=data,
            )
            versions.append(version["LaunchTemplateVersion"]["VersionNumber"])
        return _fill(ec2, order, template_id, versions)
    finally:
        with contextlib.suppress(*AWS_ERRORS):  # The sweeper deletes what is left.
            ec2.delete_launch_template(LaunchTemplateId=template_id)


def base_settings(account: Account, stack: Stack) -> dict[str, Any]:
    (latest,) = account.client("ec2").describe_launch_template_versions(
        LaunchTemplateId=stack.outputs["LaunchTemplate"], Versions=["$Latest"]
    )["LaunchTemplateVersions"]
    return dict(latest["LaunchTemplateData"])


def template_request(order: Order, data: Mapping[str, Any]) -> dict[str, Any]:
    own_tags = {Tag.LAUNCHED_BY: order.tags[Tag.LAUNCHED_BY], Tag.LAUNCH_ID: order.launch_id}
    return {
        "LaunchTemplateName": f"condor-cloud-{order.launch_id}",
        "LaunchTemplateData": data,
        "TagSpecifications": [_tagging("launch-template", own_tags)],
    }


def request(order: Order, amount: int, template_id: str, versions: Sequence[int] | None) -> dict[str, Any]:
    """The parameters of CreateFleet. Without a version for each shape, all use the template's first."""
    return {
        "Type": "instant",
        "TargetCapacitySpecification": {
            "TotalTargetCapacity": amount,
            "DefaultTargetCapacityType": "spot" if order.spot else "on-demand",
        },
        "SpotOptions": {"AllocationStrategy": "price-capacity-optimized"},
        "OnDemandOptions": {"AllocationStrategy": "lowest-price"},
        "LaunchTemplateConfigs": [
            {
                "LaunchTemplateSpecification": {"LaunchTemplateId": template_id, "Version": str(version)},
                "Overrides": [_override(order, shape, subnet.id) for subnet in order.subnets_for(shape)],
            }
            for shape, version in zip(order.shapes, versions or [1] * len(order.shapes), strict=True)
        ],
    }


def tags_for(order: Order, shape: Shape) -> dict[str, str]:
    tags = {**order.tags, Tag.LAUNCH_ID: order.launch_id, Tag.DISK: str(shape.disk_gib)}
    return tags if shape.price is None else tags | {Tag.HOURLY_PRICE: f"{shape.price:.6f}"}


def settings(order: Order, shape: Shape) -> dict[str, Any]:
    disk = {"VolumeSize": shape.disk_gib, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    tags = tags_for(order, shape)
    return {
        "ImageId": shape.image.id,
        "IamInstanceProfile": {"Name": order.role},
        "BlockDeviceMappings": [{"DeviceName": shape.image.root_device, "Ebs": disk}],
        "TagSpecifications": [_tagging("instance", tags), _tagging("volume", tags)],
        # In standard mode a new instance has no credits, and boots on a tenth of a CPU. The price includes this.
        **({"CreditSpecification": {"CpuCredits": "unlimited"}} if shape.type.burstable else {}),
        **({"KeyName": order.key_name} if order.key_name else {}),
        **order.settings,
    }


def _fill(ec2: Any, order: Order, template_id: str, versions: Sequence[int]) -> Started:
    """Ask again for what is missing, while the reply's errors are of a kind that passes by itself."""
    started = Started({}, {})
    tokens = (f"{order.launch_id}-fleet-{number}" for number in itertools.count())

    def ask() -> bool:
        """Returns whether to ask again."""
        missing = order.amount - order.amount_of(started)
        try:
            reply = _once_visible(
                ec2.create_fleet, ClientToken=next(tokens), **request(order, missing, template_id, versions)
            )
        except AWS_ERRORS as error:
            if not started.types:
                raise
            # Those that an earlier call started still have to reach the caller.
            started.errors[code_of(error) or type(error).__name__] = str(error)
            return False
        for group in reply.get("Instances", ()):
            started.types.update(dict.fromkeys(group["InstanceIds"], group["InstanceType"]))
        started.errors.clear()
        started.errors.update({error["ErrorCode"]: error.get("ErrorMessage", "") for error in reply.get("Errors", ())})
        passing = any(kind.fullmatch(code) for code in started.errors for kind in (THROTTLED, BROKEN, _NOT_YET_VISIBLE))
        return passing and order.amount_of(started) < order.amount

    retrying = tenacity.Retrying(retry=tenacity.retry_if_result(bool), retry_error_callback=lambda _: None, **_PATIENCE)
    retrying(ask)
    return started


def _once_visible(call: Callable[..., Any], **parameters: Any) -> Any:
    not_yet = tenacity.retry_if_exception(lambda error: bool(_NOT_YET_VISIBLE.fullmatch(code_of(error))))
    return tenacity.Retrying(retry=not_yet, reraise=True, **_PATIENCE)(call, **parameters)


def _override(order: Order, shape: Shape, subnet: str) -> dict[str, Any]:
    return {
        "InstanceType": shape.type.name,
        "SubnetId": subnet,
        **({"WeightedCapacity": shape.type.cpus} if order.by_cpus else {}),
    }


def _tagging(kind: str, tags: Mapping[Any, str]) -> dict[str, Any]:
    return {"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}
