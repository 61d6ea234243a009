"""Jobs and images for which the autoscaler's first guess is wrong, on real daemons."""

import time

import pytest

from testcloud import faults
from testcloud.waiting import wait_for
from tests.pool.scaling.support import SMALL, launched, start_under_master, wait_reason
from tests.pool.support import ANNEX, FIREWALL, OPEN, both_versions


def test_memory_that_the_image_keeps_is_learned_and_a_node_that_fits_follows(cloud, pool):
    job = pool.submit("true", ANNEX, "request_memory = 6000")
    start_under_master(
        cloud, f"--image {cloud.baked_image('RESERVED_MEMORY = 2048')} --instance-type m5.large,r5.large"
    )
    job.wait_until_done(150)
    assert launched(cloud) == {"m5.large": 1, "r5.large": 1}


def test_static_slots_are_learned_and_each_takes_one_job(cloud, pool):
    job = pool.submit("true", ANNEX, "request_cpus = 2")
    image = cloud.baked_image("use feature: StaticSlots")
    start_under_master(cloud, f"--image {image} --instance-type m5.large,m5.xlarge --idle 15m --max-wait 0")
    wait_reason(job, "no matching instance type has enough CPUs")
    assert launched(cloud) == {"m5.large": 1}
    pool.submit("sleep 600", ANNEX, "queue 4", user="bob")
    wait_for("bob's jobs", lambda: pool.head.run("condor_q bob -af JobStatus").split() == ["2"] * 4, 150, 1)
    assert launched(cloud) == {"m5.large": 2}


def test_disk_that_requirements_ask_for_is_bought_and_one_that_stays_short_backs_off(cloud, pool):
    job = pool.submit("true", ANNEX, "requirements = TARGET.Disk > 8000000000")
    start_under_master(cloud, f"--image {cloud.baked_image()} {SMALL} --idle 20s")
    wait_for("the first node", cloud.instances)
    assert int(cloud.instances()[0].tags["htcondor:DiskGiB"]) > 8000000000 / 2**20
    # The test cloud's nodes all share one small disk.
    assert "does not match them" in wait_reason(job, "back off", 150)
    pool.submit("true", ANNEX, user="bob").wait_until_done()
    assert launched(cloud).total() <= 6


def test_job_that_asks_for_all_of_a_slot_gets_one_node(cloud, pool):
    job = pool.submit("sleep 600", ANNEX, "request_cpus = TARGET.Cpus")
    start_under_master(cloud, f"--image {cloud.baked_image()} {SMALL}")
    wait_for("the node", cloud.instances)
    pool.slot(cloud.instances()[0].id, OPEN)
    time.sleep(15)
    assert (launched(cloud), job.status) == ({"m5.large": 1}, 2)


@both_versions
def test_unknown_is_tried_with_one_node_and_the_learned_ad_is_not_that_nodes(cloud, pool):
    image = cloud.baked_image("HasDongle = true\nSTARTD_ATTRS = HasDongle")
    autoscale = f"autoscale auto --once --no-owner --image {image} {SMALL}"
    unknown = ("HasDongle", 'Machine != "bad.example.org"', 'Microarch >= "x86_64-v2"', 'OpSysName =?= "Debian"')
    jobs = [pool.submit("true", ANNEX, f"requirements = {clause}", "queue 3") for clause in unknown]
    pool.submit("true", ANNEX, "requirements = HasLaser")
    assert "one node is tried first" in cloud.run_cli(autoscale)
    (node,) = cloud.instances()
    for job in jobs:
        job.wait_until_done()
    wait_for("the last jobs", lambda: len(pool.head.run("condor_q -allusers -af ProcId").split()) == 1)
    assert "1 job(s) wait: their requirements match no node" in cloud.run_cli(autoscale)
    machine = pool.slot(node.id)["Machine"]
    cloud.run_cli("off auto")
    cloud.run_cli("resume auto")
    pool.head.run("condor_rm -all")
    for clause in (f'Machine != "{machine}"', f'CloudInstanceID != "{node.id}"'):
        pool.submit("true", ANNEX, f"requirements = {clause}")
        assert "Would launch 1" in cloud.run_cli(f"{autoscale} --dry-run")
        pool.head.run("condor_rm -all")
    pool.submit("true", ANNEX, "requirements = HasDongle", "queue 6")
    assert "Would launch 3" in cloud.run_cli(f"{autoscale} --dry-run")


def test_instances_that_are_killed_at_launch_back_off_with_the_cause_and_the_admin_hears_once(cloud, pool):
    head, ec2 = pool.head, cloud.aws.ec2
    head.write("/usr/local/bin/sendmail", "#!/bin/sh\ncat >> /srv/mail\n", 0o755)
    head.configure("CONDOR_ADMIN = admin@example.org", "91-mail")
    ec2.listing_lag_s = 0
    cloud.aws.after_call = lambda call: [
        ec2.end(each, "terminated", "Server.InternalError") for each in list(ec2.records.values())
    ]
    job = pool.submit("true", ANNEX, "queue 6")
    start_under_master(cloud, f"--image {cloud.register_image(None)} {SMALL} --max-wait 0")
    assert "Server.InternalError" in wait_reason(job, "back off")
    assert launched(cloud).total() in (4, 5)
    cloud.aws.after_call = lambda call: None
    before = launched(cloud).total()
    wait_for("the mail", head.path("/srv/mail").exists)
    head.run("pkill -f '[c]ondor_cloud_hooks autoscale'; condor_reconfig")
    cloud.run_cli("resume auto")
    wait_for("full speed", lambda: launched(cloud).total() == before + 3)
    mail = head.path("/srv/mail").read_text()
    assert (mail.count("Annex auto: launches are failing"), "To: admin@example.org" in mail) == (1, True)


def test_nodes_that_never_join_back_off_with_their_last_words(cloud, pool):
    image = cloud.baked_image(prepare=lambda new: new.port.filter_packets(FIREWALL))
    job = pool.submit("true", ANNEX, "queue 4")
    start_under_master(cloud, f"--image {image} {SMALL} --idle 15s")
    assert "never joined the pool" in wait_reason(job, "is unreachable", 200)
    assert launched(cloud).total() <= 5


@pytest.mark.parametrize("cloud", ["23", "25"], indirect=True)
def test_only_what_htcondors_caps_let_start_is_bought(cloud, pool, once):
    head, big = pool.head, ("request_cpus = 2", "queue 20")

    def check(count, cap):
        said = once(f"{SMALL} --dry-run")
        assert (f"Would launch {count} m5" in said, f"job(s) wait: they are over {cap}" in said) == (True, True), said
        head.run("condor_rm -all")

    groups = "GROUP_NAMES = g, g.a, half, free\nGROUP_QUOTA_g = 4\nGROUP_QUOTA_g.a = 2\nGROUP_ACCEPT_SURPLUS_g.a = true"
    head.configure(f"{groups}\nGROUP_QUOTA_DYNAMIC_half = 0.5\nGROUP_ACCEPT_SURPLUS_free = true", "91-caps")
    head.run("condor_reconfig")
    wait_for("the groups", lambda: "half" in head.run("condor_userprio -negotiator -allusers -modular -long"))
    for group, count in (("g", 2), ("G.a", 2), ("half", 1)):
        pool.submit("true", ANNEX, f"accounting_group = {group}", *big)
        check(count, f"the quota of the group {group.lower().partition('.')[0]}")
    head.run("condor_userprio -setceil bob@pool.test 6")
    pool.submit("true", ANNEX, *big, user="bob")
    check(3, "the ceiling of the submitter bob@pool.test")
    if cloud.version == "25":
        head.run("condor_qusers alice -edit MaxJobsRunning=5")
        pool.submit("true", ANNEX, *big)
        check(5, "MaxJobsRunning of the user alice")
    head.configure("MAX_JOBS_RUNNING = 2", "92-shadows")
    head.run("condor_reconfig")
    wait_for("the schedd's ad", lambda: pool.ads("MaxJobsRunning == 2", "schedd"))
    pool.submit("true", ANNEX, "accounting_group = free", *big)
    check(2, "MAX_JOBS_RUNNING of the access point")


def test_jobs_that_run_use_up_a_cap(cloud, pool):
    pool.head.configure("MAX_JOBS_RUNNING = 2", "91-cap")
    pool.head.run("condor_reconfig")
    wait_for("the schedd's ad", lambda: pool.ads("MaxJobsRunning == 2", "schedd"))
    start_under_master(cloud, f"--image {cloud.baked_image()} {SMALL}")
    pool.submit("sleep 600", ANNEX, "queue 20").wait_until_running()
    told = "condor_q -allusers -constraint 'JobStatus == 1' -af AnnexWaitReason | uniq -c"
    wait_for("the reason", lambda: "18 annex auto: they are over MAX_JOBS_RUNNING" in pool.head.run(told), period_s=1)
    assert launched(cloud) == {"m5.large": 1}


def test_frozen_node_whose_job_has_gone_is_neither_renewed_nor_waited_for(cloud, pool):
    start_under_master(cloud, f"--image {cloud.baked_image()} {SMALL}")
    job = pool.submit("sleep 600", ANNEX).wait_until_running()
    (frozen,) = cloud.instances()
    wait_for("the claim", lambda: pool.ads('State == "Claimed" && isString(GlobalJobId)'))
    wait_for("the open slot", lambda: frozen.tags["htcondor:Reservation"] == "none")
    faults.freeze_htcondor(frozen)
    pool.head.run(f"condor_rm {job.id}")
    frozen.tag(LeaseExpires=(soon := str(int(time.time() + 1500))))
    pool.submit("true", ANNEX, user="bob")
    wait_for("another node", lambda: launched(cloud).total() == 2, 120)
    assert frozen.tags["htcondor:LeaseExpires"] == soon
