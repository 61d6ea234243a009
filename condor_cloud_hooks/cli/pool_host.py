"""pool create and pool off."""

from argparse import Namespace
from dataclasses import replace

from ..annex import NEVER, AnnexError, format_duration
from ..launcher.pool_host import LOGIN, PoolHost
from .common import confirm, connect, load_site, machine_request
from .output import dollars, say, warn


def create(options: Namespace) -> None:
    host = _pool_host(options)
    until = "until you stop it" if options.duration == NEVER else f"for {format_duration(options.duration)}"
    if existing := host.find():
        confirm(options, f"The pool {host.name} exists ({existing.state}). Run it {until}, from now?")
        host.resume(existing, options.duration)
    else:
        plan = host.plan(replace(machine_request(options, host.name), duration_s=options.duration))
        for warning in plan.warnings:
            warn(warning)
        hourly = plan.highest_hourly_cost
        say(f"Pool {host.name}: one {plan.offers[0].type.name} at up to {dollars(hourly)} an hour, {until}.")
        say("It is then stopped. Its disk keeps the queue, and is billed until `pool off --delete`.")
        confirm(options, "Start it?")
        host.launch(plan)
    say(f"In a few minutes: ssh {LOGIN}@{host.wait_for_address()}")
    say("Submit jobs there, and add nodes with `condor_cloud create NAME --count N`.")


def off(options: Namespace) -> None:
    host = _pool_host(options)
    if (existing := host.find()) is None:
        raise AnnexError(f"{host.user} has no pool {host.name} in {host.provider.region}: check the name and --region")
    if options.delete:
        confirm(options, f"Delete the pool {host.name}, with its queue and every file on it?")
        host.provider.terminate([existing.id])
        say(f"Deleted the pool {host.name}. Its annexes end at their idle timeout.")
    else:
        host.provider.stop(existing.id)
        say(f"Stopped the pool {host.name}; `pool create` starts it again. Its annexes end at their idle timeout.")


def _pool_host(options: Namespace) -> PoolHost:
    site = load_site(optional=True)
    return PoolHost(connect(options, site), site.user, options.name)
