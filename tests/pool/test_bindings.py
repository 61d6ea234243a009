"""Why daemons and config are reached through the machine's own tools, although the bindings are installed."""

from testcloud.images import VENV
from tests.pool.support import ANNEX

SUBMIT = 'import htcondor2; htcondor2.Schedd().submit(htcondor2.Submit({"executable": "/bin/true"}))'


# Debian's 23.9 has FS authentication's channel binding as a backport. These edits take it out again: the daemon's
# address goes from the name of the folder that proves who the client is, and the knob gets a name of its own.
BEFORE_CHANNEL_BINDING = {
    b"%s/FS_%s_%d_XXXXXXXXX": b"%s/FS_XXXXXXXXX\0\0\0\0\0\0",
    b"SEC_FS_ENFORCE_CHANNEL_BINDING": b"OLD_FS_ENFORCE_CHANNEL_BINDING",
}


def test_newer_bindings_cannot_authenticate_an_ordinary_user_and_our_commands_work(cloud, pool):
    head = pool.head
    head.run("systemctl stop condor")
    (library,) = (file for file in head.path("/usr/lib").glob("libcondor_utils*") if not file.is_symlink())
    code = library.read_bytes()
    for backported, original in BEFORE_CHANNEL_BINDING.items():
        assert backported in code
        code = code.replace(backported, original)
    library.write_bytes(code)
    head.configure("OLD_FS_ENFORCE_CHANNEL_BINDING = false\nCLOUD_ANNEX_LAUNCHERS = alice")
    head.run("systemctl start condor")
    pool.wait_until_up()

    assert "AUTHENTICATE" in head.attempt(f"{VENV}/bin/python -c '{SUBMIT}'", "alice").stderr
    head.run(f"python3 -c '{SUBMIT}'", "alice")  # The machine's own bindings.
    pool.submit("true", ANNEX)
    cloud.run_cli("setup", "alice")
    assert "Would launch 1" in cloud.run_cli("autoscale a --dry-run --instance-type m5.large", "alice")


def test_newer_bindings_read_another_config_than_the_daemons(pool):
    head = pool.head
    head.configure("if version >= 24.0\n  Answer = new\nelse\n  Answer = old\nendif")
    asked = [
        "import htcondor2; print(htcondor2.param['Answer'])",
        "from condor_cloud_hooks import condor; print(condor.read_config()['ANSWER'])",
    ]
    assert [head.run(f"{VENV}/bin/python -", stdin=code).strip() for code in asked] == ["new", "old"]
