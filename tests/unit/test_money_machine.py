"""The real launcher, renewals and settlement, step by seeded step, against a cloud that keeps its own bill."""

import contextlib
import random
import time
from types import SimpleNamespace

import pytest

from condor_cloud_hooks import clouds
from condor_cloud_hooks.annex import AnnexError, Tag, parse_time
from condor_cloud_hooks.autoscaler import renewal
from condor_cloud_hooks.autoscaler.maintenance import Maintenance
from condor_cloud_hooks.autoscaler.nodes import Node
from condor_cloud_hooks.clouds.order import Placement
from condor_cloud_hooks.clouds.request import Request
from condor_cloud_hooks.launcher import budgets, create, lease
from condor_cloud_hooks.ledger import files, settlement, statement
from condor_cloud_hooks.ledger.budget import ALL_TIME, Budget, Period
from condor_cloud_hooks.ledger.ledger import Ledger
from condor_cloud_hooks.pool import tokens
from condor_cloud_hooks.pool.site import Site
from tests.unit.metered_cloud import DISK_GIB, ON_DEMAND, Killed, MeteredProvider, World

MONTH_END = parse_time("2030-02-01")
REGIONS = ("east", "west")
STEPS = 120


class Scenario:
    def __init__(self, seed, monkeypatch, folder):
        self.dice = dice = random.Random(seed)
        self.world = World(dice, MONTH_END - dice.uniform(600, 12 * 3600))
        self.providers = {region: MeteredProvider(self.world, region) for region in REGIONS}
        monkeypatch.setattr(time, "time", lambda: self.world.now)
        monkeypatch.setattr(tokens, "issue", lambda *_: SimpleNamespace(personal=False, text="a.b.c"))
        monkeypatch.setattr(create, "pack_bundle", lambda *_: b"")
        monkeypatch.setattr(clouds, "CLOUDS", [clouds.DEFAULT._replace(connect=lambda at, _: self.providers[at])])
        self.sites = [Site({"COLLECTOR_HOST": host, "CLOUD_ANNEX_STATE_DIR": str(folder)}) for host in ("cm", "cm.org")]
        self.ledger = Ledger.open(self.sites[0])
        self.ledger.db.query("PRAGMA synchronous = OFF")
        self.budget = Budget(dice.choice([0.9, 3, 12]), dice.choice(list(Period)))
        self.world.has_faults = False
        budgets.give(self.ledger, self.providers["east"], self.sites[0].user, "a", [self.budget])
        self.world.has_faults = True

    def step(self):
        dice, world = self.dice, self.world
        provider, site = self.providers[dice.choice(REGIONS)], dice.choice(self.sites)
        annex = lease.Annex(provider, site.pool, site.user, "a")
        world.calls_until_kill = dice.randrange(14) if dice.random() < 0.3 else None
        actions = [self.launch, self.renew, self.extend, self.turn_off, self.settle, self.shorten_listing]
        with contextlib.suppress(Killed, AnnexError):
            dice.choices(actions, [6, 8, 2, 1, 3, 1])[0](annex, site)
        world.calls_until_kill = None
        world.advance(dice.choices([5, 70, 900, 4000, 40_000], [20, 20, 12, 3, 1])[0])

    def launch(self, annex, site):
        dice, spot = self.dice, self.dice.random() < 0.4
        market, names = self.world.market(spot), dice.sample(list(ON_DEMAND), dice.choice([1, 1, 2]))
        request = Request("a", dice.choice([1, 2, 5]), duration_s=dice.choice([600, 3000, 9000]), spot=spot)
        offers, build = [market.offer(name, DISK_GIB) for name in names], SimpleNamespace(url="", content=b"")
        plan = create.LaunchPlan(request, Placement("", "1"), offers, build, b"")
        create.launch(annex.provider, site, plan, self.ledger)

    def renew(self, annex, site):
        listed = settlement.settle(self.ledger, annex.provider, annex.instances())
        busy = [Node(each, busy=True) for each in listed if each.alive]
        maintenance, now = Maintenance(annex.provider, self.ledger, "a", lambda _: None, dry_run=False), self.world.now
        maintenance.drain(busy, maintenance.renew(busy, renewal.to_renew(busy, now), now))

    def extend(self, annex, site):
        lease.extend(annex, self.dice.choice([60, 3600, 2 * 86400]), self.ledger)

    def turn_off(self, annex, site):
        lease.turn_off(annex, None, self.ledger, lambda _: None)

    def settle(self, annex, site):
        settlement.settle_everywhere(self.ledger)

    def shorten_listing(self, annex, site):
        """Running instances are left out for a while. The sweeper's record then has to be there: see money.md."""
        if not self.world.loses_records and self.world.now > self.world.listing_is_short_until + 3600:
            known = self.ledger.leases([machine.id for machine in self.world.machines])
            for machine in self.world.machines:
                machine.is_known_to_the_caller = machine.id in known
            self.world.listing_is_short_until = self.world.now + 50

    def finish(self):
        self.world.has_faults = False
        for _ in range(2):
            self.world.advance(3 * 86400)
            assert settlement.settle_everywhere(self.ledger) == []

    def periods(self, start):
        while start < self.world.now:
            yield (span := self.budget.period.span_at(start))
            start = span.end


@pytest.fixture
def play(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "ROOTS_FOLDER", tmp_path)

    def play(seed):
        scenario = Scenario(seed, monkeypatch, tmp_path / str(seed))
        for _ in range(STEPS):
            scenario.step()
        scenario.finish()
        return scenario

    return play


def spent(scenario, span):
    query = statement.SpendQuery("day", span)
    return sum(line.dollars for line in statement.draw_up(scenario.ledger, query, scenario.world.now).lines)


def test_meter_never_passes_the_budget_and_the_ledger_agrees_with_it(play):
    fullest, exact, bounds = [], 0, 0
    for seed in range(60):
        scenario = play(seed)
        world, ledger = scenario.world, scenario.ledger
        assert (world.running(), ledger.open_leases(), ledger.pending_launches()) == ([], [], []), seed
        bills = {span: world.bill(*span) for span in scenario.periods(MONTH_END - 86400)}
        assert max(bills.values()) <= scenario.budget.dollars, seed
        fullest.append(max(bills.values()) / scenario.budget.dollars)
        for span, bill in bills.items():
            assert spent(scenario, span) >= bill - 1e-6, seed
        assert spent(scenario, ALL_TIME) == pytest.approx(ledger.standing("a", world.now, Budget(9)).spent)

        leases = ledger.leases([machine.id for machine in world.machines])
        for machine in world.machines:
            entered, bill = leases.get(machine.id), world.bill(*ALL_TIME, [machine])
            if entered and not entered.is_bound:
                assert entered.cost == pytest.approx(bill, rel=0.01), (seed, machine.tags[Tag.LAUNCH_ID])
                exact += 1
            elif entered:
                assert entered.cost >= bill - 1e-6, seed
                bounds += 1
        ledger.close()
    # Or the budgets were never in danger.
    assert (sum(share > 0.8 for share in fullest) > 15, exact > 200, bounds > 200) == (True, True, True)
