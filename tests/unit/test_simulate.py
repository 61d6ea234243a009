"""`simulate`: its input, the soundness of its schedules, and the policy that it plays out."""

import json
import random
import statistics
from collections import defaultdict
from pathlib import Path

import pytest

from condor_cloud_hooks import clouds
from condor_cloud_hooks.annex import usable_memory_mib
from condor_cloud_hooks.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
HEADER = "job,submit_s,runtime_s,cpus,memory_mib,owner,batch,max_runtime_s,parents"
OFFERS = {row[0]: row for line in (EXAMPLES / "offers.csv").read_text().splitlines()[1:] if (row := line.split(","))}
DISK_PER_GIB = clouds.DEFAULT.billing.usual_disk_per_gib
DAY = 86400


def job(runtime_s, at=0, cpus=1, mib=1000, owner="alice", batch="a", limit="", parents=()):
    return [at, runtime_s, cpus, mib, owner, batch, limit, " ".join(map(str, parents))]


def as_csv(jobs):
    return "\n".join([HEADER, *(",".join(map(str, [id, *each])) for id, each in enumerate(jobs, 1))]) + "\n"


@pytest.fixture
def run(tmp_path, capsys):
    def run(trace, *options):
        (tmp_path / "trace").write_text(trace if isinstance(trace, str) else as_csv(trace))
        files = ("--trace", str(tmp_path / "trace"), "--offers", str(EXAMPLES / "offers.csv"))
        failed = main(["simulate", *files, *options] + ["--json"] * ("--draw" not in options))
        out, err = capsys.readouterr()
        return err if failed else out if "--draw" in options else json.loads(out)

    return run


def waits(result):
    return [each["started_s"] - each["submitted_s"] for each in result["runs"]]


def end(result):
    return max(each["ended_s"] for each in result["runs"])


def price(node):
    return float(OFFERS[node["type"]][5]) + node["disk_gib"] * DISK_PER_GIB


def untidy_trace(seed):
    dice, jobs = random.Random(seed), []
    for batch in range(dice.choice([2, 12])):
        at, usual_s = dice.uniform(0, 7200), dice.choice([1, 40, 300, 5000])
        needs = dice.choice([(1, 500), (1, 5000), (4, 4000), (6, 500), (2, 40_000)])
        owner, limit = dice.choice(["alice", "bob", "carol"]), dice.choice(["", "", 40_000, 20 * DAY])
        parents = dice.sample(range(1, len(jobs) + 1), min(len(jobs), dice.choice([0, 0, 3])))
        for _ in range(dice.choice([1, 5, 60])):
            at += dice.choice([0, 0, 30])
            runtime_s = round(usual_s * dice.choice([0, 0.7, 1, 1, 1.3, 6]), 1)
            jobs.append(job(runtime_s, 0 if parents else round(at), *needs, owner, batch, limit, parents))
    return jobs


LIMITS = ["", "", "--max-instances 4", "--max-cpus 24", "--max-hourly-cost 2", "--idle 3m", "--max-wait 0"]


@pytest.mark.parametrize("seed", range(21))
def test_schedule_is_one_that_could_happen_and_the_bill_is_its_cost(run, seed):
    jobs, (option, _, value) = untidy_trace(seed), LIMITS[seed % len(LIMITS)].partition(" ")
    result = run(jobs, *filter(None, [option, value]))
    nodes, runs = {each["id"]: each for each in result["nodes"]}, {each["job"]: each for each in result["runs"]}
    assert sorted(each["job"] for each in result["runs"]) == list(range(1, len(jobs) + 1))
    on_node = defaultdict(list)
    for id, (at, runtime_s, cpus, mib, *_, parents) in enumerate(jobs, 1):
        own, node = runs[id], nodes[runs[id]["node"]]
        assert own["ended_s"] - own["started_s"] == pytest.approx(runtime_s, abs=0.01)
        assert own["started_s"] >= max([at, *(runs[int(parent)]["ended_s"] for parent in parents.split())])
        assert node["launched_s"] + 90 - 0.01 <= own["started_s"] <= own["ended_s"] <= node["ended_s"]
        on_node[node["id"]].append((own["started_s"], own["ended_s"], cpus, mib))
    for id, stays in on_node.items():
        for moment, *_ in stays:
            cpus, mib = (sum(each[n] for each in stays if each[0] <= moment < each[1]) for n in (2, 3))
            assert cpus <= int(OFFERS[nodes[id]["type"]][1])
            assert mib <= usable_memory_mib(int(OFFERS[nodes[id]["type"]][2]))
    cost = sum(price(each) * max(60, each["ended_s"] - each["launched_s"]) / 3600 for each in nodes.values())
    assert result["floor"] < result["bill"] == pytest.approx(cost, abs=1e-4)
    assert sum(result["parts"].values()) == pytest.approx(cost, abs=1e-4)
    assert min(result["parts"].values()) >= 0
    amount = {
        "--max-instances": lambda _: 1,
        "--max-cpus": lambda x: int(OFFERS[x["type"]][1]),
        "--max-hourly-cost": price,
    }
    for moment in (each["launched_s"] for each in nodes.values() if option in amount):
        alive = (each for each in nodes.values() if each["launched_s"] <= moment < each["ended_s"])
        assert sum(map(amount[option], alive)) <= float(value) + 1e-6


def test_jobs_start_within_max_wait_and_cost_less_than_at_once(run):
    patient, at_once = (
        [run(untidy_trace(seed), *options) for seed in range(8)]
        for options in ((), ("--max-wait", "0", "--idle", "30"))
    )
    every_wait = [wait for each in patient for wait in waits(each)]
    assert sum(wait <= 600 for wait in every_wait) >= 0.95 * len(every_wait)
    assert statistics.geometric_mean(a["bill"] / b["bill"] for a, b in zip(patient, at_once, strict=True)) < 0.9


def test_lone_job_is_launched_for_at_once_and_its_node_is_soon_released(run):
    result = run([job(100)])
    (node,) = result["nodes"]
    assert (node["type"], node["launched_s"] <= 2, node["ended_s"] - end(result) < 20) == ("compute.2", True, True)
    kept = run([job(100)], "--idle", "10m")
    assert kept["nodes"][0]["ended_s"] - end(kept) == pytest.approx(600, abs=5)


def test_short_jobs_follow_each_other_and_long_ones_do_not(run):
    short, long = run([job(20)] * 400), run([job(3000)] * 40)
    assert (len(short["nodes"]) < 20, max(waits(short)) <= 600, short["bill"] < 1.4 * short["floor"]) == (True,) * 3
    assert (len(long["nodes"]), max(waits(long)) <= 600) == (20, True)


def test_a_jobs_own_run_time_is_not_known_beforehand(run):
    def launches(runtime_s):
        return [each for each in run([job(runtime_s)] * 100)["nodes"] if each["launched_s"] < 140]

    assert [(x["type"], x["launched_s"]) for x in launches(60)] == [
        (x["type"], x["launched_s"]) for x in launches(9000)
    ]


@pytest.mark.parametrize(
    ("limit", "budget"), [(7200, "none"), (60 * DAY, "none"), (7200, "500"), (2 * DAY, "500/month")]
)
def test_max_runtime_is_only_a_ceiling(run, limit, budget):
    result = run([job(50, at=30 * n, limit=limit) for n in range(300)], *["--budget", budget] * (budget != "none"))
    assert (len(result["runs"]), len(result["nodes"]) < 8, result["bill"] < 1.4 * result["floor"]) == (300, True, True)


def test_misleading_history_delays_no_job_past_max_wait(run):
    assert max(waits(run([job(2)] * 30 + [job(4000, at=3600)] * 30))) <= 600


def test_new_batch_is_tried_although_its_owners_long_jobs_hold_many_slots(run):
    long = [job(50_000)] * 60
    assert len(run(long + [job(10, at=5000, batch="b")] * 400)["nodes"]) - len(run(long)["nodes"]) < 15


def test_straggler_holds_a_small_node(run):
    result = run([job(1000)] * 63 + [job(50_000)])
    assert {each["type"] for each in result["nodes"]} == {"compute.2"}


def test_small_job_rides_on_a_large_node_only_when_it_can_have_no_other(run):
    jobs = [job(5000, cpus=20), job(50_000, at=500, batch="b")]
    assert [each["type"] for each in run(jobs)["nodes"]] == ["compute.32", "compute.2"]
    at_the_limit = run(jobs, "--max-cpus", "32")
    assert (len(at_the_limit["nodes"]), max(waits(at_the_limit)) < 700) == (1, True)


@pytest.mark.parametrize("width", [1, 10, 150])
def test_workflow_of_many_stages_ends_15_minutes_later_at_most(run, width):
    jobs, parents = [], ()
    for stage in range(10):
        first = len(jobs) + 1
        jobs += [job(70, batch=stage, parents=parents)] * width
        jobs.append(job(200, batch="join", parents=range(first, first + width)))
        parents = [len(jobs)]
    assert end(run(jobs)) - end(run(jobs, "--max-wait", "0")) <= 900


@pytest.mark.parametrize("budget", ["0.4", "3"])
def test_budget_is_never_passed(run, budget):
    result = run([job(4000, batch=n % 3) for n in range(200)], "--budget", budget)
    assert 0 < result["bill"] <= float(budget)
    finished = sum(each["completed"] for each in result["runs"])
    assert finished + sum(each["count"] for each in result["left_out"]) == 200
    assert "budget" in result["left_out"][0]["reason"]


def test_daily_budget_spreads_the_work_over_days(run):
    result = run([job(4000)] * 60, "--budget", "1/day")
    assert (result["left_out"], end(result) > 2 * DAY) == ([], True)


def test_jobs_that_cannot_run_are_named_with_their_children(run):
    result = run([job(9, mib=999_999), job(9, parents=[1]), job(9), job(9, owner="bob")], "--owner", "alice")
    assert [each["job"] for each in result["runs"]] == [3]
    assert sorted(each["reason"] for each in result["left_out"]) == [
        "a parent of theirs did not finish",
        "no matching instance type has enough memory",
        "the annex does not admit their owner",
    ]


def test_floor_mixes_types(run):
    # compute.32 and general.32 have the most usable memory for their price.
    assert run([job(3600, cpus=2)])["floor"] == pytest.approx(0.08)
    assert 0.08 < run([job(3600, cpus=2, mib=5632)])["floor"] < 0.09


def test_readmes_example_is_drawn(run):
    text = run((EXAMPLES / "trace.csv").read_text(), "--draw")
    assert all(part in text for part in ("200 job(s) ran", "Unused room", "times the floor", "Waiting jobs", "#" * 24))


def ad(cluster, **more):
    times = {"QDate": 1_800_000_000 + cluster, "JobCurrentStartDate": 1_800_005_000, "CompletionDate": 1_800_005_100}
    requests = {"RequestCpus": 1, "RequestMemory": "/Expr(MemoryUsage ?: 1)/", "MemoryUsage": 6000, "RequestDisk": 9}
    return {
        "ClusterId": cluster,
        "ProcId": 0,
        "Owner": "alice",
        "Cmd": "/a",
        "JobUniverse": 5,
        **times,
        **requests,
    } | more


def test_history_gives_sizes_run_times_and_workflows(run):
    ads = [
        ad(9, DAGManJobId=1, DAGNodeName="b", DAGParentNodeNames="a", QDate=1_800_009_000, CommittedTime=30),
        ad(2, DAGManJobId=1, DAGNodeName="a"),
        ad(1, JobUniverse=7),
        ad(3, JobCurrentStartDate=None, CompletionDate=0),
        ad(4, AcctGroup="other"),
    ]
    result = run(json.dumps(ads), "--constraint", 'AcctGroup =!= "other"')
    parent, child = result["runs"]
    assert [(x["job"], x["ended_s"] - x["started_s"]) for x in (parent, child)] == [("2.0", 100), ("9.0", 30)]
    assert (child["submitted_s"], result["nodes"][0]["type"]) == (parent["ended_s"] + 30, "general.2")
    assert len(result["left_out"]) == 3


def test_spreadsheets_trace_reads_like_a_clean_one(run):
    clean = as_csv([job(10.5), job(20, parents=[1])])
    saved = "\ufeffMy jobs\r\n" + clean.upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n;;\r\n")
    assert run(saved) == run(clean)


@pytest.mark.parametrize(
    ("trace", "options", "said"),
    [
        ([job(-1)], (), "row 2: runtime_s is '-1'"),
        ([job("nan")], (), "runtime_s"),
        ([job(1, cpus=0)], (), "cpus is '0'"),
        ([job(1, parents=[7])], (), "has no job 7"),
        ([job(1, parents=[2]), job(1, parents=[1])], (), "its own ancestor"),
        (f"{HEADER}\n1,0,1,1,1\n1,0,1,1,1", (), "job 1 twice"),
        ("job,runtime_s\n1,2", (), "no header row"),
        (as_csv([job(1)]).replace("parents", "parent"), (), "name it parents"),
        ([job(1, parents=range(10**6, 10**6 + 30_000))], (), "has no job 1000000"),
        ([], (), "no job to simulate"),
        ('[{"ClusterId": 1}]', (), "has no QDate"),
        (json.dumps([ad(1)])[:-9], (), "condor_history -json"),
        ([job(1)], ("--boot", "1h"), "lower --boot"),
        ([job(1)], ("--instance-type", "m5.large"), "not among the offers"),
        ([job(1)], ("--owner-budget", "5"), "not simulated"),
    ],
)
def test_bad_input_is_named(run, trace, options, said):
    assert said in run(trace, *options)
