"""Reads the waiting jobs, and works out what they could run on: free slots, booting nodes, and each type."""

import functools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..clouds.provider import Provider
from ..clouds.request import Request
from ..ledger import files
from ..ledger.allowances import Allowances, price_per_cpu
from ..ledger.autoscaler_rows import AutoscalerMemory, LearnedAd
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.ledger import Ledger
from ..ledger.run_times import RunTimes
from ..planner import demand
from ..pool import queue, slot_ads
from ..pool.caps import Caps, CapSettings
from ..pool.jobs import PACING_ATTRIBUTES, JobGroup, Likeness, accounting_group, workflow_of
from . import expected_ads, needs, nodes, rooms
from .expected_ads import ExpectedAds
from .matching import Matcher
from .node_observer import PoolView
from .purchasing import Stock
from .snapshot import Match, Mismatch, Peer, Prospects, Rules, WaitingJobs

CAP_SETTINGS_KEPT_S = 20
RELEARNED_AFTER_S = 3600
# How long a peer's bids hold, and how long it is waited for when it has not bid on a kind of job.
BIDS_HOLD_S, BID_AWAITED_S = 120, 45


@dataclass(frozen=True)
class QueueView:
    prospects: Prospects
    # In step with the prospects' jobs.
    groups: list[JobGroup]
    # How the queue was read.
    young_after: float | None
    more: list[str]
    problems: list[str]


class JobObserver:
    def __init__(self, provider: Provider, request: Request, rules: Rules, ledger: Ledger) -> None:
        self._request, self._rules, self._ledger = request, rules, ledger
        self._state = AutoscalerState(ledger.db, request.name, provider.region)
        self._facts = {
            "CloudProvider": provider.cloud.name,
            "CloudPlatform": provider.cloud.platform,
            "CloudRegion": provider.region,
            "CloudInterruptible": request.spot,
        }
        self._matcher: tuple[object, Matcher] | None = None
        self._cap_settings, self._cap_settings_at = CapSettings(), time.monotonic()

    def look(self, pool: PoolView, stock: Stock, memory: AutoscalerMemory) -> QueueView:
        now, name, ledger = time.time(), self._request.name, self._ledger
        matcher = self._matcher_for(stock, self._learn(pool, stock, memory, now), now)
        rules = self._rules
        # These split the queue further, so they are read only where run times matter.
        more = [*matcher.job_attributes, *(PACING_ATTRIBUTES if rules.max_wait_s or ledger.budgets(name) else ())]
        young_after = now - rules.burst_after_s if rules.burst_after_s else None
        timed_after = max(1, now - rules.burst_after_s - rules.max_wait_s) if rules.max_wait_s else None
        answering = [each for each in pool.schedds if each.name in pool.running.by_schedd]
        found = queue.read(young_after, more, answering, timed_after)
        if time.monotonic() > self._cap_settings_at + CAP_SETTINGS_KEPT_S:
            self._cap_settings, self._cap_settings_at = CapSettings(), time.monotonic()
        caps, times = Caps(self._cap_settings, answering), RunTimes(ledger.db)
        funds, allowances = ledger.funds(name, now), Allowances(ledger, name, now)
        longest_s = rules.longest_run_s(has_budget=bool(funds.left))
        jobs = [
            _waiting_jobs(group, demand.obstacle(group, now, longest_s), matcher, caps, times) for group in found.groups
        ]
        as_if_empty = functools.cache(lambda id: [slot_ads.as_if_empty(slot) for slot in pool.node_slots[id]])
        prospects = Prospects(
            jobs,
            matcher.expected.catalog,
            rooms=list(rooms.of_pool(pool, stock, matcher.expected, found.groups)) if jobs else [],
            suits=lambda id, index: any(_runs_on(found.groups[index], jobs[index], slot) for slot in as_if_empty(id)),
            headroom=caps.headroom(pool.running.by_schedd),
            peers=list(self._peers(now)),
            funds=funds,
            needs=needs.of_nodes(ledger, name, now) if funds.left else [],
            allowances=allowances,
            price_per_cpu=price_per_cpu(ledger.open_leases(name)) if allowances.budgets else 0,
            past=functools.cache(times.past),
        )
        problems = [pool.running.problems[each.name] for each in pool.schedds if each not in answering]
        return QueueView(prospects, found.groups, young_after, more, [*problems, *found.problems])

    def _learn(self, pool: PoolView, stock: Stock, memory: AutoscalerMemory, now: float) -> Mapping[str, LearnedAd]:
        """From the newest node of each type that was launched with today's image and config."""
        learned = self._state.learned_ads(stock.image_key)
        same_image = (
            node
            for node in pool.nodes
            if node.has_ad and node.id in memory.nodes and memory.nodes[node.id].image == stock.image_key
        )
        newest = {node.instance.type: node for node in sorted(same_image, key=lambda node: node.instance.launched_at)}
        for name, node in newest.items():
            largest = max(pool.node_slots[node.id], key=lambda slot: nodes.size_of(slot, "TotalSlot")[:3])
            ad = expected_ads.to_remember(largest, stock.catalog.disk_for_jobs_mib(node.instance))
            before = learned.get(name)
            if not before or ad != before.text or now > before.seen_at + RELEARNED_AFTER_S:
                learned.pop(name, None)
                learned[name] = LearnedAd(ad, now)
                self._state.learn_ad(stock.image_key, name, learned[name])
        return learned

    def _matcher_for(self, stock: Stock, learned: Mapping[str, LearnedAd], now: float) -> Matcher:
        """A matcher keeps its answers, so it is replaced only when they could change."""
        key = (
            stock.catalog,
            [(name, ad.text, now < ad.seen_at + expected_ads.TRUSTED_FOR_S) for name, ad in learned.items()],
        )
        if not self._matcher or self._matcher[0] != key:
            expected = ExpectedAds(stock.catalog, self._request, self._facts, learned, now)
            self._matcher = key, Matcher(expected, self._rules.constraint)
        return self._matcher[1]

    def _peers(self, now: float) -> Iterator[Peer]:
        for other in self._state.others():
            if (age_s := now - other.health().bid_at) < BIDS_HOLD_S:
                yield Peer(other.annex, other.bids(), age_s < BID_AWAITED_S and files.is_locked(other.lock_file))


def _waiting_jobs(group: JobGroup, obstacle: str, matcher: Matcher, caps: Caps, times: RunTimes) -> WaitingJobs:
    match = matcher.not_ours(group.ad) or (Mismatch(obstacle) if obstacle else matcher.match(group))
    likeness, max_runtime_s = Likeness.of(group.ad), group.number("MaxRuntime")
    return WaitingJobs(
        group.kind,
        likeness.owner,
        group.count,
        match,
        times.of(likeness.owner, likeness.command, max_runtime_s),
        max_runtime_s,
        accounting_group(group.ad),
        group.young,
        caps.taken_by(group.schedd, group.ad, match.size.cpus) if isinstance(match, Match) else {},
        is_idle=not obstacle,
        likeness=likeness,
        workflow=workflow_of(group.ad),
        arrivals=group.arrivals,
    )


def _runs_on(group: JobGroup, jobs: WaitingJobs, slot: Any) -> bool:
    has_room = not isinstance(jobs.match, Match) or jobs.match.size.copies_in(nodes.size_of(slot))
    return bool(has_room) and slot_ads.matches(group.ad, slot)
