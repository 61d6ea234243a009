"""Creating, updating and deleting the region's stack."""

import contextlib
import hashlib
import ipaddress
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from botocore.exceptions import ClientError

from ...annex import AnnexError
from . import availability, bucket, catalog, disk_key, instances, network, stack, sweeper_health, template
from .account import Account
from .errors import code_of
from .layout import Layout
from .network import Subnet
from .permissions import MAX_MANAGED_POLICY_CHARS, STACK, SWEEPER, Names, checkpoint_user_path, launcher_policy, size_of
from .stack import Stack

POLL_S = 3
# A larger template has to come from S3.
MAX_TEMPLATE_BODY_BYTES = 51_200
MAX_TEMPLATE_BYTES, MAX_RESOURCES, MAX_OUTPUTS = 1_000_000, 500, 200
_ANY_GROUP = f"sg-{'0' * 17}"


@dataclass(frozen=True)
class Changes:
    """What `setup` was told. Whatever is not given stays as it is."""

    users: Sequence[str]
    vpc: str | None = None
    subnets: Sequence[str] = ()
    ssh_from: str | None = None
    images: Sequence[str] = ()
    forgotten_images: Sequence[str] = ()


def set_up(account: Account, changes: Changes) -> tuple[Stack | None, Stack]:
    """Make the stack, or update it. Returns it as it was and as it is. Safe to repeat."""
    found = _settled(account)
    before = stack.read(found) if found and stack.is_usable(found) else None
    names = Names(*account.identity, account.region)
    layout = _layout(account, before.layout if before else None, changes)
    body = _render(names, layout)

    _allow_spot(account)
    if found and not before:  # A failed creation can only be deleted.
        _delete(account)
    cloudformation = account.client("cloudformation")
    if len(body) <= MAX_TEMPLATE_BODY_BYTES:
        _apply(account, cloudformation.update_stack if before else cloudformation.create_stack, TemplateBody=body)
    else:
        if not before:  # For its bucket.
            bare = _render(names, replace(layout, users=frozenset(), ssh_from={}))
            _apply(account, cloudformation.create_stack, TemplateBody=bare)
        key = f"templates/{hashlib.sha256(body.encode()).hexdigest()}.json"
        bucket.put(account, names.bucket, key, body.encode())
        _apply(account, cloudformation.update_stack, TemplateURL=f"https://{names.s3_host(names.bucket)}/{key}")
        bucket.delete(account, names.bucket, [key])
    account.client("events").enable_rule(Name=SWEEPER)
    sweeper_health.run_now(account)
    return before, stack.load(account)


def tear_down(account: Account, confirm: Callable[[], None]) -> bool:
    """Delete the stack, and return whether there was one."""
    found = _settled(account)
    if found is None:
        return False
    if left := instances.of_anyone(account):
        examples = ", ".join(f"{each.id} ({each.launched_by}'s {each.name})" for each in left[:3])
        raise AnnexError(
            f"{len(left)} instance(s) still exist, such as {examples}: "
            "end them with `condor_cloud off NAME --user USER` or `condor_cloud pool off NAME --delete`"
        )
    names, iam = Names(*account.identity, account.region), account.client("iam")
    with _if_the_bucket_exists():
        if account.client("s3").list_objects_v2(Bucket=names.checkpoint_bucket, MaxKeys=1).get("Contents"):
            raise AnnexError(
                f"{names.checkpoint_bucket} still holds checkpoints: "
                "let their jobs finish or remove them, then run `condor_cloud checkpoints --prune`"
            )
    confirm()
    with _if_the_bucket_exists():
        bucket.delete_all(account, names.bucket, "")
    for user in account.each("iam", "list_users", "Users", PathPrefix=checkpoint_user_path(names.checkpoint_bucket)):
        name = {"UserName": user["UserName"]}
        for key in iam.list_access_keys(**name)["AccessKeyMetadata"]:
            iam.delete_access_key(AccessKeyId=key["AccessKeyId"], **name)
        for policy in iam.list_user_policies(**name)["PolicyNames"]:
            iam.delete_user_policy(PolicyName=policy, **name)
        iam.delete_user(**name)
    _delete(account)
    return True


def _layout(account: Account, old: Layout | None, changes: Changes) -> Layout:
    if old and not (changes.vpc or changes.subnets):
        layout = old
    else:
        chosen = _choose_subnets(account, changes.vpc, changes.subnets)
        vpc, subnets = chosen[0].vpc, tuple(sorted(subnet.id for subnet in chosen))
        if old and vpc != old.vpc and instances.of_anyone(account):
            raise AnnexError("the VPC cannot change while instances use it: turn them off first")
        layout = replace(old, vpc=vpc, subnets=subnets) if old else Layout(vpc, subnets)
    if unknown := sorted(set(changes.forgotten_images) - layout.images.keys()):
        known = ", ".join(sorted(layout.images)) or "none"
        raise AnnexError(f"`setup` was never told of {unknown[0]}: give --forget-image one that it has ({known})")
    images = {id: snapshots for id, snapshots in layout.images.items() if id not in changes.forgotten_images}
    for reference in changes.images:
        image = catalog.image(account, reference)
        images[image.id] = image.snapshots
    sources = dict.fromkeys(changes.users, _parse_cidr(changes.ssh_from)) if changes.ssh_from else {}
    return replace(
        layout,
        users=layout.users.union(changes.users),
        ssh_from=layout.ssh_from | sources,
        images=images,
        disk_key=disk_key.customer_managed(account),
        free_plan=bool(availability.account_plan(account).free),
    )


def _choose_subnets(account: Account, vpc: str | None, named: Sequence[str]) -> list[Subnet]:
    """Choose one subnet in each zone, as a fleet takes no more: those named, or the roomiest that have a route out."""
    found = network.by_id(account, named) if named else network.of_vpc(account, vpc)
    if not found:
        raise AnnexError(f"{vpc or 'the default VPC'} has no subnet in {account.region}: name some with --subnet")
    if len({vpc, *(subnet.vpc for subnet in found)} - {None}) > 1:
        raise AnnexError("the subnets are not all in one VPC: check --vpc and --subnet")
    if not named:
        found = [subnet for subnet in found if subnet.route_out] or found
    roomiest = {subnet.zone: subnet for subnet in sorted(found, key=lambda subnet: subnet.free_addresses)}
    if named and len(roomiest) < len(found):
        raise AnnexError("two of the subnets are in one availability zone, and EC2 takes one in each: leave one out")
    return list(roomiest.values())


def _render(names: Names, layout: Layout) -> str:
    """The template as text, if CloudFormation has room for it and IAM for each user's policy."""
    for user in layout.users:
        if size_of(launcher_policy(names, user, layout, [_ANY_GROUP] * 2)) > MAX_MANAGED_POLICY_CHARS:
            raise AnnexError("IAM has no room for so many images in a launcher's policy: drop some with --forget-image")
    built = template.build(names, layout)
    body = json.dumps(built, separators=(",", ":"))
    if len(built["Outputs"]) > MAX_OUTPUTS or len(built["Resources"]) > MAX_RESOURCES or len(body) > MAX_TEMPLATE_BYTES:
        raise AnnexError("the stack has no room for more users: let an administrator launch for them, with --owner")
    return body


def _apply(account: Account, call: Callable[..., object], **source: str) -> None:
    try:
        call(StackName=STACK, Capabilities=["CAPABILITY_NAMED_IAM"], **source)
    except ClientError as error:
        if "No updates are to be performed" in str(error):
            return
        raise
    found = _settled(account)
    if found is None or found["StackStatus"] not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
        raise AnnexError(f"CloudFormation failed ({_failure(account)}): mend that, and run this again")


@contextlib.contextmanager
def _if_the_bucket_exists() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if code_of(error) != "NoSuchBucket":
            raise


def _delete(account: Account) -> None:
    account.client("cloudformation").delete_stack(StackName=STACK)
    if _settled(account) is not None:
        raise AnnexError(f"CloudFormation could not delete the stack ({_failure(account)}): mend that, and try again")


def _settled(account: Account) -> dict[str, Any] | None:
    """Waits for whatever is under way, such as the work of an interrupted run."""
    while (found := stack.describe(account)) and found["StackStatus"].endswith("_IN_PROGRESS"):
        time.sleep(POLL_S)
    return found


def _failure(account: Account) -> str:
    events = account.client("cloudformation").describe_stack_events(StackName=STACK)["StackEvents"]
    for event in events:  # Newest first; the rest were cancelled because of this one.
        reason = event.get("ResourceStatusReason", "")
        if (
            event["ResourceStatus"].endswith("_FAILED")
            and event["LogicalResourceId"] != STACK
            and "cancelled" not in reason
        ):
            return f"{event['LogicalResourceId']}: {reason}"
    reasons = [event.get("ResourceStatusReason") for event in events if "ROLLBACK" in event["ResourceStatus"]]
    return next(filter(None, reasons), "see the stack's events")


def _parse_cidr(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text, strict=False))
    except ValueError:
        raise AnnexError(f"{text!a} is not an IPv4 range: write it like 203.0.113.7/32") from None


def _allow_spot(account: Account) -> None:
    """An account's first spot launch creates this role, which a launching user may not do."""
    try:
        account.client("iam").create_service_linked_role(AWSServiceName="spot.amazonaws.com")
    except ClientError as error:
        if code_of(error) not in ("InvalidInput", "EntityAlreadyExists"):
            raise
