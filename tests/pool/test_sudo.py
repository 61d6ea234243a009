"""The README's commands, through real sudo."""

import re

import pytest

from testcloud import images
from testcloud.waiting import wait_for

DEBIAN = 'Defaults env_reset\nDefaults secure_path="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"\n'
ENTERPRISE_LINUX = """Defaults always_set_home
Defaults env_reset
Defaults env_keep = "COLORS DISPLAY HOSTNAME HISTSIZE LS_COLORS MAIL LANG LC_ALL"
Defaults secure_path = /sbin:/bin:/usr/sbin:/usr/bin
"""


@pytest.mark.parametrize(
    ("program", "defaults"),
    [("sudo", DEBIAN), ("sudo-rs", DEBIAN), ("sudo", ENTERPRISE_LINUX)],
    ids=["classic", "sudo-rs", "enterprise-linux"],
)
def test_first_annex(cloud, pool, program, defaults):
    head, endpoint = pool.head, cloud.aws.endpoint
    # No metadata address is asked even if the keys are not found.
    head.write(
        "/etc/sudoers",
        f'{defaults}Defaults env_keep += "AWS_EC2_METADATA_DISABLED"\nalice ALL=(ALL) NOPASSWD: ALL\n',
        0o440,
    )
    head.run(f"condor_cloud uninstall; ln -s /usr/bin/{program} /usr/local/bin/sudo")
    for name in cloud.aws.parameters:
        cloud.aws.parameters[name] = cloud.baked_image()
    keys = (
        '{"Version": 1, "AccessKeyId": "\'$(id -un)\'", "SecretAccessKey": "s", "Expiration": "2100-01-01T00:00:00Z"}'
    )
    head.run("mkdir .aws; cat > keys; chmod +x keys", "alice", f"#!/bin/sh\necho '{keys}'\n")
    profile = f"[default]\nregion = us-east-1\nendpoint_url = {endpoint}\ncredential_process = /home/alice/keys\n"
    head.run("cat > .aws/config", "alice", profile)
    head.run("cat > job.sub", "alice", pool.submit_file("hostname", "output = out"))

    def run(command):
        return head.run(f"export AWS_EC2_METADATA_DISABLED=true; {command}", "alice", "yes\n", 240)

    section = (images.CHECKOUT / "README.md").read_text().partition("## Your first annex")[2]
    install, use = (block.splitlines() for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:2])
    # The environment is already there, from the wheel.
    for command in (*install[2:], *use):
        if " off " in command:
            wait_for("the job", lambda: head.attempt("cat out", "alice").stdout)
        run(command)
    assert [node.state for node in cloud.instances()] == ["terminated"] * 2
    assert {node.tags["htcondor:LaunchedBy"] for node in cloud.instances()} == {"alice"}
    assert {call.key for call in cloud.aws.calls if call.address == head.address} == {"alice"}
    assert head.run("find /home/alice -user root") == ""

    cloud.aws.calls.clear()
    exported = cloud.keys_of("exported")
    run(f"rm -r .aws; export {exported}; sudo condor_cloud status")
    assert {call.key for call in cloud.aws.calls if call.address == head.address} == {"exported"}
