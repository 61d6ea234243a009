import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.autoscaler import renewal
from condor_cloud_hooks.autoscaler.nodes import Node, is_fresh
from condor_cloud_hooks.clouds.instance import Instance, InstanceState
from condor_cloud_hooks.node import reservation
from condor_cloud_hooks.planner.model import Size

NOW = 1_800_000_000
SLOT = {"AnnexState": "Open", "PartitionableSlot": True}
JOB = {"RemoteHost": "slot1_1@a", "User": "alice@pool"}
CLAIM = {"Name": "slot1_1@a", "GlobalJobId": "ap#1.0#1"}


def node(id, jobs=(), slots=(SLOT,), claims=(), answered=("ap",), left_s=3000, limit_s=86400, **tags):
    tags = {"LeaseExpires": NOW + left_s, "LeaseLimit": NOW + limit_s} | tags
    tags = {f"htcondor:{key}": str(value) for key, value in tags.items()}
    instance = Instance(id=id, type="t", state=InstanceState.RUNNING, cpus=2, launched_at=NOW - 9000, tags=tags)
    return Node.of(instance, slots, claims, jobs, answered, is_ours=True)


@given(st.integers(1, 5000), st.integers(1, 9000), st.booleans())
def test_busy_node_keeps_half_an_hour_or_drains(left_s, limit_s, busy):
    nodes = [node("a", [JOB] * busy, left_s=left_s, limit_s=limit_s)]
    renewed = renewal.to_renew(nodes, NOW)
    assert bool(renewal.to_drain(nodes, 0, NOW)) == (limit_s < 1800)
    assert not renewed or busy
    assert not busy or left_s >= min(1800, limit_s) or renewed


@pytest.mark.parametrize(
    ("evidence", "busy", "is_doubted"),
    [
        ({"jobs": [JOB], "slots": []}, True, False),
        ({"jobs": [JOB], "claims": [CLAIM]}, True, False),
        ({"claims": [CLAIM], "answered": []}, True, False),
        ({"claims": [CLAIM]}, False, True),
        ({"claims": [{"Name": "slot1_1@a"}], "answered": []}, False, False),
        ({"slots": [], "answered": []}, False, False),
    ],
)
def test_node_is_busy_by_its_schedds_word_or_else_by_a_fresh_claim(evidence, busy, is_doubted):
    assert (node("a", **evidence).busy, node("a", **evidence).is_doubted) == (busy, is_doubted)


def test_ad_is_fresh_until_an_update_is_overdue():
    ad = {"LastHeardFrom": NOW, "ClassAdLifetime": 900}
    assert [is_fresh(ad, NOW + age_s) for age_s in (0, 400, 500)] == [True, True, False]


def test_backfill_counts_what_already_drains_and_takes_idle_nodes_first():
    nodes = [node("a-busy", [JOB]), node("b-idle"), node("c-leaving", [JOB], Stop="drain")]
    assert [list(renewal.to_drain(nodes, over, NOW)) for over in (2, 3, 5)] == [[], ["b-idle"], ["b-idle", "a-busy"]]


@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from([128, 4096]), st.integers(0, 1), st.integers(1, 3)),
        min_size=1,
        max_size=4,
        unique_by=lambda size: size[:3],
    )
)
def test_node_and_autoscaler_agree_on_whose_turn_it_is(sizes):
    slot = classad2.ClassAd({"PartitionableSlot": True, "TotalSlotCpus": 99, "Cpus": 99})
    slot["Requirements"] = classad2.ExprTree(reservation.expression(sizes))
    jobs = {
        size[:3]: classad2.ClassAd(
            dict(zip(("RequestCpus", "RequestMemory", "RequestGpus"), size, strict=False)) | {"Requirements": True}
        )
        for size in sizes
    }

    def awaited():
        return node("a", slots=[slot], Reservation=" ".join("{}x{}x{}:{}".format(*size) for size in sizes)).awaited

    for size in [each[:3] for each in sizes for _ in range(each[3])]:
        assert (
            [admitted for admitted, job in jobs.items() if job.symmetricMatch(slot)] == [size] == [awaited()[0][0][:3]]
        )
        slot["Cpus"] -= size[0]
    assert (awaited(), all(job.symmetricMatch(slot) for job in jobs.values())) == ((), True)


@given(st.integers(1, 30 * 86400), st.integers(1, 8 * 86400))
def test_lease_covers_a_running_jobs_max_runtime_but_never_too_far_ahead(max_runtime_s, left_s):
    job, week_s = JOB | {"JobCurrentStartDate": NOW, "MaxRuntime": max_runtime_s}, 7 * 86400
    renewed = renewal.to_renew([node("a", [job], left_s=left_s, limit_s=40 * 86400)], NOW, week_s)
    assert renewed.get("a", NOW + left_s) >= NOW + max(left_s, min(max_runtime_s, week_s / 2))
    assert renewed.get("a", 0) <= NOW + week_s


@given(st.integers(1, 9), st.integers(1, 9000), st.integers(0, 1), st.integers(0, 7))
def test_nodes_expression_agrees_with_the_autoscalers_reading(cpus, memory_mib, gpus, used_cpus):
    reserved, too_small = [(2, 1024, 0, 1), (1, 4096, 1, 2)], [(2, 512), (1, 3660)]
    size = Size.requested(cpus, memory_mib, gpus, 0)
    slot = classad2.ClassAd({"PartitionableSlot": True, "TotalSlotCpus": 8, "Cpus": 8 - used_cpus})
    slot["Requirements"] = classad2.ExprTree(reservation.expression(reserved, too_small))
    job = classad2.ClassAd(
        {"RequestCpus": cpus, "RequestMemory": memory_mib, "RequestGpus": gpus, "Requirements": True}
    )
    in_turn = reservation.whose_turn(reserved, used_cpus) in (None, size[:3])
    assert slot.symmetricMatch(job) == (in_turn and not size.is_among(too_small))
