"""`condor_cloud setup` on AWS: what its options mean, and what it tells the user."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence

from ...annex import AnnexError, Knob
from ..provider import Say
from . import network, provision, reach, stack
from .account import Account
from .stack import Stack


def run(account: Account, users: Sequence[str], options: Namespace, say: Say, warn: Say) -> None:
    changes = provision.Changes(
        users, options.vpc, options.subnet, options.ssh_from, options.image, options.forget_image
    )
    if options.print_policy:
        _print_policy(account, changes, say)
        return
    say(f"Setting up {account.region}. This takes a few minutes, and is safe to interrupt.")
    before, made = provision.set_up(account, changes)
    layout = made.layout
    say(f"Ready, in {layout.vpc} with {len(layout.subnets)} subnet(s), for {', '.join(sorted(layout.users))}.")
    say(f"Launchers may boot {', '.join(['public images', *sorted(layout.images)])}.")
    if before and (outdated := _users_with_new_policies(before, made)):
        say(f"The policy has changed for {', '.join(outdated)}: attach it again, from `setup --print-policy`.")
    for problem in reach.with_route_out(account, network.by_id(account, layout.subnets), bool(layout.images)).left_out:
        warn(problem)
    store = f"s3://{made.names.s3_host(made.names.checkpoint_bucket)}/jobs"
    say(f"For a checkpoint store, set {Knob.CHECKPOINT_URL} = {store}")
    say("Next: `condor_cloud check`, then `condor_cloud create NAME --count N`.")


def _print_policy(account: Account, changes: provision.Changes, say: Say) -> None:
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
