"""The launch call: one instant fleet over all types and subnets, with every tag set by the call."""

import base64
import contextlib
import itertools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any

import tenacity
from botocore.exceptions import ConnectTimeoutError, EndpointConnectionError, ProxyConnectionError

from ...annex import Tag
from ..errors import Broken, CloudError, Unanswered
from ..market import Offer
from ..order import Order, Started
from .account import Account
from .errors import AWS_ERRORS, BROKEN, THROTTLED, code_of, translate_code, translated
from .placement import StackPlacement
from .stack import Stack

# A new template, or a new version of one, is not visible to every part of EC2 at once.
_NOT_YET_VISIBLE = re.compile(r"InvalidLaunchTemplate(Id|Name)\.(Version)?NotFound.*")
_NEVER_CONNECTED = (ConnectTimeoutError, EndpointConnectionError, ProxyConnectionError)
_PATIENCE: dict[str, Any] = {"stop": tenacity.stop_after_attempt(6), "wait": tenacity.wait_exponential(0.5)}


def launch(account: Account, order: Order) -> Started:
    ec2, base = account.client("ec2"), base_settings(account, StackPlacement.of(order).stack)
    user_data = {"UserData": base64.b64encode(order.user_data).decode()}
    first, *others = (base | settings(order, offer) | user_data for offer in order.offers)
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
    """The parameters of CreateFleet. Without a version for each offer, all use the template's first."""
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
                "Overrides": [
                    _override(order, offer, subnet.id) for subnet in StackPlacement.of(order).subnets_for(offer)
                ],
            }
            for offer, version in zip(order.offers, versions or [1] * len(order.offers), strict=True)
        ],
    }


def settings(order: Order, offer: Offer) -> dict[str, Any]:
    disk = {"VolumeSize": offer.disk_gib, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    tags, placement = order.tags_for(offer), StackPlacement.of(order)
    return {
        "ImageId": offer.image.id,
        "IamInstanceProfile": {"Name": placement.role},
        "BlockDeviceMappings": [{"DeviceName": offer.image.root_device, "Ebs": disk}],
        "TagSpecifications": [_tagging("instance", tags), _tagging("volume", tags)],
        # In standard mode a new instance has no credits, and boots on a tenth of a CPU. The price includes this.
        **({"CreditSpecification": {"CpuCredits": "unlimited"}} if offer.type.burstable else {}),
        **({"KeyName": order.key_name} if order.key_name else {}),
        **placement.settings,
    }


def _fill(ec2: Any, order: Order, template_id: str, versions: Sequence[int]) -> Started:
    """Ask again for what is missing, while the reply's errors are of a kind that passes by itself."""
    types: dict[str, str] = {}
    errors: dict[str, CloudError] = {}  # By code.
    tokens = (f"{order.launch_id}-fleet-{number}" for number in itertools.count())

    def ask() -> bool:
        """Ask for what is missing, and return whether to ask again."""
        missing = order.amount - order.amount_of(types)
        try:
            with _watched(ec2, order.deadline):
                reply = _once_visible(
                    ec2.create_fleet, ClientToken=next(tokens), **request(order, missing, template_id, versions)
                )
        except CloudError as error:
            if not types:
                raise
            # Those that an earlier call started still have to reach the caller.
            errors[str(error)] = error
            return False
        for group in reply.get("Instances", ()):
            types.update(dict.fromkeys(group["InstanceIds"], group["InstanceType"]))
        errors.clear()
        for failure in reply.get("Errors", ()):
            code = failure["ErrorCode"]
            errors[code] = translate_code(code, failure.get("ErrorMessage", ""), "the launch")
        passing = any(kind.fullmatch(code) for code in errors for kind in (THROTTLED, BROKEN, _NOT_YET_VISIBLE))
        return passing and order.amount_of(types) < order.amount

    retrying = tenacity.Retrying(retry=tenacity.retry_if_result(bool), retry_error_callback=lambda _: None, **_PATIENCE)
    retrying(ask)
    return Started(types, list(errors.values()))


@contextlib.contextmanager
def _watched(ec2: Any, deadline: float) -> Iterator[None]:
    """Follow each of botocore's attempts at CreateFleet. Its last error does not tell what an earlier attempt did."""
    sent = refused = 0

    def before_send(**_: object) -> None:
        nonlocal sent
        if time.time() > deadline:
            raise Broken("the launch took too long, and was given up: run this again")
        sent += 1

    def after_attempt(exception: Exception | None, parsed_response: Any, response_dict: Any, **_: object) -> None:
        nonlocal refused
        if exception:
            refused += isinstance(exception, _NEVER_CONNECTED)
        elif code := parsed_response.get("Error", {}).get("Code"):
            refused += response_dict["status_code"] < HTTPStatus.INTERNAL_SERVER_ERROR or bool(
                THROTTLED.fullmatch(code)
            )

    handlers = {"before-send.ec2.CreateFleet": before_send, "response-received.ec2.CreateFleet": after_attempt}
    for event, handler in handlers.items():
        ec2.meta.events.register(event, handler)
    try:
        with translated():
            yield
    except CloudError as error:
        if sent > refused:
            raise Unanswered(str(error)) from error
        raise
    finally:
        for event, handler in handlers.items():
            ec2.meta.events.unregister(event, handler)


def _once_visible(call: Callable[..., Any], **parameters: Any) -> Any:
    not_yet = tenacity.retry_if_exception(lambda error: bool(_NOT_YET_VISIBLE.fullmatch(code_of(error))))
    return tenacity.Retrying(retry=not_yet, reraise=True, **_PATIENCE)(call, **parameters)


def _override(order: Order, offer: Offer, subnet: str) -> dict[str, Any]:
    return {
        "InstanceType": offer.type.name,
        "SubnetId": subnet,
        **({"WeightedCapacity": offer.type.cpus} if order.by_cpus else {}),
    }


def _tagging(kind: str, tags: Mapping[Any, str]) -> dict[str, Any]:
    return {"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}
