"""Checks that an account and a pool are ready for each other."""

import time
from collections.abc import Iterator

from ..annex import AnnexError, Finding
from ..clouds.preflight import Endpoint, Preflight
from ..clouds.request import DEFAULT_MAX_DURATION_S
from ..pool import tokens
from ..pool.site import Site
from . import endpoints


def examine(site: Site, checks: Preflight) -> Iterator[Finding]:
    """One cause fails every step that needs it, and is reported for the first of them only."""
    reported: set[str] = set()
    for finding in _findings(site, checks):
        if finding.problem not in reported:
            yield finding
        if finding.problem:
            reported.add(finding.problem)


def firewall_rules(site: Site, checks: Preflight) -> Iterator[str]:
    for endpoint in _endpoints(site):
        yield f"TCP {endpoint.host} port {endpoint.port}: {endpoint.what}, from {', '.join(checks.sources(endpoint))}"


def _findings(site: Site, checks: Preflight) -> Iterator[Finding]:
    yield from checks.account_findings()
    try:
        found = _endpoints(site)
    except AnnexError as error:
        yield Finding("collector", str(error))
        return
    yield Finding("collector")
    yield Finding.of("token", lambda: tokens.issue(site, time.time() + DEFAULT_MAX_DURATION_S))
    yield from checks.route_findings(found)


def _endpoints(site: Site) -> list[Endpoint]:
    return [*endpoints.collectors(site), *endpoints.access_points()]
