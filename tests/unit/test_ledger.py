"""Reserving, settling, and keeping the file."""

import contextlib
import dataclasses
import fcntl
import random
import shutil
import sqlite3
import time
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from condor_cloud_hooks.annex import NEVER, AnnexError, BadValue, Tag, parse_time
from condor_cloud_hooks.clouds.instance import EndCause
from condor_cloud_hooks.launcher import budgets
from condor_cloud_hooks.ledger import budget, files, settlement, statement
from condor_cloud_hooks.ledger.autoscaler_rows import WorkflowDelay
from condor_cloud_hooks.ledger.autoscaler_state import AutoscalerState
from condor_cloud_hooks.ledger.budget import Budget, Period, Scope
from condor_cloud_hooks.ledger.ledger import Ledger, OverBudget
from condor_cloud_hooks.ledger.rows import Lease, Location, PendingLaunch
from condor_cloud_hooks.ledger.run_times import RunTimes
from condor_cloud_hooks.pool.jobs import Likeness
from condor_cloud_hooks.pool.site import Site
from tests.unit.metered_cloud import Machine, MeteredProvider, World

NOW = parse_time("2030-01-15")
WHERE = Location("AWS", "1", "east", "cm", "alice")


def site(folder):
    return Site({"COLLECTOR_HOST": "cm", "CLOUD_ANNEX_STATE_DIR": str(folder), "CLOUD_ANNEX_USER": "alice"})


def scratch(*given_budgets):
    ledger = Ledger.open(site("/nonexistent"), scratch=True)
    ledger.set_budgets("a", given_budgets)
    return ledger


def launch(ledger, id, price, seconds, is_answered=True):
    now = time.time()
    ledger.reserve(PendingLaunch(id, "a", *WHERE, "t", {}, 1, price, now, now + seconds))
    if is_answered:
        ledger.record_launch(id, [Lease(id, "a", *WHERE, "t", now, now + seconds, now, 0, price, price)], True)


@pytest.fixture
def east(monkeypatch):
    world = World(random.Random(0), NOW)
    world.has_faults = False
    monkeypatch.setattr(time, "time", lambda: world.now)
    return MeteredProvider(world, "east")


def start(provider, id, lease_s, ends_after_s=NEVER, is_recorded=False, **tags):
    now = provider.world.now
    tags = {Tag.NAME: "a", Tag.LEASE_EXPIRES: str(now + lease_s), Tag.LEASE_LIMIT: str(now + 9e6)} | tags
    tags = {Tag.LAUNCH_ID: id, Tag.HOURLY_PRICE: "3.6", Tag.POOL: "cm", Tag.LAUNCHED_BY: "alice"} | tags
    machine = Machine(id, "east", "t", "a", False, tags, now, now, now + ends_after_s, 0, is_recorded)
    provider.world.machines.append(machine)
    return machine


def settled(ledger, provider, after_s=0):
    provider.world.advance(after_s)
    settlement.settle(ledger, provider, provider.instances({}))
    found = ledger.standing("a", provider.world.now)
    return round(found.spent, 4), round(found.reserved, 4), found.is_bound


@given(st.lists(st.tuples(st.booleans(), st.floats(0.01, 5), st.integers(0, 9000)), max_size=12))
def test_launch_or_extension_is_granted_exactly_if_the_budget_covers_it(steps):
    def worst_cost(leases):
        return sum(price * (seconds + 240) / 3600 for price, seconds in leases.values())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: NOW)
        ledger, granted = scratch(Budget(4)), {}
        for number, (is_launch, price, seconds) in enumerate(steps):
            if is_launch:
                wanted = granted | {str(number): (price, seconds)}
            else:
                wanted = {id: (paid, max(length, seconds)) for id, (paid, length) in granted.items()}
            assume(abs(worst_cost(wanted) - 4) > 1e-6)
            covered = worst_cost(wanted) < 4
            with contextlib.nullcontext() if covered else pytest.raises(OverBudget):
                if is_launch:
                    launch(ledger, str(number), price, seconds)
                else:
                    ledger.reserve_until("a", dict.fromkeys(granted, NOW + seconds))
            granted = wanted if covered else granted
            assert ledger.standing("a", NOW).left == pytest.approx(4 - worst_cost(granted))
        ledger.close()


def test_budget_is_kept_until_given_again_and_a_lowered_one_grants_nothing(east):
    ledger = scratch(Budget(10))
    launch(ledger, "i-1", 3.6, 3000)
    ledger.set_budgets("a", [Budget(1, scope=Scope.OWNER)])
    assert ledger.budget("a") == Budget(10)
    ledger.set_budgets("a", [Budget(1)])
    ledger.reserve_until("a", {"i-1": NOW + 3000})
    with pytest.raises(OverBudget, match=r"\$0.00 is left"):
        ledger.reserve_until("a", {"i-1": NOW + 3001})


def test_lease_must_fit_every_period_that_it_reaches(east):
    east.world.now = parse_time("2030-01-31T23:00")
    ledger = scratch(Budget(28 * 24 + 1, Period.MONTH))
    with pytest.raises(OverBudget, match="from 2030-03-01"):
        launch(ledger, "i-1", 1, 100 * 86400)
    launch(ledger, "i-1", 1, 40 * 86400)
    assert ledger.standing("a", east.world.now).left == pytest.approx(28 * 24)


def test_unknown_price_is_never_free(east):
    with pytest.raises(OverBudget, match="price is unknown"):
        launch(scratch(Budget(100)), "1", None, 60)


def test_lease_that_was_extended_by_its_tag_is_reserved_and_stays_so(east):
    ledger, machine = scratch(), start(east, "i-1", 600)
    assert settled(ledger, east) == (0.06, 0.78, False)
    for lease_s in (3000, 300):
        machine.tags[Tag.LEASE_EXPIRES] = str(NOW + lease_s)
        assert settled(ledger, east) == (0.06, 3.18, False)


@pytest.mark.parametrize(
    ("after_s", "expected"), [(120, (0, 3.24, False)), (1000, (0, 0, False)), (30 * 86400, (3.24, 0, True))]
)
def test_unanswered_launch_is_released_only_while_a_listing_would_show_it(east, after_s, expected):
    ledger = scratch()
    launch(ledger, "launch", 3.6, 3000, is_answered=False)
    assert settled(ledger, east, after_s) == expected


def test_another_accounts_listing_proves_nothing(east):
    ledger = scratch()
    launch(ledger, "launch", 3.6, 9000, is_answered=False)
    launch(ledger, "i-1", 3.6, 9000)
    east.account = lambda: "2"
    for _ in range(2):
        assert sum(settled(ledger, east, 1000)[:2]) == pytest.approx(2 * 9.24)


@pytest.mark.parametrize(("is_recorded", "cost"), [(True, 1.02), (False, 9)])
def test_unseen_end_is_charged_to_the_best_evidence_and_climbs_no_further(east, is_recorded, cost):
    ledger = scratch()
    start(east, "i-1", 2 * 86400, 1000, is_recorded)
    settled(ledger, east)
    assert settled(ledger, east, 9000)[0] == cost
    assert settled(ledger, east, 86400) == (cost, 0, True)


def test_node_that_comes_back_to_the_listing_is_charged_whole(east):
    ledger, machine = scratch(), start(east, "i-1", 9000)
    settled(ledger, east)
    machine.listed_from = NOW + 2000
    assert [settled(ledger, east, 500)[1] > 0 for _ in range(3)] == [True, True, False]
    assert settled(ledger, east, 500)[:2] == (2, 7.24)


def test_another_ledgers_node_is_entered_only_under_a_budget_of_ours(east):
    start(east, "i-1", 600, **{Tag.LEDGER: "0 elsewhere:/"})
    assert (settled(scratch(), east)[0], settled(scratch(Budget(9)), east)[0]) == (0, 0.06)


def test_end_reason_and_place_are_kept(east):
    ledger, machine = scratch(), start(east, "i-1", 9000)
    machine.ended_at, machine.cause = NOW + 100, EndCause.INTERRUPTED
    settled(ledger, east, 100)
    entered = ledger.leases(["i-1"])["i-1"]
    assert (entered.end_reason, entered.region, entered.zone, entered.ended_at) == (
        "interrupted",
        "east",
        "a",
        NOW + 100,
    )


def test_only_the_ledger_with_the_budget_may_spend(east, tmp_path):
    first, second = (Ledger.open(site(tmp_path / name)) for name in "12")
    budgets.give(first, east, "alice", "a", [Budget(5)])
    with pytest.raises(AnnexError, match="another ledger"):
        second.require_claim(east, "alice", "a")
    second.require_claim(east, "alice", "b")
    shutil.rmtree(tmp_path / "1")
    successor = Ledger.open(site(tmp_path / "1"))
    with pytest.raises(AnnexError, match="ledger that is gone"):
        successor.require_claim(east, "alice", "a")
    budgets.give(successor, east, "alice", "a", [Budget(NEVER)])
    second.require_claim(east, "alice", "a")


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_deleted_ledger_is_written_again_by_whoever_has_it_open(east, tmp_path, is_made_anew):
    ledger = Ledger.open(site(tmp_path / "state"))
    ledger.set_budgets("a", [Budget(10)])
    launch(ledger, "i-1", 3.6, 3000)
    shutil.rmtree(tmp_path / "state")
    if is_made_anew:
        Ledger.open(site(tmp_path / "state")).close()
    assert [files.follow_file(ledger.db) for _ in range(2)] == [True, False]
    launch(ledger, "i-2", 3.6, 3000)
    assert Ledger.open(site(tmp_path / "state")).standing("a", NOW).left == pytest.approx(10 - 2 * 3.24)


def test_damaged_ledger_is_named_and_left_as_it_is(tmp_path):
    (tmp_path / "ledger.sqlite").write_text("not a database, and longer than its header would be" * 9)
    with pytest.raises(AnnexError, match="restore it"):
        Ledger.open(site(tmp_path))
    assert "restore it" in Ledger.open_or_stand_in(site(tmp_path))[1]
    assert (tmp_path / "ledger.sqlite").read_text().startswith("not a database")


def write_format_1(folder, more=""):
    with contextlib.closing(sqlite3.connect(folder / "ledger.sqlite")) as db:
        db.executescript(Path(__file__).with_name("ledger-format-1.sql").read_text() + more)


def by_owner(ledger):
    lines = statement.draw_up(ledger, statement.SpendQuery(), NOW).lines
    return {line.names: round(line.dollars, 6) for line in lines}


def test_format_1_opens_whole_and_a_newer_one_is_refused(east, tmp_path):
    notes = '{"halted": "why", "nodes": {"i-2": {"worked": true}}, "waiting": {"w": 2}, "decisions": [[1, "d"]]}'
    write_format_1(
        tmp_path,
        f"""INSERT INTO annexes VALUES ('cm.org west alice a', 40, '{notes}');
        INSERT INTO leases VALUES ('i-2', 'cm.org west alice a', 't', 3.6, {NOW - 1000}, {NOW + 760}, NULL, '{{}}');
        INSERT INTO leases VALUES ('lost', 'cm.org west alice a', '', 3.6, {NOW}, {NOW + 760}, NULL, '{{}}');
        INSERT INTO usage VALUES ('cm.org west alice a', 'bob@pool', 0.25);
        INSERT INTO seen_ads VALUES ('cm r alice a', 'image', 't', '[]');""",
    )
    ledger = Ledger.open(site(tmp_path))
    assert ledger.standing("a", NOW)[:3] == (Budget(40), pytest.approx(3), pytest.approx(2))
    assert by_owner(ledger) == {("a", "bob@pool"): 1.75, ("a", "(no job)"): 1.25}
    state = AutoscalerState(ledger.db, "a", "west")
    assert (state.memory().nodes["i-2"].worked, state.learned_ads("image")) == (True, {"t": ("[]", 0)})
    assert (state.waiting(), state.decisions()) == ({"w": 2}, [(1, "d")])
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger-format-1.sqlite")) as backup:
        assert backup.execute("SELECT count(*) FROM leases").fetchall() == [(3,)]
    ledger.db.query("PRAGMA user_version = 99")
    with pytest.raises(AnnexError, match="newer release"):
        Ledger.open(site(tmp_path))


def test_format_2_opens_whole_once_its_autoscaler_has_stopped(tmp_path):
    rows = """INSERT INTO autoscalers VALUES ('a', 'west', 7, 'halted', 3, 1);
        INSERT INTO watched_nodes VALUES ('a', 'west', 'i-2', 1, 1, 1, 0);
        INSERT INTO waiting VALUES ('a', 'west', 'w', 2);
        INSERT INTO decisions VALUES ('a', 'west', 1, 'd');
        INSERT INTO seen_ads VALUES ('a', 'image', 't', '[]');
        INSERT INTO budgets VALUES ('a', 'annex', '', 40, '');
        INSERT INTO annexes VALUES ('a', 3, 0);"""
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as db:
        db.executescript(Path(__file__).with_name("ledger-format-2.sql").read_text() + rows)
    with open(tmp_path / "west-a.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert not Ledger.open(site(tmp_path)).db.is_saved
    ledger = Ledger.open(site(tmp_path))
    state = AutoscalerState(ledger.db, "a", "west")
    assert (ledger.db.value("SELECT id FROM ledger"), ledger.standing("a", NOW)[:2]) == (
        "0123456789ab",
        (Budget(40), 3),
    )
    assert (state.health().looked_at, state.memory().nodes["i-2"].worked, list(state.learned_ads("image"))) == (
        7,
        True,
        ["t"],
    )
    assert (state.waiting(), state.decisions()) == ({"w": 2}, [(1, "d")])
    assert (tmp_path / "ledger-format-2.sqlite").exists()


def test_format_3_opens_whole_and_its_runs_teach(tmp_path):
    rows = """INSERT INTO runs VALUES ('1.0', 10, 'ap', 'i-1', 'a', 't', 'bob', '', '/x', 0, 1, 10, 70, 1, 1);
        INSERT INTO brakes VALUES ('a', 'west', 'kind', 'k', 'bob', 2, 5, 9, 1, 'why', '');
        INSERT INTO budgets VALUES ('a', 'annex', '', 40, '');"""
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as db:
        db.executescript(Path(__file__).with_name("ledger-format-3.sql").read_text() + rows)
    ledger = Ledger.open(site(tmp_path))
    state = AutoscalerState(ledger.db, "a", "west")
    assert (ledger.budget("a"), state.memory().brakes["kind", "k"].cause) == (Budget(40), "why")
    assert RunTimes(ledger.db).past(Likeness("bob", "/x", "new")) == ([60], 10, 10)
    after = dataclasses.replace(state.memory(), boot_s=80, delays={"w": WorkflowDelay("w", 5, 6, True)})
    state.remember(state.memory(), after)
    assert state.memory() == after
    assert (tmp_path / "ledger-format-3.sqlite").exists()


def test_format_1_stays_while_its_autoscaler_runs(east, tmp_path):
    write_format_1(tmp_path)
    before = (tmp_path / "ledger.sqlite").read_bytes()
    with open(tmp_path / "r-a.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ledger = Ledger.open(site(tmp_path))
        assert by_owner(ledger) == {("a", "bob@pool"): 1.5, ("a", "(no job)"): 0.5}
        with pytest.raises(AnnexError, match="older release"):
            ledger.require_claim(east, "alice", "a")
    assert (tmp_path / "ledger.sqlite").read_bytes() == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2000/month", Budget(2000, Period.MONTH, Scope.GROUP)),
        (" $1.50 / Week", Budget(1.5, Period.WEEK, Scope.GROUP)),
        ("Physics.CMS=0", Budget(0, Period.EVER, Scope.GROUP, "physics.cms")),
        ("physics=None", Budget(NEVER, Period.EVER, Scope.GROUP, "physics")),
    ],
)
def test_budget_is_read_as_people_write_it(text, expected):
    assert budget.parse(text, Scope.GROUP) == expected


@pytest.mark.parametrize("text", ["", "-5", "2,000", "1e9", "nan", "5/year", "5/", "/month", "none/day", "bob=5"])
def test_budget_that_is_unclear_is_refused(text):
    with pytest.raises(BadValue, match="2000/month"):
        budget.parse(text, Scope.ANNEX)


@given(st.sampled_from([Period.DAY, Period.WEEK, Period.MONTH]), st.floats(1e9, 4e9))
def test_periods_follow_the_calendar_without_gaps(period, moment):
    span = period.span_at(moment)
    first = time.gmtime(span.start)
    assert span.start <= moment < span.end == period.span_at(span.end).start
    assert (first[3:6], period.span_at(span.end - 1)) == ((0, 0, 0), span)
    assert {Period.DAY: True, Period.WEEK: first.tm_wday == 0, Period.MONTH: first.tm_mday == 1}[period]
