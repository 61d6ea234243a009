"""Reading the region's CloudFormation stack."""

from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from ...annex import AnnexError
from . import permissions, template
from .account import Account
from .layout import Layout
from .permissions import STACK, Names, Policy


@dataclass(frozen=True)
class Stack:
    outputs: dict[str, str]
    layout: Layout
    names: Names

    @property
    def bucket(self) -> str:
        return self.outputs["Bucket"]

    @property
    def is_current(self) -> bool:
        """Whether it is newer than release 0.1.0's, which names no group, and whose sweeper leaves no report."""
        return "NodeGroup" in self.outputs

    def pool_host_group(self, user: str) -> str | None:
        return self.outputs.get(template.pool_host_group_output(user))

    def launcher_policy(self, user: str) -> Policy:
        groups = [self.outputs["NodeGroup"], *filter(None, [self.pool_host_group(user)])]
        return permissions.launcher_policy(self.names, user, self.layout, groups)


def load(account: Account) -> Stack:
    """Read the stack, and raise unless it is complete."""
    found = describe(account)
    if found is None:
        raise AnnexError(f"{account.region} is not set up: run `condor_cloud setup --region {account.region}`")
    if not is_usable(found):
        reason = f" ({found['StackStatusReason']})" if found.get("StackStatusReason") else ""
        raise AnnexError(
            f"the stack {STACK} is in state {found['StackStatus']}{reason}: run `condor_cloud setup` again"
        )
    return read(found)


def load_current(account: Account, user: str) -> Stack:
    """Read the stack, and raise unless the user can launch with it."""
    stack = load(account)
    if not stack.is_current:
        raise AnnexError(
            f"the stack in {account.region} is from an older release, whose sweeper cannot be seen to run: "
            "have an administrator run `condor_cloud setup`, with --image for each private image in use, "
            "and attach each launcher's policy from `condor_cloud setup --print-policy` again"
        )
    if user not in stack.layout.users:
        raise AnnexError(f"{user} has no node role in {account.region}: run `condor_cloud setup --user {user}`")
    return stack


def describe(account: Account) -> dict[str, Any] | None:
    try:
        return dict(account.client("cloudformation").describe_stacks(StackName=STACK)["Stacks"][0])
    except ClientError as error:
        if "does not exist" in str(error):
            return None
        raise


def is_usable(found: dict[str, Any]) -> bool:
    return bool(found["StackStatus"].startswith(("CREATE_COMPLETE", "UPDATE_")))


def read(found: dict[str, Any]) -> Stack:
    outputs = {output["OutputKey"]: output["OutputValue"] for output in found.get("Outputs", ())}
    if outputs.get("Format") != "1":
        raise AnnexError(f"the stack {STACK} was written by a newer release or another tool: upgrade this package")
    _, partition, _, region, account_id, *_ = found["StackId"].split(":")
    return Stack(outputs, Layout.from_outputs(outputs), Names(partition, account_id, region))
