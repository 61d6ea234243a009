import json

import pytest

from condor_cloud_hooks.cli.main import main

OFFERS = """instance_type,cpus,memory_mib,gpus,arch,price
m.x,2,8192,0,x86_64,0.1
r.x,2,16384,0,x86_64,0.13
r.arm,2,16384,0,arm64,0.11
"""
X86 = '/Expr((TARGET.Arch == "X86_64") && (MY.MayUseAWS isnt true || TARGET.IsAnnex is true))/'
JOB = {"JobStatus": 1, "RequestCpus": 1, "RequestMemory": 8192, "Requirements": X86}


@pytest.fixture
def run(tmp_path, capsys):
    def run(offers=OFFERS, jobs=json.dumps([JOB]), *options):  # noqa: B008
        (tmp_path / "offers").write_bytes(offers.encode())
        (tmp_path / "jobs").write_bytes(jobs.encode(errors="surrogateescape"))
        status = main(["plan", "--json", "--offers", f"{tmp_path}/offers", "--jobs", f"{tmp_path}/jobs", *options])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


def test_answer(run):
    answer = run()
    assert (answer["hourly_cost"], answer["launch"], answer["unplaced"]) == (
        0.13,
        [{"instance_type": "r.x", "count": 1}],
        [],
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + OFFERS.replace("\n", "\r\n"),
        OFFERS.replace(",", ";").replace("0.1", "0,1"),
        OFFERS.upper(),
        OFFERS.replace("0.13", "1.3E-01"),
        OFFERS.replace(",", "\t"),
        OFFERS.replace(",", ", ").replace("\n", "\n,,,,,\n\n"),
        "sep=,\nOur prices\n" + OFFERS.replace("0.13", '"0,13"').replace("8192", "8192.0"),
    ],
)
def test_offers_from_a_spreadsheet_read_like_clean_ones(run, saved):
    assert run(saved) == run()


@pytest.mark.parametrize(
    "row",
    [
        "r.x,2,16384,0,x86_64,-1",
        "r.x,2,16384,0,x86_64,",
        "r.x,2,16384,0,x86_64,nan",
        "r.x,2,16.384,0,x86_64,1",
        "r.x,2,16384,0,x86_64,0,13",
        "r.x,2",
        'r.x,2,"1"6,0,x86_64,1',
        "r.x,2,16384,0,sparc,1",
    ],
)
def test_damaged_row_is_named(run, row):
    assert "row 3" in run(OFFERS.replace("r.x,2,16384,0,x86_64,0.13", row))


@pytest.mark.parametrize("empty", ["", "[]", "\ufeff[\r\n]\r\n"])
def test_empty_queue_is_an_empty_plan(run, empty):
    assert run(OFFERS, empty).items() >= {"hourly_cost": 0, "launch": [], "unplaced": []}.items()


@pytest.mark.parametrize("damaged", [json.dumps([JOB])[:-1], json.dumps([JOB])[:-9], "[1]", "ClusterId = 1"])
def test_damaged_queue_is_refused(run, damaged):
    assert "line 1" in run(OFFERS, damaged)


def test_status_that_is_no_number_is_refused_rather_than_passed_over(run):
    assert "jobstatus is damaged" in run(OFFERS, json.dumps([JOB | {"JobStatus": "1"}]))


def test_requests_may_be_expressions_and_only_idle_jobs_count(run):
    default = "/Expr(ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024))/"
    jobs = [
        {"jobstatus": 1, "requestmemory": default, "ImageSize": 9 * 2**20},
        JOB | {"JobStatus": 2},
        JOB | {"JobUniverse": 7},
    ]
    assert run(OFFERS, json.dumps(jobs))["launch"] == [{"instance_type": "r.arm", "count": 1}]


def test_job_that_the_autoscaler_would_not_buy_for_is_not_quoted(run):
    answer = run(OFFERS + "g.x,4,16384,1,x86_64,1\n", json.dumps([JOB | {"RequestGpus": 0.5}]))
    assert (answer["launch"], answer["unplaced"]) == (
        [],
        [{"count": 1, "reason": "their request_gpus is not a whole number"}],
    )


def test_limit_leaves_jobs_unplaced(run):
    answer = run(OFFERS, json.dumps([JOB] * 5), "--max-hourly-cost", "0.26")
    assert (answer["hourly_cost"], answer["unplaced"]) == (
        0.26,
        [{"count": 3, "reason": "the limit on hourly cost is reached"}],
    )


@pytest.mark.parametrize(
    ("requirements", "bought"),
    [
        ("Site =?= toLower(MY.Site)", "r.arm"),
        ('Site =?= toLower(MY.Site) && Arch == "X86_64"', "r.x"),
        ('TARGET.Site =?= toLower(MY.Site) && TARGET.Arch == "X86_64"', "r.x"),
        ('member(target.arch, {"X86_64", "INTEL"}) && TARGET.HasFoo is true', "r.x"),
        ('regexp("^x86", TARGET.Arch, "i")', "r.x"),
        ("TARGET.Arch == MY.WantedArch", "r.x"),
        ('TARGET.Name != "Arch == \\"X86_64\\""', "r.arm"),
        ('TARGET.Arch == "X86_64" || TARGET.HasEmulator is true', "r.arm"),
        ("true", "r.arm"),
    ],
)
def test_requirements_are_evaluated_for_the_architecture(run, requirements, bought):
    job = JOB | {"Site": "UW", "WantedArch": "X86_64", "Requirements": f"/Expr({requirements})/"}
    assert run(jobs=json.dumps([job]))["launch"] == [{"instance_type": bought, "count": 1}]


def test_job_text_need_not_be_utf8(run):
    job = JOB | {
        "Site": "Zo\udceb",
        "Requirements": X86.replace("/Expr(", '/Expr(TARGET.By =!= "\udceb" && MY.Site != "" && '),
    }
    assert run(jobs=json.dumps([job], ensure_ascii=False)) == run()


def test_total_and_finish_need_run_times(run, tmp_path):
    job = JOB | {"User": "alice", "Cmd": "/a"}
    assert run(OFFERS, json.dumps([job]))["total_cost"] is None
    assert run(OFFERS, json.dumps([job | {"MaxRuntime": 7110}]))["finish_s"] == 7200
    (tmp_path / "past").write_text(json.dumps([job | {"QDate": 1, "CommittedTime": 3510}]))
    queue, past = json.dumps([job | {"MaxRuntime": 7110}] * 2), ("--history", f"{tmp_path}/past")
    answer = run(OFFERS, queue, *past)
    assert (answer["finish_s"], answer["total_cost"]) == (3600, pytest.approx(0.26, rel=0.02))
    in_turn = run(OFFERS, queue, *past, "--max-instances", "1")
    assert (in_turn["finish_s"], in_turn["total_cost"]) == (7110, pytest.approx(0.26, rel=0.02))
