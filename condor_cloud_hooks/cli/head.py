"""pool create and pool off."""

from argparse import Namespace
from dataclasses import replace

from ..annex import NEVER, AnnexError, format_duration
from ..aws import instances
from ..manage.head import LOGIN, Head
from .common import confirm, connect, load_site, machine_request
from .output import dollars, say, warn


def create(options: Namespace) -> None:
    head = _head(options)
    until = "until you stop it" if options.duration == NEVER else f"for {format_duration(options.duration)}"
    if existing := head.find():
        confirm(options, f"The pool {head.name} exists ({existing.state}). Run it {until}, from now?")
        head.resume(existing, options.duration)
    else:
        plan = head.plan(replace(machine_request(options, head.name), duration_s=options.duration))
        for warning in plan.warnings:
            warn(warning)
        hourly = plan.highest_hourly_cost and plan.highest_hourly_cost + plan.highest_hourly_address_cost
        say(f"Pool {head.name}: one {plan.shapes[0].type.name} at up to {dollars(hourly)} an hour, {until}.")
        say("It is then stopped. Its disk keeps the queue, and is billed until `pool off --delete`.")
        confirm(options, "Start it?")
        head.launch(plan)
    say(f"In a few minutes: ssh {LOGIN}@{head.address()}")
    say("Submit jobs there, and add nodes with `condor_cloud create NAME --count N`.")


def off(options: Namespace) -> None:
    head = _head(options)
    if (existing := head.find()) is None:
        raise AnnexError(f"{head.user} has no pool {head.name} in {head.account.region}: check the name and --region")
    if options.delete:
        confirm(options, f"Delete the pool {head.name}, with its queue and every file on it?")
        instances.terminate(head.account, [existing])
        say(f"Deleted the pool {head.name}. Its annexes end at their idle timeout.")
    else:
        head.stop(existing)
        say(f"Stopped the pool {head.name}; `pool create` starts it again. Its annexes end at their idle timeout.")


def _head(options: Namespace) -> Head:
    site = load_site(optional=True)
    return Head(connect(options, site), site.user, options.name)
