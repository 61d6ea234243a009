"""EC2's consoles and tags come late, and an ended instance's tags go early."""

import json
import re
import time

import pytest

from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, OPEN


@pytest.fixture
def cloud(cloud):
    cloud.run_cli("setup")
    return cloud


def rows(cloud):
    return json.loads(cloud.run_cli("status --json"))["instances"]


def test_late_console_is_waited_for_and_an_empty_one_is_not_final(cloud, pool):
    ec2, broken = cloud.aws.ec2, cloud.register_image(lambda new: new.run("rm /usr/bin/apt-get"), "stock")
    ec2.console_lag_s, ec2.tags_lost_after_s = 15, 0
    assert "neither the hooks nor apt" in cloud.cli(f"create a --count 1 --image {broken} --yes --wait").stdout

    ec2.console_lag_s, ec2.tags_lost_after_s = 9999, 9999
    cloud.run_cli(f"create b --count 1 --image {broken} --yes")
    cloud.instances("b")[0].wait_for_power_off()
    data = f"curl -s '{cloud.start_web('root').replace('?', 'data?')}'"
    assert "it powered itself off" in pool.head.run(data)
    ec2.console_lag_s = 0
    wait_for("the last words", lambda: "neither the hooks nor apt" in pool.head.run(data), period_s=2)


def test_instance_that_ec2_ends_at_launch_shows_ec2s_own_words(cloud):
    def disable_the_key_after_the_checks(call):
        cloud.aws.account.disk_key_enabled = call.action != "CreateFleet"

    cloud.aws.before_call = disable_the_key_after_the_checks
    done = cloud.cli(f"create a --count 1 --image {cloud.register_image(None)} --yes --wait")
    (record,) = cloud.aws.ec2.records.values()
    message = record.described()["StateReason"]["Message"]
    assert (done.returncode, f"did not join: EC2 says {message}" in done.stdout) == (1, True), done.stdout
    assert [row["reason"] for row in rows(cloud)] == [message]


@pytest.mark.parametrize("lost", [None, {"htcondor:AnnexName"}], ids=["all", "one"])
def test_node_that_lost_its_tags_as_it_ended_is_replaced(cloud, pool, lost):
    ec2 = cloud.aws.ec2
    ec2.listing_lag_s, ec2.tags_lost_after_s, ec2.lost_tags = 0, 0, lost
    pool.submit("true", ANNEX)
    autoscale = f"autoscale auto --once --no-owner --instance-type m5.large --image {cloud.register_image(None)}"
    cloud.run_cli(autoscale)
    (first,) = ec2.records.values()
    ec2.end(first, "terminated", "Server.SpotInstanceTermination")
    assert f"{first.id} has ended" in cloud.run_cli(autoscale)
    assert [(row["annex"], row["state"]) for row in rows(cloud)] == [("auto", "booting")]


def test_extension_that_ec2_shows_late_is_not_blamed_on_the_type(cloud, pool):
    cloud.run_cli(f"create a --count 1 --image {cloud.baked_image()} --yes --wait")
    (node,) = cloud.instances()
    node.metadata.tag_lag_s = 80
    done = cloud.cli("extend a --duration 5h")
    assert (done.returncode, "EC2 has not shown it" in done.stderr, "type" in done.stderr) == (1, True, False)
    pool.slot(node.id, f"{OPEN} && AnnexLeaseExpires > {time.time() + 4 * 3600}")


def test_node_status_and_page_agree_on_a_lease_that_a_duration_states(cloud, pool):
    swept = {"Pool": pool.head.address, "LaunchedBy": "root"}
    month = cloud.launch("month", Duration="30d", **swept)
    cloud.launch("endless", Duration="never", **swept)
    by_knob = cloud.launch("knob", "CLOUD_ANNEX_DURATION = 30d", **swept)
    ends = [pool.slot(node.id, OPEN)["AnnexLeaseExpires"] - node.launched_at for node in (month, by_knob)]
    assert ends == [30 * 86400, 7 * 86400]
    month.pull_plug()
    month.record.state = "running"  # As if it hung.
    pool.expire_ads(month.id)
    days = {row["annex"]: row["lease_left_s"] and round(row["lease_left_s"] / 86400) for row in rows(cloud)}
    assert days == {"month": 30, "endless": None, "knob": 7}
    assert re.search(r" never ", cloud.run_cli("status endless"))
    metrics = pool.head.run(f"curl -sf '{cloud.start_web('root').replace('?', 'metrics?')}'")
    assert re.findall(r'first_lease_end_timestamp_seconds\{annex="(\w+)"', metrics) == ["knob", "month"]
