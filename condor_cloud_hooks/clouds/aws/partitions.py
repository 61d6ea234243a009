"""What differs between AWS's partitions: the commercial regions, GovCloud, China and the sovereign clouds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Partition:
    dns_suffix: str = "amazonaws.com"
    # The service principal that assumes an instance's role.
    ec2_principal: str = "ec2.amazonaws.com"
    # Where the price list is served. GovCloud has none that its own credentials may ask.
    pricing_region: str | None = None
    has_free_plan: bool = False


_KNOWN = {
    "aws": Partition(pricing_region="us-east-1", has_free_plan=True),
    "aws-cn": Partition("amazonaws.com.cn", "ec2.amazonaws.com.cn", "cn-northwest-1"),
    "aws-eusc": Partition("amazonaws.eu", pricing_region="eusc-de-east-1"),
}


def named(name: str) -> Partition:
    return _KNOWN.get(name, Partition())
