"""The package, from its wheel and from a git URL, in an environment outside the checkout."""

import pytest

from testcloud import images
from testcloud.aws.records import Record
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, OPEN, both_versions, watchdog_pid

OURS = "find /etc /usr/local /usr/bin -path '*cloud*' ! -name '*testcloud*' | sort"
PIP = "/srv/env/bin/pip install --quiet --no-index --find-links /opt/wheels"


@pytest.mark.parametrize("source", ["/opt/wheels/condor_cloud_hooks-*.whl", "git+file:///srv/checkout"])
def test_fresh_environment_makes_a_working_node(cloud, pool, source):
    def install_afresh(new):
        new.run(f"condor_cloud uninstall && rm -r {images.VENV}")
        new.path("/srv/checkout").mkdir()
        images.copy_sources(new.path("/srv/checkout"))
        new.run(
            "cd /srv/checkout && git init -q && git add . && git -c user.name=t -c user.email=t@pool.test commit -qm t"
        )
        new.run(f"python3 -m venv /srv/env && {PIP} {source} && rm -r /srv/checkout", timeout_s=300)
        new.run("/srv/env/bin/condor_cloud install node")

    node = cloud.launch("a", prepare=install_afresh)
    assert pool.submit("hostname", ANNEX).wait_until_done().strip() == node.name


def test_install_and_uninstall_are_safe_to_repeat(cloud):
    host = cloud.add_host("plain")
    settings = "condor_config_val -dump | grep -v -e '^#' -e PID"
    before = host.run(settings)
    host.install("node", "access-point")
    installed = host.run(OURS)
    host.install("access-point", "node")
    assert host.run(OURS) == installed

    host.run("condor_cloud uninstall node")
    assert "CloudAnnexOnly" in host.run("condor_config_val JOB_TRANSFORM_NAMES")
    host.run("condor_cloud uninstall")
    assert "Nothing was installed" in host.run(f"{images.VENV}/bin/condor_cloud uninstall")
    assert (host.run(OURS), host.run(settings)) == ("", before)


@pytest.mark.parametrize(
    ("setup", "user", "message"),
    [
        ("true", "nobody", "needs root"),
        (f"chmod 700 {images.VENV}", "root", f"the condor user cannot read {images.VENV}"),
        (f"chown condor {images.VENV}/lib", "root", "the condor user or a job can change"),
        ("rm /etc/condor/condor_config", "root", "install HTCondor first"),
    ],
)
def test_install_refuses_before_it_writes(cloud, setup, user, message):
    host = cloud.add_host("plain")
    host.run(f"groupadd -f nobody; {setup}")
    assert message in host.attempt(f"{images.VENV}/bin/condor_cloud install node", user).stderr
    assert host.run(OURS) == ""


def test_uninstall_works_with_a_broken_config(cloud):
    host = cloud.add_host("plain")
    host.install("access-point")
    host.configure("if so")
    assert "nodes may still run" in host.run("condor_cloud uninstall")
    assert host.run(OURS) == ""


def test_uninstall_refuses_to_strand_a_running_node(cloud, pool):
    node = cloud.launch("a")
    pool.slot(node.id, OPEN)
    assert "nothing here would end it" in node.attempt("condor_cloud uninstall").stderr


def test_doctor_names_each_fault_and_its_mend(cloud, pool):
    hidden = cloud.launch("a", prepare=lambda new: setattr(new.metadata, "tags", None))
    broken = cloud.launch("a", Bundle=None, Collector=f"{pool.head.address}:1")
    wait_for("the startd", lambda: broken.attempt("pgrep -x condor_startd").returncode == 0)
    broken.write("/etc/condor/cloud-annex/last.d/zz.conf", "START = true\n")
    broken.write("/usr/local/libexec/condor-cloud/probe", "")
    broken.metadata.clock_offset_s = 7300
    pool.head.write("/etc/condor/cloud-annex/last.d/zz.conf", "JOB_TRANSFORM_NAMES = Site\n")
    expected = {
        hidden: ["InstanceMetadataTags=enabled"],
        broken: ["FAIL  token", "FAIL  collector", "`START = true`", "2h1m off", "probe is missing or changed"],
        pool.head: ["later config overrides JOB_TRANSFORM_NAMES"],
    }
    for host, findings in expected.items():
        done = host.attempt("condor_cloud doctor")
        assert done.returncode == 1
        assert [finding for finding in findings if finding not in done.stdout] == [], done.stdout


def upgrade(host):
    """Each of the package's processes leaves a mark from now on."""
    mark = "import os; os.access('/srv/marks', os.W_OK) and open(f'/srv/marks/{os.getpid()}', 'w').close()"
    package = f"{images.VENV}/lib/python3*/site-packages/condor_cloud_hooks"
    host.run(f"mkdir -m 777 /srv/marks; tee -a {package}/__init__.py", stdin=f"{mark}\n")


def runs_only_new_code(host, module):
    pids = host.attempt(f"pgrep -f 'python.* -m [c]ondor_cloud_hooks.{module}'").stdout.split()
    return len(pids) == 1 and host.path(f"/srv/marks/{pids[0]}").exists()


@both_versions
def test_upgrade_replaces_every_daemon_and_keeps_the_job(cloud, pool):
    head, node = pool.head, cloud.launch("a")
    head.configure("CLOUD_ANNEX_AUTOSCALE = idle\nCLOUD_ANNEX_AUTOSCALE_idle = --help")
    head.run("condor_reconfig")
    job = pool.submit("until [ -e /srv/done ]; do sleep 0.5; done", ANNEX).wait_until_running()
    wait_for("the supervisor", lambda: head.attempt("pgrep -f '[d]aemons.autoscalers'").stdout)
    wait_for("the watchdog", lambda: watchdog_pid(node))
    for host in (head, node):
        upgrade(host)
        assert "run `condor_cloud install" in host.attempt("condor_cloud doctor").stdout
    head.install("access-point")
    node.install("node")
    assert "older build or config: run `condor_reconfig`" in head.attempt("condor_cloud doctor").stdout

    head.run("condor_reconfig")
    daemons = {
        head: ("daemons.negotiator_trigger", "daemons.shadow_reaper", "daemons.autoscalers"),
        node: ("node.watchdog", "node.deadman"),
    }
    for host, modules in daemons.items():
        for module in modules:
            wait_for(module, lambda host=host, module=module: runs_only_new_code(host, module))
        failed = [line for line in host.attempt("condor_cloud doctor").stdout.splitlines() if not line.startswith("ok")]
        assert [line.partition(":")[0] for line in failed] == ["FAIL  autoscaler idle"] * (host is head)
    node.write("/srv/done", "")
    job.wait_until_done()
    assert len(job.slots) == 1


def test_uninstall_names_what_still_runs_and_how_it_ends(cloud, pool):
    node = cloud.launch("physics", LeaseExpires="2100-01-01T00:00:00Z")
    tags = {"htcondor:AnnexName": "late", "htcondor:Pool": pool.head.address, "htcondor:Duration": "never"}
    booting = cloud.aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, tags))
    pool.slot(node.id, OPEN)
    said = cloud.run_cli("uninstall access-point")
    assert (
        f"'physics' still runs 1 node(s): {node.id}. Each ends at its idle timeout, or at its lease's end, by 2100"
        in said
    )
    assert (
        f"'late' still runs 1 node(s): {booting.id}. Each ends at its idle timeout, and at least one has no lease"
        in said
    )
    without_aws = pool.head.run("condor_cloud uninstall")
    assert (node.id in without_aws, "AWS could not be asked" in without_aws) == (True, True)
