"""The negotiator trigger, under HTCondor's default timers."""

import pytest

from condor_cloud_hooks.daemons.negotiator_trigger import pause_between_cycles_s
from testcloud.cloud import Cloud
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX

# Without a trigger, nothing below would ever be matched.
NO_CYCLES = "NEGOTIATOR_INTERVAL = 3000\nNEGOTIATOR_CYCLE_DELAY = 1000\nSCHEDD_SEND_RESCHEDULE = false"
DELAY = "condor_config_val -negotiator NEGOTIATOR_CYCLE_DELAY"


@pytest.mark.parametrize("version", ["23", "25"])
def test_new_slot_is_matched_at_once_for_any_access_point_and_the_delay_comes_back(version):
    with Cloud(version, NO_CYCLES, quick=False) as cloud:
        pool = cloud.pool
        second = pool.add(cloud.add_host("second"), "Submit", NO_CYCLES)
        pool.wait_until_up(second)
        jobs = [pool.submit("sleep 5", ANNEX), pool.submit("sleep 5", ANNEX, user="bob", access_point=second)]
        wait_for("both submitters", lambda: len(pool.ads("IdleJobs > 0", "submitters")) == 2)
        assert pool.head.run(DELAY).strip() == "1000"
        cloud.launch("a")
        for job in jobs:
            job.wait_until_done()
        wait_for("the site's own delay", lambda: pool.head.run(DELAY).strip() == "1000")


@pytest.mark.parametrize(("cycle_s", "pause_s"), [(0, 2), (1, 2), (8, 16)])
def test_slow_negotiator_rests_longer_than_it_works(cycle_s, pause_s):
    assert pause_between_cycles_s(cycle_s) == pause_s
