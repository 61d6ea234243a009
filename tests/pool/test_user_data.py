"""A node takes jobs only once the user's own set-up has worked."""

import json

import pytest

from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, OPEN

MOUNT_FAILS = "#!/bin/sh\nsleep 12\necho 'mount.nfs: no such export' >&2\nexit 1\n"
WORKS = """Content-Type: multipart/mixed; boundary="B"

--B
Content-Type: text/cloud-config

write_files: [{path: /srv/name, content: Zoë}]
--B
Content-Type: text/x-shellscript

#!/bin/sh
sleep 12
echo "$(cat /srv/name) und Zoë" > /srv/mounted
systemctl restart condor
--B--
"""


@pytest.fixture
def create(cloud):
    cloud.run_cli("setup")
    images = {
        "stock": cloud.register_image(lambda new: None, "stock"),
        "baked": cloud.baked_image(
            prepare=lambda new: setattr(new.metadata, "tokens_required", False), version="stock-baked"
        ),
        "without cloud-init": cloud.baked_image(),
    }

    def create(image, user_data):
        cloud.pool.head.write("/srv/user-data", user_data)
        return cloud.cli(
            f"create a --count 1 --no-owner --image {images[image]} --user-data /srv/user-data --yes --wait"
        )

    return create


@pytest.mark.parametrize(
    ("image", "user_data", "cause"),
    [
        ("stock", MOUNT_FAILS, "mount.nfs: no such export"),
        ("baked", MOUNT_FAILS, "mount.nfs: no such export"),
        ("baked", "#cloud-config\nbootcmd: [exit 3]\n", "bootcmd"),
        ("baked", "#cloud-config\nruncmd: [unclosed\n", "yaml"),
        ("without cloud-init", "#!/bin/sh\n", "the image needs cloud-init"),
    ],
    ids=["stock", "baked", "bootcmd", "typo", "without cloud-init"],
)
def test_failed_user_data_ends_the_node_before_any_job(cloud, pool, create, image, user_data, cause):
    job = pool.submit("true", ANNEX)
    done = create(image, user_data)
    assert (done.returncode, "did not join: ending: the user data" in done.stdout) == (1, True), done.stdout
    (node,) = cloud.instances()
    node.wait_for_power_off()
    (row,) = json.loads(cloud.run_cli("status --json"))["instances"]
    assert (cause in done.stdout, cause in row["reason"]) == (True, True), done.stdout
    assert (node.state, job.slots) == ("terminated", [])


def test_baked_image_waits_for_the_user_data_and_comes_back_after_a_reboot(cloud, pool, create):
    job = pool.submit("cat /srv/mounted", ANNEX)
    assert create("baked", WORKS).returncode == 0
    assert job.wait_until_done() == "Zoë und Zoë\n"
    (node,) = cloud.instances()
    node.run("systemctl is-active condor-cloud-deadman")
    started_at = pool.slot(node.id)["DaemonStartTime"]
    node.attempt("systemctl reboot")
    pool.slot(node.id, f"{OPEN} && DaemonStartTime > {started_at}")
    wait_for("the dead-man timer", lambda: node.attempt("systemctl is-active condor-cloud-deadman").returncode == 0)
