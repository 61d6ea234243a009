"""Which instance types this account may launch here: by its plan, and by what each zone offers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ...annex import AnnexError
from ..market import InstanceType
from . import catalog, partitions
from .account import Account
from .errors import AWS_ERRORS, code_of, explain

# In order of preference. Every region offers one for x86-64, and the free plan admits one for each architecture.
DEFAULT_TYPES = {
    "x86_64": ("m6i.large", "m7i.large", "m5.large", "m7i-flex.large", "c7i-flex.large", "m4.large", "t3.small"),
    "arm64": ("m7g.large", "m6g.large", "m8g.large", "t4g.small"),
}


@dataclass(frozen=True)
class AccountPlan:
    # None if AWS does not say, which stops no launch: organizations often deny the question.
    free: bool | None
    problem: str = ""


@dataclass(frozen=True)
class Availability:
    region: str
    # The zones that offer each type.
    zones: dict[str, frozenset[str]]
    free_plan: bool

    def within(self, zones: Collection[str]) -> "Availability":
        offered = {name: offering.intersection(zones) for name, offering in self.zones.items()}
        return Availability(self.region, offered, self.free_plan)

    def obstacle(self, kind: InstanceType, spot: bool) -> str:
        """Why the type cannot be launched, and the mend. Empty if it can."""
        if kind.name not in self.zones:
            return f"{self.region} does not offer {kind.name}: choose another --instance-type or --region"
        if not self.zones[kind.name]:
            return (
                f"no zone of the stack's usable subnets offers {kind.name}: choose another --instance-type, "
                "or other subnets with `condor_cloud setup --subnet`"
            )
        if self.free_plan and not kind.free_tier:
            return (
                f"this account is on AWS's free plan, which does not include {kind.name}: "
                "leave out --instance-type, or upgrade the plan and run `condor_cloud setup` again"
            )
        if spot and not kind.spot:
            return f"{kind.name} is not sold as spot: leave out --spot, or choose another --instance-type"
        return ""

    def launchable(self, types: Iterable[InstanceType], spot: bool) -> list[InstanceType]:
        return [kind for kind in types if not self.obstacle(kind, spot)]

    def require_any(self, types: Sequence[InstanceType], spot: bool) -> list[InstanceType]:
        """Return the launchable types. If there is none, raise with the obstacle of each."""
        if not (found := self.launchable(types, spot)):
            raise AnnexError("; ".join(self.obstacle(kind, spot) for kind in types))
        return found

    def default_type(self, account: Account, arch: str, spot: bool) -> InstanceType:
        offered = [name for name in DEFAULT_TYPES.get(arch, ()) if self.zones.get(name)]
        if offered and (found := self.launchable(catalog.instance_types(account, offered), spot)):
            return found[0]
        raise AnnexError(
            f"none of the usual {arch} types can be launched in the stack's subnets: name one with --instance-type, "
            "or choose other subnets with `condor_cloud setup --subnet`"
        )


def offerings(account: Account, names: Sequence[str] = ()) -> dict[str, frozenset[str]]:
    """The zones that offer each of the types named, or each type of the region."""
    wanted = {"Filters": [{"Name": "instance-type", "Values": list(names)}]} if names else {}
    zones = defaultdict(set)
    for each in account.each(
        "ec2", "describe_instance_type_offerings", "InstanceTypeOfferings", LocationType="availability-zone", **wanted
    ):
        zones[each["InstanceType"]].add(each["Location"])
    return {name: frozenset(offering) for name, offering in zones.items()}


def account_plan(account: Account) -> AccountPlan:
    if not partitions.named(account.client("ec2").meta.partition).has_free_plan:
        return AccountPlan(free=False)
    try:
        client = account.client("freetier", "aws-global")
        if not hasattr(client, "get_account_plan_state"):  # Debian 13's botocore, on a pool host.
            return AccountPlan(free=None)
        return AccountPlan(free=client.get_account_plan_state()["accountPlanType"] == "FREE")
    except AWS_ERRORS as error:
        if code_of(error) == "ResourceNotFoundException":  # The account is older than the plans.
            return AccountPlan(free=False)
        return AccountPlan(None, f"it is unknown whether the account is on the free plan, because {explain(error)}")
