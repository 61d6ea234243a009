"""A node's end while its jobs still move files. A starter hears no signal as it sends, and then reports no exit."""

import time

import pytest

from condor_cloud_hooks.daemons.shadow_reaper import CHECKS_IN_A_ROW, PERIOD_S, needlessly_waiting
from testcloud.network import shape
from testcloud.pool import IDLE, RUNNING
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, KEEPS_STATE, OPEN, SLACK_S, assert_ends_at, both_versions

# Minutes, over the shaped link.
WRITE_LARGE = "truncate -s 200M"


@pytest.fixture
def node(cloud, pool):
    launched = cloud.launch("a", "NUM_CPUS = 3")
    pool.slot(launched.id, OPEN)
    shape(pool.head.port, "8mbit")
    return launched


def start_fetching(pool):
    pool.head.run(f"{WRITE_LARGE} input", "alice")
    job = pool.submit("true", ANNEX, "transfer_input_files = input")
    job.wait_for_event("Started transferring input files")
    return job


def submit_sender(pool):
    return pool.submit(f"until [ -e /srv/go ]; do sleep 0.2; done; {WRITE_LARGE} output", ANNEX).wait_until_running()


def start_sending(node, job):
    node.write("/srv/go", "")
    job.wait_for_event("Started transferring output files")


def assert_requeued(*jobs):
    wait_for("the jobs to be idle", lambda: all(job.status == IDLE for job in jobs), 2 * SLACK_S)
    assert [job.id for job in jobs if "Job was held" in job.read("log")] == []


@both_versions
def test_spot_notice_requeues_jobs_that_fetch_send_or_save(pool, node):
    saving = pool.submit(f"{WRITE_LARGE} state; exec sleep 600", ANNEX, *KEEPS_STATE).wait_until_running()
    sending = submit_sender(pool)
    fetching = start_fetching(pool)  # Last: claims are made while the link is free.
    start_sending(node, sending)
    node.metadata.announce_spot_interruption(end := int(time.time()) + 62)
    assert_ends_at(node, end)
    assert_requeued(saving, fetching, sending)


@both_versions
def test_transfer_is_not_idleness_and_stop_requeues_its_job(pool, node):
    fetching = start_fetching(pool)
    node.tag(IdleTimeout="1s")
    pool.slot(node.id, f"{OPEN} && AnnexIdleTimeout == 1 && AnnexIdleSince =?= undefined")
    node.tag(Stop="evict")
    assert_ends_at(node, time.time(), within_s=10)
    assert_requeued(fetching)


@both_versions
def test_fast_condor_off_does_not_wait_for_a_transfer(pool, node):
    start_sending(node, submit_sender(pool))
    pool.wait_for_master(node.id)
    pool.head.run("condor_off -fast -annex a")
    assert_ends_at(node, time.time(), within_s=10)


def test_shadow_reaper_spares_a_live_shadow_whatever_the_log_says(pool, node):
    job = pool.submit("sleep 8", ANNEX).wait_until_running()
    shadow = pool.head.run("pgrep -ox condor_shadow").strip()
    line = f"({job.id}) ({shadow}): locateStarter(): ClaimId (<host?a=b&PrivNet={node.id}>) and GlobalJobId not found"
    assert needlessly_waiting(line) == int(shadow)
    assert needlessly_waiting(line.replace(node.id, "campus")) is None
    pool.head.run("cat >> /var/log/condor/ShadowLog", stdin=f"{line}\n")
    job.wait_until_done()
    assert len(job.slots) == 1


@both_versions
def test_job_whose_claim_goes_as_it_starts_is_idle_within_a_minute(cloud, pool):
    head = pool.head
    head.write(
        "/srv/shadow",
        '#!/bin/sh\nwhile [ -e /srv/pause ]; do sleep 0.1; done\nexec /usr/sbin/condor_shadow "$@"\n',
        0o755,
    )
    head.configure("SHADOW = /srv/shadow")
    head.run("condor_reconfig")
    draining, cut_off = cloud.launch("draining"), cloud.launch("cut-off")
    accepted = pool.submit("sleep 600", '+TargetAnnexName = "draining"').wait_until_running()
    unreachable = pool.submit("sleep 600", '+TargetAnnexName = "cut-off"').wait_until_running()
    head.write("/srv/pause", "")
    refused = pool.submit("sleep 600", '+TargetAnnexName = "draining"')
    wait_for("the claim", lambda: refused.status == RUNNING)

    # The starter dies without a word, and the node is gone before the shadow can ask it.
    head.run("pkill -STOP -x condor_shadow")
    draining.run("pkill -KILL -x condor_starter; pkill -x sleep; true")
    draining.tag(Stop="drain")
    draining.wait_for_power_off()
    cut_off.pull_plug()
    head.run("rm /srv/pause; pkill -CONT -x condor_shadow")
    wait_for("the jobs to be idle", lambda: accepted.status == refused.status == IDLE, 60)
    # No node has given this claim back, so for all that the pool knows its job runs on.
    assert (unreachable.status, "Job was held" in accepted.read("log")) == (RUNNING, False)


def test_shadow_that_hangs_on_an_aborted_transfer_is_ended(pool, node):
    head, job = pool.head, submit_sender(pool)
    start_sending(node, job)
    shadow = head.run("pgrep -ox condor_shadow").strip()

    def is_alive():
        return head.attempt(f"kill -0 {shadow}").returncode == 0

    head.run(f"pkill -STOP -P {shadow}")  # The transfer's process, which now cannot report.
    node.pull_plug()
    job.wait_for_event("Job disconnected")
    time.sleep(2 * CHECKS_IN_A_ROW * PERIOD_S)
    assert is_alive(), "the shadow is sound, and its node might yet come back"

    # As if that process had been killed after the first byte of its report.
    for pipe in head.run(f"find /proc/{shadow}/fd -lname 'pipe:*' -perm -u+w").split():
        head.run(f"cat > {pipe}", stdin="\x01")
    wait_for("the shadow's end", lambda: not is_alive(), 30)
    wait_for("the reaper's message", lambda: f"reaper: ended the shadow {shadow}" in head.journal())
    assert "Job was held" not in job.read("log")
