"""Charging runs, the views of `spend`, and owners' and groups' budgets."""

import csv
import json
import random
import time

import classad2
import pytest

from condor_cloud_hooks.annex import parse_time
from condor_cloud_hooks.cli import spend as spend_command
from condor_cloud_hooks.cli.main import main
from condor_cloud_hooks.ledger import runs, settlement, statement
from condor_cloud_hooks.ledger.allowances import Allowances, IdleJobs
from condor_cloud_hooks.ledger.budget import ALL_TIME, Budget, Period, Scope, Span
from condor_cloud_hooks.ledger.ledger import Ledger
from condor_cloud_hooks.ledger.rows import Lease, Location
from condor_cloud_hooks.ledger.run_times import RunTime, RunTimes
from condor_cloud_hooks.pool import start_limits
from condor_cloud_hooks.pool.job_runs import JobRun
from condor_cloud_hooks.pool.site import Site
from condor_cloud_hooks.pool.start_limits import StartLimit

NOW, HOUR, DAY = parse_time("2030-02-10T12:00"), 3600, 86400
WHERE = Location("AWS", "1", "east", "cm", "site")


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    site = Site({"CLOUD_ANNEX_STATE_DIR": str(tmp_path), "CLOUD_ANNEX_USER": "site"})
    monkeypatch.setattr(time, "time", lambda: NOW)
    monkeypatch.setattr(spend_command, "load_site", lambda optional: site)
    monkeypatch.setattr(settlement, "settle_everywhere", lambda ledger: [])
    monkeypatch.setattr(runs, "refresh", lambda *_: [])
    opened = Ledger.open(site)
    opened.db.query("PRAGMA synchronous = OFF")
    yield opened
    opened.close()


def add_node(ledger, id, start, end=None, price=1, annex="a", kind="t", cpus=4):
    lease = Lease(
        id, annex, *WHERE, kind, start, NOW + HOUR, start, 0, price, price, cpus=cpus, seen_at=NOW, ended_at=end
    )
    with ledger.charging() as charges:
        return charges.charge(lease, end or (start + NOW) / 2)


def run(number, node, start, end=None, owner="bob@pool", group="", cpus=1, most_s=0):
    return JobRun(f"{number}.0", start, end, end is not None, node, owner, group, "/bin/x", cpus, most_s)


def view(ledger, by, span=ALL_TIME, owner=None):
    lines = statement.draw_up(ledger, statement.SpendQuery(by, span, None, owner), NOW).lines
    return {line.names[0]: line.dollars for line in lines}


@pytest.mark.parametrize("seed", range(10))
def test_every_view_of_any_span_has_the_true_total(ledger, seed):
    dice, nodes, jobs = random.Random(seed), [], []
    for number in range(30):
        start = NOW - dice.uniform(HOUR, 20 * DAY)
        end = min(NOW, start + dice.uniform(600, 3 * DAY))
        price, is_open = dice.uniform(0.1, 3), end == NOW
        add_node(ledger, f"i-{number}", start, None if is_open else end, price, dice.choice("ab"), dice.choice("st"))
        nodes.append((price, start, end))
        for _ in range(dice.randrange(5)):
            first, last = sorted(dice.uniform(start, end) for _ in range(2))
            last, owner = None if is_open and dice.random() < 0.5 else last, dice.choice(["bob@pool", "eve@pool"])
            jobs.append((price / 4, run(len(jobs), f"i-{number}", first, last, owner, dice.choice(["", "g"]))))
    for _ in range(2):
        runs.record(ledger, "ap", [job for _, job in jobs], NOW)

    moments = [NOW - dice.uniform(-DAY, 20 * DAY) for _ in range(4)]
    spans = [ALL_TIME, Period.MONTH.span_at(NOW), Span(*sorted(moments[:2])), Span(moments[2], moments[2] + HOUR)]
    for span in (*spans, Span(moments[3], ALL_TIME.end)):
        total = sum(price * span.overlap_s(start, end) for price, start, end in nodes) / HOUR
        bobs = [(price, job) for price, job in jobs if job.owner == "bob@pool"]
        of_bob = sum(price * span.overlap_s(job.started_at, job.ended_at or NOW) for price, job in bobs) / HOUR
        assert view(ledger, "owner", span).get("bob@pool", 0) == pytest.approx(of_bob)
        for by in statement.VIEWS:
            lines = statement.draw_up(ledger, statement.SpendQuery(by, span), NOW).lines
            own = statement.draw_up(ledger, statement.SpendQuery(by, span, None, "bob@pool"), NOW).lines
            assert [sum(line.dollars for line in each) for each in (lines, own)] == pytest.approx([total, of_bob]), by


def test_run_is_charged_once_and_never_past_its_node(ledger):
    lease = add_node(ledger, "i-1", NOW - 9 * HOUR)
    start = NOW - 8 * HOUR
    runs.record(ledger, "ap", [run(1, "i-1", start), run(2, "i-1", start), run(9, "i-other", start)], NOW - 7 * HOUR)
    runs.record(ledger, "ap", [run(1, "i-1", start), run(1, "i-1", start, start + 2 * HOUR), run(3, "i-1", start)], NOW)
    runs.record(ledger, "ap", [run(1, "i-1", start), run(3, "i-1", start)], NOW)
    with ledger.charging() as charges:
        ended = charges.charge(lease._replace(ended_at=start + 4 * HOUR), start + 4 * HOUR)
        runs.end_with_nodes(ledger.db, charges, [ended])
    assert view(ledger, "job") == pytest.approx({"1.0": 0.5, "2.0": 0.25, "3.0": 1, "(no job)": 3.25})
    assert RunTimes(ledger.db).of("bob@pool", "/bin/x", DAY) == RunTime(2 * HOUR, is_guess=False)
    assert RunTimes(ledger.db).of("eve@pool", "/bin/x", 0).is_guess


def test_jobs_on_a_node_that_offers_more_cpus_than_it_has_share_its_cost(ledger):
    add_node(ledger, "i-1", NOW - HOUR, NOW, cpus=1)
    runs.record(ledger, "ap", [run(number, "i-1", NOW - HOUR, NOW) for number in (1, 2)], NOW)
    assert view(ledger, "job") == pytest.approx({"1.0": 0.5, "2.0": 0.5, "(no job)": 0})


def test_command_prints_csv_and_json_that_add_up(ledger, capsys):
    def printed(options):
        code = main(["spend", *options.split()])
        out, err = capsys.readouterr()
        return err if code else out

    add_node(ledger, "i-1", parse_time("2030-01-31T23:00"), parse_time("2030-02-01T02:00"), cpus=3)
    jobs = [run(n, "i-1", parse_time("2030-01-31T23:00"), parse_time("2030-02-01"), f"=u{n},x") for n in range(3)]
    runs.record(ledger, "ap", jobs, NOW)
    rows = list(csv.reader(printed("--month last").splitlines()))
    assert (rows[0], rows[1][1], rows[-1]) == (["annex", "owner", "dollars"], "'=u0,x", ["a", "(no job)", "0.0000"])
    assert sorted(row[2] for row in rows[1:4]) == ["0.3333", "0.3333", "0.3334"]
    assert printed("--by DAY") == "day,no_job_dollars,dollars\n2030-01-31,0.0000,1.0000\n2030-02-01,2.0000,2.0000\n"
    spans = ("--month 2030-2", "--until 2030-01-31", "--since 2030-02-01T01:30Z", "--since 1d", "a")
    assert [json.loads(printed(f"--json {span}"))["total"] for span in spans] == [2, 1, 0.5, 0, 3]
    assert "check the name" in printed("typo")
    assert "swap them" in printed("--since 2030-02-02 --until 2030-02-01")


def test_budget_for_each_gives_way_to_a_named_one_and_a_group_covers_those_below(ledger):
    given = [(5, Scope.OWNER, ""), (9, Scope.OWNER, "bob"), (7, Scope.GROUP, "physics")]
    ledger.set_budgets("a", [Budget(dollars, Period.DAY, scope, holder) for dollars, scope, holder in given])
    add_node(ledger, "i-1", NOW - 2 * DAY)
    jobs = [
        run(1, "i-1", NOW - DAY, NOW - 8 * HOUR, group="physics.cms"),
        run(2, "i-1", NOW - 8 * HOUR, None, "eve@pool", "physicsx"),
    ]
    runs.record(ledger, "ap", jobs, NOW)
    found = {each.budget.holder: (each.budget.dollars, each.spent) for each in Allowances(ledger, "a", NOW).all()}
    assert found == {"bob": (9, 1), "eve@pool": (5, 2), "physics": (7, 1)}


@pytest.mark.parametrize("seed", range(20))
def test_owner_never_passes_their_budget_and_finishes_what_it_pays_for(ledger, seed):
    """Passes come 15 s apart, and a job that is asked to leave stays until it is killed."""
    dice, now, number = random.Random(seed), NOW - DAY, 0
    dollars, job_s, is_declared = dice.uniform(0.02, 0.2), dice.uniform(100, 900), dice.random() < 0.5
    ledger.set_budgets("a", [Budget(dollars, scope=Scope.OWNER)])
    add_node(ledger, "i-1", now, price=8, cpus=32)
    running, ended, finished = [], [], 0
    while not number or running or ended:
        runs.record(ledger, "ap", [*running, *ended], now)
        allowances, ended = Allowances(ledger, "a", now), []
        (allowance,) = allowances.of("bob@pool", "")
        assert allowance.spent <= dollars
        expected = RunTimes(ledger.db).of("bob@pool", "/bin/x", job_s * is_declared)
        ((admitted, _),) = allowances.admit([IdleJobs("bob@pool", "", 32 - len(running), 0.25, expected)])
        killed = {each.job for each in allowance.to_vacate(now)[1]}
        running += [run(number + n, "i-1", now, most_s=job_s * is_declared) for n in range(admitted)]
        number += admitted or not number
        now += 15
        for job in list(running):
            if (is_done := job.started_at + job_s <= now) or job.job in killed:
                running.remove(job)
                ended.append(job._replace(ended_at=min(now, job.started_at + job_s), completed=is_done))
                finished += is_done
    assert finished >= dollars // (0.25 * job_s / HOUR) - 1


def test_flood_of_new_jobs_is_sent_back_before_it_costs_the_old_their_end(ledger):
    ledger.set_budgets("a", [Budget(1.1, scope=Scope.OWNER)])
    add_node(ledger, "i-1", NOW - DAY)
    runs.record(
        ledger, "ap", [run(1, "i-1", NOW - HOUR, most_s=4 * HOUR), *(run(n, "i-1", NOW - 5) for n in (2, 3))], NOW
    )
    (allowance,) = Allowances(ledger, "a", NOW).all()
    assert [[each.job for each in jobs] for jobs in allowance.to_vacate(NOW)] == [["2.0", "3.0"], []]


@pytest.mark.parametrize(
    ("job", "annex", "running", "starts"),
    [
        ({"User": "bob@pool"}, "a", 1, True),
        ({"User": "bob@pool"}, "a", 2, False),
        ({"User": "bob@pool"}, "b", 2, True),
        ({"User": "bob@elsewhere"}, "a", 0, False),
        ({"User": "bobby@pool"}, "a", 2, True),
        ({"User": "eve@pool"}, "a", 0, False),
        ({"User": "x@pool", "AcctGroup": "Physics.cms"}, "a", 0, False),
        ({"User": "x@pool", "AccountingGroup": "physics.x"}, "a", 0, False),
        ({"User": "x@pool", "AcctGroup": "physics2"}, "a", 0, True),
    ],
)
def test_schedds_rule_stops_only_those_that_a_limit_names(job, annex, running, starts):
    limits = [StartLimit("a", "bob", "", {"ap": {"bob@pool": 2}}), StartLimit("a", "eve@pool", "", {})]
    config = start_limits.render(
        limits, [StartLimit("a", "", "physics", {}), StartLimit("a", "", '$(x)")\n', {})], "ap"
    )
    rule, _ = config.splitlines()
    ad = classad2.ClassAd(
        {"JOB": job | {"ClusterId": 1}, "SLOT": {"AnnexName": annex}, "OWNER": {"JobsRunning": running}}
    )
    ad["Rule"] = classad2.ExprTree(rule.partition(" = ")[2])
    assert (ad.eval("Rule"), "$(" in config) == (starts, False)
