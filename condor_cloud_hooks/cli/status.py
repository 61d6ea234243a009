"""status."""

import contextlib
import functools
import json
import time
from argparse import Namespace
from collections import Counter
from typing import Any

from ..annex import NEVER, format_duration
from ..clouds.errors import NoSettings
from ..launcher.consoles import Consoles
from ..launcher.status import Phase, Report, Row, phase_in_pool, report
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.ledger import Ledger
from ..pool import autoscaler_ads, slots
from ..pool.site import Site
from . import autoscaler_findings
from .autoscaler_findings import describe_autoscaler
from .common import connect, load_site
from .output import Caution, Part, Table, at_most, printable, show, standing_line, watch

WATCH_PERIOD_S = 10
_HEADER = ("INSTANCE", "TYPE", "STATE", "JOBS", "LEASE", "COST", "REASON")
_POOL_HEADER = ("INSTANCE", "STATE", "JOBS", "LEASE", "REASON")


def status(options: Namespace) -> None:
    site = load_site()
    connected = functools.cache(lambda: Consoles(connect(options, site)))

    def describe() -> list[Part]:
        problems = autoscaler_findings.config_problems(site)
        try:
            parts = _from_the_cloud(options, site, connected(), problems)
        except NoSettings as error:
            parts = _from_the_pool(options, error)
        return [*parts, *(Caution(f"the autoscaler {name}: {problem}") for name, problem in problems.items())]

    if options.watch:
        watch(describe, WATCH_PERIOD_S, in_place=not options.json)
    else:
        show(*describe())


def _from_the_cloud(options: Namespace, site: Site, consoles: Consoles, config_problems: dict[str, str]) -> list[Part]:
    provider, user = consoles.provider, options.user or site.user
    ledger, ledger_problem = Ledger.open_or_stand_in(site)
    with contextlib.closing(ledger):
        found = report(provider, ledger, site.pool, user, options.name, consoles)
        states = {name: AutoscalerState(ledger.db, name, provider.region).summary() for name in found.money}
    scaled = {name: found.money[name].standing.as_json() | state for name, state in states.items() if state}
    problems = [Caution(problem) for problem in (ledger_problem, *found.ledger_problems) if problem]
    if options.json:
        answer = {
            "instances": [vars(row) for row in found.rows],
            "annexes": {name: {"cost": each.cost, **each.standing.as_json()} for name, each in found.money.items()},
            "autoscalers": scaled,
            "collector_problem": found.collector_problem,
            "config_problems": config_problems,
        }
        return [json.dumps(answer), *problems]
    what = f"annex {options.name}" if options.name else "annex"
    parts = _annexes(found, scaled) or [f"{user} has no {what} of the pool {site.pool} in {provider.region}."]
    if found.collector_problem:
        problems.append(Caution(f"the pool's side is unknown: {found.collector_problem}"))
    return [*parts, *problems]


def _from_the_pool(options: Namespace, no_settings: NoSettings) -> list[Part]:
    """For a user without cloud keys."""
    nodes = slots.nodes(options.name)
    scaled = {name: each for name, each in autoscaler_ads.read().items() if options.name in (None, name)}
    note = Caution(f"this is only what the pool knows, without costs or booting nodes, because {no_settings}")
    if options.json:
        answer = {"nodes": [{"id": id, **vars(node)} for id, node in nodes.items()], "autoscalers": scaled}
        return [json.dumps(answer), note]
    parts: list[Part] = []
    for name in sorted({node.annex for node in nodes.values()} | scaled.keys()):
        members = {id: node for id, node in sorted(nodes.items()) if node.annex == name}
        gap, jobs = "\n" if parts else "", sum(node.jobs for node in members.values())
        parts.append(f"{gap}Annex {printable(name)}: {len(members)} node(s) in the pool, running {jobs} job(s)")
        if members:
            parts.append(Table(_POOL_HEADER, [_pool_cells(id, node) for id, node in members.items()]))
        if name in scaled:
            parts.append(describe_autoscaler(name, scaled[name]))
    return [*(parts or [f"The pool knows of no annex{f' {options.name}' if options.name else ''}."]), note]


def _pool_cells(id: str, node: slots.PoolNode) -> tuple[str, ...]:
    lease = format_duration(node.lease_end - time.time() if node.lease_end else NEVER)
    return id, phase_in_pool(node), str(node.jobs), lease, node.reason


def _annexes(found: Report, scaled: dict[str, dict[str, Any]]) -> list[Part]:
    parts: list[Part] = []
    for name, money in found.money.items():
        members = [row for row in found.rows if row.annex == name]
        states = ", ".join(f"{count} {state}" for state, count in Counter(row.state for row in members).items())
        gap, cost = "\n" if parts else "", at_most(money.cost, money.cost_is_upper_bound)
        parts.append(f"{gap}Annex {printable(name)}: {states or 'no node here'}; cost so far {cost}")
        if money.standing.budget.dollars < NEVER or money.standing.reserved:
            parts.append(standing_line(money.standing))
        if members:
            parts.append(Table(_HEADER, [_cells(row) for row in members]))
        if name in scaled:
            parts.append(describe_autoscaler(name, scaled[name]))
    return parts


def _cells(row: Row) -> tuple[str, ...]:
    left_s = NEVER if row.lease_left_s is None else row.lease_left_s
    lease = "-" if row.state is Phase.ENDED else format_duration(left_s)
    return (
        row.id,
        row.type + " spot" * row.spot,
        row.state,
        str(row.jobs),
        lease,
        at_most(row.cost, row.cost_is_upper_bound),
        row.reason,
    )
