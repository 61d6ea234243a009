"""Faults that a node rides out. test_dead_man.py and test_register.py hold those that end it."""

import time

import pytest

from testcloud import faults
from testcloud.images import VENV
from testcloud.waiting import wait_for
from tests.pool.support import (
    ANNEX,
    OPEN,
    SLACK_S,
    assert_ends_at,
    assert_stays_up,
    both_versions,
    wait_for_console,
    watchdog_pid,
)


@pytest.mark.parametrize("query", ["exec sleep 600", "exit 1"], ids=["hangs", "fails"])
def test_broken_slot_query_neither_kills_the_job_nor_leaks_the_node(cloud, pool, query):
    node = cloud.launch("a")
    job = pool.submit("sleep 25", ANNEX).wait_until_running()
    node.write("/usr/bin/condor_status", f"#!/bin/sh\n{query}\n", 0o755)
    node.tag(IdleTimeout="1s")
    job.wait_until_done()
    assert_ends_at(node, time.time(), within_s=20)


def test_job_outlasts_a_frozen_startd(cloud, pool):
    node = cloud.launch("a")
    job = pool.submit("sleep 20", ANNEX).wait_until_running()
    node.run("pkill -STOP -x condor_startd")
    node.tag(IdleTimeout="1s")
    assert_stays_up(node, 18)
    node.run("pkill -CONT -x condor_startd")
    job.wait_until_done()
    assert len(job.slots) == 1


def test_node_rejoins_after_the_collector_was_down(cloud, pool):
    node = cloud.launch("a", "UPDATE_INTERVAL = 10\nCCB_RECONNECT_TIME = 5")
    job = pool.submit("sleep 10", ANNEX).wait_until_running()
    pool.head.run("condor_off -fast -collector")
    job.wait_until_done()
    pool.head.run("condor_on -collector")
    wait_for("the collector", lambda: pool.head.attempt("condor_status").returncode == 0)
    pool.slot(node.id, OPEN)


@both_versions
def test_many_jobs_leave_one_node_at_once_over_a_stalling_link(cloud, pool):
    node = cloud.launch("a", "NUM_CPUS = 16")
    job = pool.submit("sleep 600", ANNEX, "log = 1.0.log", "queue 16").wait_until_running(times=16)
    node.port.plug(False)
    pool.head.run("condor_vacate_job -all")
    time.sleep(3)  # The broker waits 1 s for room in its socket to the node.
    node.port.plug(True)
    job.wait_for_event("Job was evicted", times=16)
    assert "failed to forward" not in pool.head.path("/var/log/condor/CollectorLog").read_text()


def test_partition_keeps_the_job_and_an_idle_node_still_ends(cloud, pool):
    busy, idle = cloud.launch("busy"), cloud.launch("idle")
    job = pool.submit("sleep 5", '+TargetAnnexName = "busy"').wait_until_running()
    pool.slot(idle.id, OPEN)
    for node in (busy, idle):
        node.port.plug(False)
        node.tag(IdleTimeout="1s")
    assert_ends_at(idle, time.time(), within_s=20)
    assert_stays_up(busy, 15)
    busy.port.plug(True)
    job.wait_until_done()
    assert len(job.slots) == 1
    busy.wait_for_power_off()


def test_metadata_faults_cause_no_false_notice_and_hide_no_real_one(cloud, pool):
    node = cloud.launch("a", LeaseExpires=(end := int(time.time()) + 9000))
    job = pool.submit("sleep 600", ANNEX).wait_until_running()
    for fault in ("503", "timeout", "garbage", "no tags", "off"):
        node.metadata.fault = fault
        node.metadata.expire_tokens()
        time.sleep(6)
        if fault == "garbage":
            node.run(f"kill {watchdog_pid(node)}")
        slot = pool.slot(node.id)
        assert (slot["AnnexState"], slot["AnnexLeaseExpires"], slot["CloudVMType"]) == ("Open", end, "m5.large"), fault
    assert "evicted" not in job.read("log")
    node.metadata.fault = None
    node.metadata.announce_spot_interruption(time.time() + 120)
    job.wait_until_requeued(timeout_s=3 + SLACK_S)


def test_unreadable_metadata_at_boot_closes_the_node_until_it_recovers(cloud, pool):
    def broken(fault):
        return lambda new: setattr(new.metadata, "fault", fault)

    nodes = [cloud.launch("a", prepare=broken(fault)) for fault in ("503", "timeout", "garbage", "off")]
    named = cloud.launch(None, "CLOUD_ANNEX_NAME = a\nCLOUD_ANNEX_DURATION = 40s", broken("503"))
    for node in nodes:
        wait_for_console(node, "closed to jobs, and retrying: the metadata service")
    local_slot = "condor_status -direct $(head -1 /var/log/condor/.startd_address) -af AnnexState"
    wait_for("a closed slot", lambda: nodes[0].attempt(local_slot).stdout.strip() == "Draining")
    for node in nodes:
        node.metadata.fault = None
    for node in nodes:
        assert pool.slot(node.id, OPEN)["AnnexLeaseExpires"] == node.launched_at + 3000
    assert_ends_at(named, named.launched_at + 40, within_s=10)


def test_hook_that_finishes_just_after_the_dead_man_timer_looked_causes_no_restart(cloud, pool):
    node = cloud.launch("a")
    pool.slot(node.id, OPEN)
    act_on_an_old_reading = (
        "from dataclasses import replace\n"
        "from condor_cloud_hooks.node import deadman, registration\n"
        "deadman._finish_registration(replace(registration.load(), unfinished='the master hook has not finished'))"
    )
    condor = "systemctl show condor --property=Job,InvocationID"
    before = node.run(condor)
    node.run(f"{VENV}/bin/python -I", stdin=act_on_an_old_reading)
    assert node.run(condor) == before


@pytest.mark.parametrize("victim", ["-f '[n]ode.watchdog'", "-x condor_startd"])
def test_killed_daemon_is_replaced_with_the_same_lease(cloud, pool, victim):
    node = cloud.launch("a")
    pool.slot(node.id, OPEN)
    killed = watchdog_pid(node)
    node.run(f"pkill -KILL {victim}")
    wait_for("a new watchdog", lambda: watchdog_pid(node) not in ("", killed) and "\n" not in watchdog_pid(node))
    pool.submit("true", ANNEX).wait_until_done()
    assert pool.slot(node.id)["AnnexLeaseExpires"] == node.launched_at + 3000


@pytest.mark.parametrize("step_s", [3600, -3600])
def test_clock_step_does_not_change_idle_time(cloud, pool, step_s):
    node = cloud.launch("a", prepare=faults.make_clock_steppable, IdleTimeout="25s", Duration="1d")
    idle_since = pool.slot(node.id, OPEN)["AnnexIdleSince"]
    faults.step_clock(node, step_s)
    assert (
        abs(float(node.run("/opt/condor-cloud/bin/python -c 'import time; print(time.time())'")) - time.time()) > 3000
    )
    assert_ends_at(node, idle_since + 25)


def test_job_of_a_vanished_instance_runs_elsewhere_after_its_job_lease(cloud, pool):
    first = cloud.launch("a")
    assert pool.submit("true", ANNEX, "hold = true").ad()["JobLeaseDuration"] == 2400
    job = pool.submit("sleep 600", ANNEX, "job_lease_duration = 30").wait_until_running()
    first.pull_plug()
    pool.expire_ads(first.id)
    second = cloud.launch("a")
    job.wait_for_event("Job executing", times=2, timeout_s=150)
    assert job.slots[1].endswith(second.name)


def test_instances_with_one_host_name_stay_apart(cloud, pool):
    one, two = (cloud.launch("a", "NETWORK_HOSTNAME = ip-10-0-0-9") for _ in "ab")
    assert {pool.slot(node.id, OPEN)["Machine"] for node in (one, two)} == {"ip-10-0-0-9"}
    pool.wait_for_master(one.id)
    pool.head.run(f"condor_off -master -constraint 'EC2InstanceID == \"{one.id}\"'")
    assert_ends_at(one, time.time(), within_s=10)
    pool.submit("true", ANNEX).wait_until_done()
