"""setup, check and teardown."""

import json
import sys
from argparse import Namespace
from dataclasses import replace

from ..annex import AnnexError, Knob
from ..aws import network, provision, stack
from ..aws.account import Account
from ..aws.stack import Stack
from ..manage import check as checking
from ..manage import reach
from ..manage.preflight import Preflight
from .common import confirm, connect, load_site, machine_request
from .findings import report
from .output import say, warn


def setup(options: Namespace) -> None:
    site = load_site(optional=True)
    changes = provision.Changes(
        options.user or [site.user], options.vpc, options.subnet, options.ssh_from, options.image, options.forget_image
    )
    account = connect(options, site)
    if options.print_policy:
        _print_policy(account, changes)
        return
    say(f"Setting up {account.region}. This takes a few minutes, and is safe to interrupt.")
    before, made = provision.set_up(account, changes)
    layout, store = made.layout, f"s3://{made.names.s3_host(made.names.checkpoint_bucket)}/jobs"
    say(f"Ready, in {layout.vpc} with {len(layout.subnets)} subnet(s), for {', '.join(sorted(layout.users))}.")
    say(f"Launchers may boot {', '.join(['public images', *sorted(layout.images)])}.")
    if before and (outdated := _users_with_new_policies(before, made)):
        say(f"The policy has changed for {', '.join(outdated)}: attach it again, from `setup --print-policy`.")
    for problem in reach.with_route_out(account, network.by_id(account, layout.subnets), bool(layout.images)).left_out:
        warn(problem)
    say(f"For a checkpoint store, set {Knob.CHECKPOINT_URL} = {store}")
    say("Next: `condor_cloud check`, then `condor_cloud create NAME --count N`.")


def check(options: Namespace) -> int:
    site = load_site()
    account = connect(options, site)
    request = replace(machine_request(options, "check"), spot=options.spot)
    with Preflight(account, site.user, replace(request, amount=options.count), site) as checks:
        failed = report(checking.examine(account, site, checks))
    for warning in checks.warnings:
        warn(warning)
    if failed:
        return failed
    if unknown_plan := checks.account_plan.result().problem:
        warn(unknown_plan)
    say(f"\nA launch would use {', '.join(shape.type.name for shape in checks.shapes.result())}.")
    for quota in checks.quotas.result():
        say(f"The quota {quota}.")
    say("\nYour firewall has to admit these connections. The nodes need no inbound rule.")
    for rule in checking.firewall_rules(account, site, checks):
        say(f"  {rule}")
    if not options.live:
        return 0
    say("\nStarting one node, for one job.")
    return report([checking.run_one_job(account, site, request, say)])


def teardown(options: Namespace) -> None:
    account = connect(options, load_site(optional=True))
    question = f"Delete the stack and its bucket in {account.region}, for every user?"
    deleted = provision.tear_down(account, lambda: confirm(options, question))
    say(f"Deleted the stack in {account.region}." if deleted else f"{account.region} is not set up.")


def _print_policy(account: Account, changes: provision.Changes) -> None:
    user, *others = changes.users
    if others:
        raise AnnexError("a policy is for one user: give --user once")
    if any((changes.vpc, changes.subnets, changes.ssh_from, changes.images, changes.forgotten_images)):
        raise AnnexError("--print-policy changes nothing: run `condor_cloud setup` with the other options first")
    say(json.dumps(stack.load_current(account, user).launcher_policy(user), indent=2))
    print(
        "Attach this as a managed policy, as it is too long for a user's inline one: "
        "`aws iam create-policy`, then `aws iam attach-user-policy`. "
        "To replace an earlier one: `aws iam create-policy-version --set-as-default`.",
        file=sys.stderr,
    )


def _users_with_new_policies(before: Stack, after: Stack) -> list[str]:
    return [
        user
        for user in sorted(before.layout.users)
        if not before.is_current or before.launcher_policy(user) != after.launcher_policy(user)
    ]
