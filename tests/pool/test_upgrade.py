"""Release 0.1.0 itself, in use, is upgraded by the steps of the changelog and the manual."""

import json
import time

import pytest

from testcloud import images
from testcloud.cloud import Cloud
from testcloud.store import S3Server
from testcloud.waiting import wait_for
from tests.pool.support import OPEN

PIP = f"{images.VENV}/bin/pip install --quiet --no-index"
UNTIL_DONE = "until [ -e /srv/done ]; do sleep 0.5; done"
RESUMES = f"[ -e state ] || {{ echo kept > state; exit 85; }}; echo $(cat state) on $(hostname); {UNTIL_DONE}"
CHECKPOINTS = ("checkpoint_exit_code = 85", "transfer_checkpoint_files = state", "stream_output = true")


@pytest.fixture
def cloud():
    with Cloud("0.1.0") as started:
        # That release gave a launch's template and its fleet one token. Whether EC2 minds is not documented.
        started.aws.ec2.tokens_by_action = True
        yield started


def install_from_a_clone(host):
    host.path("/srv/clone").mkdir()
    images.copy_sources(host.path("/srv/clone"))
    host.run(f"cd /srv/clone && {PIP} --find-links /opt/wheels '.[scale,web]'", timeout_s=300)


def autoscaler(cloud):
    return json.loads(cloud.run_cli("status --json"))["autoscalers"]["auto"]


def test_everything_that_release_0_1_0_runs_goes_on_after_the_upgrade(cloud, pool):
    head, store = pool.head, S3Server(cloud)
    store.serve(head, "alice", with_signer=False)
    old_image = cloud.baked_image(prepare=store.make_trusted)
    cloud.aws.client("ec2").create_key_pair(KeyName="laptop")
    cloud.run_cli("setup --ssh-from 203.0.113.7")
    cloud.run_cli("pool create lab --duration 1h --key-name laptop --yes")
    cloud.run_cli(f"create manual --count 1 --image {old_image} --no-owner --yes")
    cloud.give_root_aws_settings()
    options = f"--no-owner --image {old_image} --instance-type m5.large --budget 7"
    head.configure(f"CLOUD_ANNEX_AUTOSCALE = auto\nCLOUD_ANNEX_AUTOSCALE_auto = {options}", "91-autoscale")
    head.run("condor_reconfig")
    plain = pool.submit(UNTIL_DONE, '+TargetAnnexName = "manual"')
    resuming = pool.submit(RESUMES, '+TargetAnnexName = "auto"', *CHECKPOINTS)
    wait_for("the checkpoint", lambda: "kept on" in resuming.read("out") and store.objects(), 240)
    plain.wait_until_running()
    pool_host, manual, scaled = cloud.instances()
    wait_for("the pool host", lambda: pool_host.attempt("condor_q").returncode == 0, 240, 2)
    pool_host.run("id admin || useradd --create-home admin")
    pool_host.run("condor_submit", "admin", "executable = /bin/true\nhold = true\nqueue\n")
    spent_before = autoscaler(cloud)["spent"]
    head.run("pgrep -f '[p]ool.rouser'")

    install_from_a_clone(head)
    cloud.run_cli("setup")
    cloud.aws.attach_policy("root", json.loads(cloud.run_cli("setup --print-policy")))
    head.install("central-manager", "access-point")
    head.run("condor_reconfig")
    install_from_a_clone(manual)
    manual.install("node")
    manual.run("condor_reconfig")
    # The default image has no index of libraries here, and its own are enough.
    (wheel,) = images.current_wheel().iterdir()
    pool_host.path(f"/srv/{wheel.name}").write_bytes(wheel.read_bytes())
    pool_host.run(f"{PIP} --no-deps --force-reinstall /srv/{wheel.name}")
    pool_host.run("condor_cloud install central-manager && condor_reconfig")

    # The new daemons have taken the place of the old.
    old_daemons = "pgrep -f '[p]ool.rouser|[p]ool.waker|[c]li.supervisor'"
    wait_for("the old daemons to go", lambda: head.attempt(old_daemons).returncode == 1)
    upgraded_at = time.time()
    for host in (head, manual, pool_host):
        wait_for("the doctor", lambda host=host: host.attempt("condor_cloud doctor").returncode == 0, period_s=2)
    wait_for("the new autoscaler", lambda: autoscaler(cloud)["looked_at"] > upgraded_at, 180, 3)
    assert (autoscaler(cloud)["budget"], autoscaler(cloud)["spent"] >= spent_before > 0) == (7, True)

    # The nodes, one upgraded and one not, keep their jobs and obey the new launcher.
    rows = json.loads(cloud.run_cli("status --json"))["instances"]
    assert {row["id"]: row["state"] for row in rows} == {manual.id: "busy", scaled.id: "busy"}
    for name in ("manual", "auto"):
        assert "1 node(s) confirmed" in cloud.run_cli(f"extend {name} --duration 2h")
    manual.write("/srv/done", "")
    plain.wait_until_done()
    assert (len(plain.slots), len(resuming.slots)) == (1, 1)

    # The new autoscaler launches the old image, and there the job resumes from what the old release stored.
    scaled.tag(Stop="evict")
    replacement = wait_for("a new node", lambda: cloud.instances("auto")[1:], 180)[0]
    replacement.write("/srv/done", "")
    assert f"kept on {replacement.name}" in resuming.wait_until_done(180)
    assert replacement.attempt("test -e /usr/local/libexec/condor-cloud/rouser").returncode == 0
    pool.slot(replacement.id, OPEN)
    wait_for("the clean-up", lambda: not store.objects())

    # The pool host still stops itself, and comes back with its queue.
    pool_host.tag(LeaseExpires=int(time.time()) - 1)
    pool_host.wait_for_power_off()
    assert "stopping: the lease ended" in pool_host.console
    cloud.run_cli("pool create lab --duration 1h --yes")
    wait_for("the queue", lambda: pool_host.attempt("condor_q -allusers -af JobStatus").stdout.split() == ["5"])
