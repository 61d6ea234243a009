"""Asks EC2 whether the caller may make a launch's calls, without making them."""

from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError

from ...annex import AnnexError
from ..order import Order
from . import fleet
from .account import Account
from .errors import code_of, is_denial, quote
from .placement import StackPlacement


def require_rights(account: Account, order: Order) -> None:
    placement = StackPlacement.of(order)
    stack = placement.stack
    ec2, base = account.client("ec2"), fleet.base_settings(account, stack)
    for offer in {offer.image.id: offer for offer in order.offers}.values():
        # A fleet starts its instances with RunInstances, under the caller's rights.
        market = {"InstanceMarketOptions": {"MarketType": "spot"}} if order.spot else {}
        place = {"InstanceType": offer.type.name, "SubnetId": placement.subnets_for(offer)[0].id}
        try:
            _ask(ec2.run_instances, **(base | fleet.settings(order, offer)), **market, **place, MinCount=1, MaxCount=1)
        except ClientError as error:
            image = offer.image
            about_the_image = any(part in str(error) for part in (image.id, *image.snapshots)) or not image.public
            if is_denial(error) and about_the_image and image.id not in stack.layout.images:
                raise AnnexError(
                    f"the launcher's policy admits only public images and those that `setup` was told of: have an "
                    f"administrator run `condor_cloud setup --image {image.id}`, and attach the policy from "
                    f"`condor_cloud setup --print-policy` again {quote(error)}"
                ) from None
            raise
    _ask(ec2.create_launch_template, **fleet.template_request(order, base | fleet.settings(order, order.offers[0])))
    try:
        _ask(ec2.create_fleet, **fleet.request(order, order.amount, stack.outputs["LaunchTemplate"], None))
    except ClientError as error:
        # The stack's template stands in for the launch's own. It has no image and no tags, which EC2 may object to.
        if "perform: ec2:CreateFleet" in str(error) and "::image/" not in str(error):
            raise


def _ask(call: Callable[..., object], **request: Any) -> None:
    try:
        call(DryRun=True, **request)
    except ClientError as error:
        if code_of(error) != "DryRunOperation":
            raise
