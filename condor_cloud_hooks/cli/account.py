"""setup, check and teardown."""

from argparse import Namespace
from dataclasses import replace

from ..launcher import check as checking
from ..launcher import endpoints, live_check
from . import autoscaler_findings
from .common import confirm, connect, load_site, machine_request
from .findings import report
from .output import say, warn


def setup(options: Namespace) -> None:
    site = load_site(optional=True)
    connect(options, site).set_up(options.user or [site.user], options, say, warn)


def check(options: Namespace) -> int:
    site = load_site()
    provider = connect(options, site)
    request = replace(machine_request(options, "check"), spot=options.spot)
    asked = replace(request, amount=options.count)
    with provider.validate(asked, site.user, lambda: endpoints.for_launch(site)) as checks:
        failed = report(checking.examine(site, checks))
    failed |= report(autoscaler_findings.examine(site))
    for warning in checks.warnings:
        warn(warning)
    if failed:
        return failed
    for warning in checks.account_warnings():
        warn(warning)
    say(f"\nA launch would use {', '.join(offer.type.name for offer in checks.offers())}.")
    for quota in checks.quotas():
        say(f"The quota {quota}.")
    say("\nYour firewall has to admit these connections. The nodes need no inbound rule.")
    for rule in checking.firewall_rules(site, checks):
        say(f"  {rule}")
    if not options.live:
        return 0
    say("\nStarting one node, for one job.")
    return report([live_check.run_one_job(provider, site, request, say)])


def teardown(options: Namespace) -> None:
    provider = connect(options, load_site(optional=True))
    question = f"Delete the stack and its bucket in {provider.region}, for every user?"
    deleted = provider.tear_down(lambda: confirm(options, question))
    say(f"Deleted the stack in {provider.region}." if deleted else f"{provider.region} is not set up.")
