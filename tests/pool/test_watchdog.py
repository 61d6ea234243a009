"""Idle time, the lease and the Stop tag."""

import time

import pytest

from testcloud.pool import IDLE
from testcloud.waiting import wait_for
from tests.pool.support import (
    ANNEX,
    IGNORES_SIGNAL,
    KEEPS_STATE,
    OPEN,
    SAVES_STATE,
    SLACK_S,
    assert_ends_at,
    assert_never_started,
    assert_stays_up,
    both_versions,
    spooled_state,
)

STATIC_SLOTS = "use feature: StaticSlots"
HELD_STARTER = """#!/bin/sh
[ "$1" = -classad ] || { touch /tmp/starting; until [ -e /srv/go ]; do sleep 0.2; done; }
exec /usr/sbin/condor_starter "$@"
"""
STUBBORN_SITE = """
MaxJobRetirementTime = 86400
MachineMaxVacateTime = 1
WANT_HOLD = true
WANT_VACATE = false
KILL_VANILLA = true
PREEMPT_VANILLA = false
STARTD.WANT_SUSPEND = true
CONTINUE = false
CLOUD_ANNEX_VACATE_TIME = 25s
"""


@pytest.mark.parametrize("slots", ["", STATIC_SLOTS], ids=["partitionable", "static"])
def test_running_job_outlasts_the_idle_timeout(cloud, pool, slots):
    node = cloud.launch("a", slots)
    job = pool.submit("sleep 20", ANNEX).wait_until_running()
    node.tag(IdleTimeout="3s")
    pool.slot(node.id, "AnnexIdleSince =?= undefined && AnnexIdleTimeout == 3")
    job.wait_until_done()
    assert_ends_at(node, time.time() + 2)
    assert len(job.slots) == 1


def test_short_jobs_with_gaps_keep_the_node(cloud, pool):
    node = cloud.launch("a")
    pool.submit("true", ANNEX).wait_until_done()
    pool.submit("true", ANNEX)
    node.tag(IdleTimeout="14s")
    until = time.time() + 30
    while time.time() < until:
        pool.submit("true", ANNEX).wait_until_done()
        time.sleep(1)
    assert node.running


def test_claim_without_a_job_is_idle(cloud, pool):
    node = cloud.launch("a")
    pool.submit("true", ANNEX, "keep_claim_idle = 600").wait_until_done()
    wait_for("an idle claim", lambda: pool.ads('State == "Claimed" && Activity == "Idle"'))
    node.tag(IdleTimeout="5s")
    assert_ends_at(node, time.time(), within_s=10)


def test_job_that_is_starting_as_the_idle_timer_fires_finishes(cloud, pool):
    """Until its starter has made the job's folder, only the startd knows of the job."""
    node = cloud.launch("a", "STARTER = /srv/starter", lambda new: new.write("/srv/starter", HELD_STARTER, 0o755))
    job = pool.submit("sleep 2; echo whole", ANNEX)
    wait_for("the starter", node.path("/tmp/starting").exists)
    node.tag(IdleTimeout="1s")
    pool.slot(node.id, 'AnnexState == "Draining" && AnnexReason == "idle for 1s"')
    assert_stays_up(node, 4)
    node.write("/srv/go", "")
    assert (job.wait_until_done(), len(job.slots)) == ("whole\n", 1)
    assert_ends_at(node, time.time())


@both_versions
def test_lease_end_requeues_jobs_whatever_the_site_or_job_does(cloud, pool):
    node = cloud.launch("a", f"{STUBBORN_SITE}\nNUM_CPUS = 3", Duration="10m")
    polite = pool.submit(SAVES_STATE, ANNEX, *KEEPS_STATE)
    deaf, suspended = pool.submit(IGNORES_SIGNAL, ANNEX), pool.submit("sleep 600", ANNEX, "+Nap = true")
    for job in (polite, deaf, suspended):
        job.wait_until_running()
    # Only now: a slot that is suspended before its job has started logs no event.
    node.configure("SUSPEND = TARGET.Nap =?= true", "91-nap")
    node.run("condor_reconfig")
    suspended.wait_for_event("Job was suspended")
    end = int(max(time.time() + 33, node.launched_at + 50))
    node.tag(LeaseExpires=end)

    pool.slot(node.id, 'AnnexState == "Evicting" && regexp("lease ends", AnnexReason)')
    assert_ends_at(node, end)
    for job in (polite, deaf, suspended):
        job.wait_until_requeued(timeout_s=2)
    signalled_at, saved = spooled_state(pool)
    assert end - 25 <= float(signalled_at) <= end - 25 + 3 + SLACK_S
    assert saved == "saved"


def test_short_lease_runs_jobs_for_half_its_length(cloud, pool):
    node = cloud.launch("a", Duration="60s")
    pool.submit("true", ANNEX).wait_until_done()
    assert pool.slot(node.id)["AnnexVacateAt"] == node.launched_at + 30


def test_extension_reopens_a_closing_node(cloud, pool):
    node = cloud.launch("a", Duration="10m")
    job = pool.submit("sleep 600", ANNEX).wait_until_running()
    end = int(time.time()) + 25
    node.tag(LeaseExpires=end)
    job.wait_until_requeued()
    node.tag(LeaseExpires="2100-01-01T00:00:00Z", LeaseLimit=end + 3600)
    pool.slot(node.id, f"{OPEN} && AnnexLeaseExpires == {end + 3600}", timeout_s=10 + SLACK_S)
    job.wait_until_running(times=2)
    assert_stays_up(node, end + 25 - time.time())


def test_unreadable_tag_keeps_the_last_good_value_and_says_so(cloud, pool):
    end = int(time.time()) + 3600
    node = cloud.launch("a", "CLOUD_ANNEX_IDLE_TIMEOUT = 1h", LeaseExpires=end, IdleTimeout='soon"$(X)')
    slot = pool.slot(node.id, OPEN)
    assert (slot["AnnexIdleTimeout"], "htcondor:IdleTimeout" in slot["AnnexReason"]) == (3600, True)
    node.tag(LeaseExpires="3600")
    slot = pool.slot(node.id, 'regexp("LeaseExpires", AnnexReason)')
    assert (slot["AnnexState"], slot["AnnexLeaseExpires"]) == ("Open", end)
    assert "'3600' is not a time" in node.journal()


def test_stop_drain_lets_the_job_finish(cloud, pool):
    node = cloud.launch("a")
    job = pool.submit("sleep 25", ANNEX).wait_until_running()
    node.tag(Stop="Drain")
    pool.slot(node.id, 'AnnexState == "Draining"', timeout_s=10 + SLACK_S)
    late = pool.submit("true", ANNEX)
    job.wait_until_done()
    assert_ends_at(node, time.time())
    # The schedd may have offered it the old claim. The shadow takes 10 s to accept the refusal.
    wait_for("the late job to be idle", lambda: late.status == IDLE, 60)
    assert_never_started(pool, late)


def test_stop_evict_requeues_the_job(cloud, pool):
    node = cloud.launch("a")
    job = pool.submit(SAVES_STATE, ANNEX, *KEEPS_STATE).wait_until_running()
    node.tag(Stop="evict")
    job.wait_until_requeued(timeout_s=13 + SLACK_S)
    assert_ends_at(node, time.time())
    assert spooled_state(pool)[1] == "saved"


def test_reconfig_applies_knobs_and_keeps_the_job(cloud, pool):
    node = cloud.launch("a")
    job = pool.submit("sleep 15", ANNEX).wait_until_running()
    node.configure("CLOUD_ANNEX_IDLE_TIMEOUT = 2h")
    node.run("systemctl reload condor")
    slot = pool.slot(node.id, "AnnexIdleTimeout == 7200")
    assert slot["AnnexLeaseExpires"] == node.launched_at + 3000
    job.wait_until_done()
    assert len(job.slots) == 1
    assert sum(call.address == node.address for call in cloud.aws.calls) == 1
