"""Where in the stack a launch goes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..market import Offer
from ..order import Order, Placement
from .network import Subnet
from .permissions import user_prefix
from .stack import Stack


@dataclass(frozen=True)
class StackPlacement(Placement):
    stack: Stack
    subnets: Sequence[Subnet]
    role: str
    # Replaces settings of the stack's launch template.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def for_nodes(cls, stack: Stack, subnets: Sequence[Subnet], user: str) -> Self:
        return cls(
            storage_url=f"s3://{stack.bucket}/{user_prefix(user)}",
            account=stack.names.account_id,
            stack=stack,
            subnets=subnets,
            role=stack.names.role("node", user),
        )

    @classmethod
    def for_pool_host(cls, stack: Stack, subnets: Sequence[Subnet], user: str) -> Self:
        settings = {"InstanceInitiatedShutdownBehavior": "stop", "SecurityGroupIds": [stack.pool_host_group(user)]}
        return replace(cls.for_nodes(stack, subnets, user), role=stack.names.role("head", user), settings=settings)

    @classmethod
    def of(cls, order: Order) -> Self:
        assert isinstance(order.placement, cls), "an order goes to the provider whose preflight placed it"
        return order.placement

    def subnets_for(self, offer: Offer) -> list[Subnet]:
        return [subnet for subnet in self.subnets if subnet.zone in offer.zones]
