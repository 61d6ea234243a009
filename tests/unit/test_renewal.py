import classad2
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.autoscaler import renewal
from condor_cloud_hooks.autoscaler.nodes import Node
from condor_cloud_hooks.clouds.instance import Instance, InstanceState
from condor_cloud_hooks.node import reservation

NOW = 1_800_000_000
BUSY, IDLE = [{"AnnexState": "Open"}], [{"AnnexState": "Open", "AnnexIdleSince": NOW}]


def node(id, slots, left_s=3000, limit_s=86400, **tags):
    tags = {"LeaseExpires": NOW + left_s, "LeaseLimit": NOW + limit_s} | tags
    tags = {f"htcondor:{key}": str(value) for key, value in tags.items()}
    return Node(
        Instance(id=id, type="t", state=InstanceState.RUNNING, cpus=2, launched_at=NOW - 9000, tags=tags), slots
    )


@given(st.integers(1, 5000), st.integers(1, 9000), st.sampled_from([BUSY, IDLE, []]), st.booleans())
def test_busy_node_keeps_half_an_hour_or_drains(left_s, limit_s, slots, was_busy):
    decided = renewal.decide([node("a", slots, left_s, limit_s)], ["a"] * was_busy, 0, NOW)
    busy = slots == BUSY or (not slots and was_busy)
    assert bool(decided.drain) == (limit_s < 1800)
    assert not decided.renew or busy
    assert not busy or left_s >= min(1800, limit_s) or decided.renew


def test_backfill_counts_what_already_drains_and_takes_idle_nodes_first():
    nodes = [node("a-busy", BUSY), node("b-idle", IDLE), node("c-leaving", BUSY, Stop="drain")]
    retired = [[each.id for each, _ in renewal.decide(nodes, [], over, NOW).drain] for over in (2, 3, 5)]
    assert retired == [[], ["b-idle"], ["b-idle", "a-busy"]]


def test_claimed_node_is_busy_before_its_watchdog_says_so():
    claimed = Node(node("a-claimed", IDLE).instance, IDLE, {"alice@pool.test": 2})
    decided = renewal.decide([claimed, node("b-idle", IDLE)], [], 2, NOW)
    assert (claimed.busy, [each.id for each, _ in decided.drain]) == (True, ["b-idle"])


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
    seen = node("a", [slot], Reservation=" ".join("{}x{}x{}:{}".format(*size) for size in sizes))
    for size in [each[:3] for each in sizes for _ in range(each[3])]:
        assert (
            [admitted for admitted, job in jobs.items() if job.symmetricMatch(slot)]
            == [size]
            == [seen.awaited[0][0][:3]]
        )
        slot["Cpus"] -= size[0]
    assert (seen.awaited, all(job.symmetricMatch(slot) for job in jobs.values())) == ((), True)
