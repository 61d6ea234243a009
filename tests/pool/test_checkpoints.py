"""The checkpoint store, on a real S3 server."""

import io
import json
import re
import tarfile
import time
from dataclasses import replace

import pytest

from condor_cloud_hooks.checkpoints.routing import TRANSFER_PLUGINS
from testcloud.images import CHECKOUT
from testcloud.network import shape
from testcloud.pool import HELD, RUNNING
from testcloud.store import BUCKET, PREFIX, S3Server
from testcloud.waiting import wait_for
from tests.pool.support import ANNEX, KEEPS_STATE, SLACK_S

CHECKPOINTS = (ANNEX, "checkpoint_exit_code = 85", "transfer_checkpoint_files = state, data", "stream_output = true")
SIGNALLED = ("+WantCheckpointSignal = true", '+CheckpointSig = "SIGUSR1"')
# Says what it resumed from, takes checkpoints up to the one in its argument, then waits for a signal or for /srv/done.
SCRIPT = """
save() { head -c ${2:-1000} /dev/urandom > data; echo $((step + 1)) $(sha256sum < data) > state; exit 85; }
step=0; [ -e state ] && read step sum _ < state && { [ "$sum  -" = "$(sha256sum < data)" ] || echo DAMAGED; }
trap 'echo signalled $(date +%s.%N); save' USR1
echo at $step on $(hostname)
[ $step -lt $1 ] && save
until [ -e /srv/done ]; do [ -e /srv/large ] && save 0 30000000; sleep 0.2; done
"""


@pytest.fixture
def store(cloud):
    cloud.pool.head.configure("PERIODIC_EXPR_INTERVAL = 3\nCLOUD_ANNEX_CHECKPOINT_RETRY_SECONDS = 5", "93-quick")
    server = S3Server(cloud)
    server.serve(cloud.pool.head, "alice")
    return server


@pytest.fixture
def launch(request, cloud, store):
    def launch_node(config=""):
        return cloud.launch("a", config, store.make_trusted, version=getattr(request, "param", ""))

    return launch_node


def versions(*pairs):
    """Each pair is the HTCondor of the access point and that of the nodes."""
    return pytest.mark.parametrize(("cloud", "launch"), [pair.split("/") for pair in pairs], indirect=True)


def submit(pool, steps, *lines):
    return pool.submit(SCRIPT, *CHECKPOINTS, f"arguments = {steps}", *lines)


def wait_for_step(job, step, node):
    wait_for(f"step {step}", lambda: f"at {step} on {node.name}" in job.read("out"), 150)


def numbers(store):
    return sorted({int(key.split("/")[3]) for key in store.objects()})


@versions("23/23", "23/25", "25/23", "25/25")
def test_job_resumes_from_its_last_checkpoint_and_leaves_nothing(cloud, pool, store, launch):
    first = launch()
    job = submit(pool, 4, *SIGNALLED)
    wait_for_step(job, 4, first)
    wait_for("old checkpoints to go", lambda: numbers(store) == [2, 3])
    assert pool.head.run("find /var/spool/condor -name data") == ""
    ticket_file = pool.head.run("find /var/spool/condor -name .cloud-annex-ticket").strip()
    token = json.loads(pool.head.run(f"cat {ticket_file}", "alice"))["token"]
    assert pool.head.attempt(f"cat {ticket_file}", "bob").returncode != 0
    assert token not in pool.head.run("condor_q -allusers -long")
    for host in (first, pool.head):
        places = "/var/lib/condor /var/log/condor /var/spool/condor /run/condor-cloud"
        assert host.attempt(f"grep -rlE 'alice-secret|X-Amz-Signature' {places}").stdout == ""
        holders = host.run(f"grep -rl {token} {places} 2>/dev/null || true").split()
        assert [name.rpartition("/")[2] for name in holders] == [".cloud-annex-ticket"]

    noticed_at = time.time()
    first.metadata.announce_spot_interruption(noticed_at + 120)
    job.wait_until_requeued(timeout_s=30)
    (signal,) = (line for line in job.read("out").splitlines() if "signalled" in line)
    assert float(signal.split()[1]) - noticed_at < 3 + SLACK_S

    pool.head.run(f"condor_hold {job.id}")
    assert [each["state"] for each in json.loads(cloud.run_cli("checkpoints --prune --json"))] == ["queued"]
    pool.head.run(f"condor_release {job.id}")
    second = launch()
    second.write("/srv/done", "")
    wait_for("the end", lambda: "return value 0" in job.read("log"))
    output = job.read("out")
    assert (f"at 5 on {second.name}" in output, "DAMAGED" in output) == (True, False)
    wait_for("the clean-up", lambda: not store.objects())


@versions("23/25", "25/23")
def test_node_that_dies_in_mid_upload_costs_one_checkpoint(cloud, pool, store, launch):
    first = launch()
    job = submit(pool, 1, "job_lease_duration = 30")
    wait_for_step(job, 1, first)
    first.run("tc qdisc add dev eth0 root tbf rate 8mbit burst 32k latency 1s; touch /srv/large")
    wait_for("the upload", lambda: first.attempt("pgrep -f 'cloud-annex-stor[e].*-upload'").returncode == 0)
    time.sleep(2)
    first.pull_plug()
    pool.expire_ads(first.id)
    second = launch()
    wait_for_step(job, 1, second)
    assert "DAMAGED" not in job.read("out")
    pool.head.run(f"condor_rm {job.id}")
    wait_for("the clean-up", lambda: not store.objects())


@versions("23/23", "25/25")
def test_store_outage_loses_neither_job_nor_checkpoint(cloud, pool, store, launch):
    first = launch()
    job = submit(pool, 1, *SIGNALLED)
    wait_for_step(job, 1, first)
    store.host.port.filter_packets(
        "table inet t { chain i { type filter hook input priority 0; iifname eth0 reject with tcp reset; }; }"
    )
    first.metadata.announce_spot_interruption(time.time() + 30)
    wait_for("the job to be back in the queue", lambda: job.status != RUNNING, 10 + 2 * SLACK_S)
    assert first.running
    assert "when the node had to end" in pool.head.run("cat /var/log/condor/ShadowLog")
    pool.head.configure("CLOUD_ANNEX_CHECKPOINT_TIMEOUT_SECONDS = 1", "94-impatient")
    second = launch()
    wait_for("a hold at the resume", lambda: job.read("log").count("Job was held") >= 2)
    store.host.port.filter_packets("flush ruleset")
    wait_for_step(job, 1, second)


@versions("23/23", "25/25")
def test_damaged_checkpoint_is_never_handed_over(cloud, pool, store, launch):
    first = launch()
    job = submit(pool, 2)
    wait_for_step(job, 2, first)
    first.tag(Stop="evict")
    first.wait_for_power_off()
    (newest,) = (key for key in store.objects() if "/0001/" in key)
    store.client().put_object(Bucket=BUCKET, Key=newest, Body=b"rot")
    second = launch()
    reason = wait_for("the hold", lambda: job.ad().get("HoldReason"), 150, 1)
    command = re.findall(r"damaged.*condor_cloud (checkpoints rollback [0-9.]+)", reason)[0]
    pool.head.attempt(f"condor_hold {job.id}")
    assert "is not yours" in cloud.cli(command, "bob").stderr
    assert "resumes from checkpoint 0" in cloud.run_cli(command, "alice")
    wait_for_step(job, 1, second)
    assert "DAMAGED" not in job.read("out")


# Each case is what the job makes, and its submit lines. The first run makes it, the second takes a checkpoint without
# changing anything, and the third says what it finds.
TREE = """mkdir -p d/empty d/a/b/c; echo 3 > d/3.pt; ln -s 3.pt d/latest; ln -s $PWD/d/3.pt d/absolute; ln d/3.pt d/hard
: > d/nothing; echo x > d/run; chmod 751 d/run; echo r > d/a/b/c/read-only; chmod 444 d/a/b/c/read-only; chmod 750 d/a
for name in 'a b=%41é' 'what?#&+' 'back\\slash' '"q"' 'a,b' -dash ' edge ' $'latin\\xe9' $'two\\nlines'; do
  echo "$name" > "d/$name"; done
echo outside > d.txt; ln -s ../d.txt d/outside; head -c 20M /dev/zero > d/large; echo new > input; echo t > top"""
NESTED = "mkdir -p out/deep rest/e; echo s > out/deep/state; echo r > rest/r"
SAME_AS_SPOOLED = {
    "tree": (TREE, "transfer_checkpoint_files = d, input, top"),
    "no list": ("echo s > state; chmod 700 state; ln -s state latest; echo new > input; mkdir d; touch d/f",),
    "output list": (NESTED, "transfer_output_files = out"),
    "cleared first": ("rm -f [a-z]*[!h]; echo s > state", "transfer_checkpoint_files = state"),
    "only a folder": ("mkdir d", "transfer_checkpoint_files = d"),
    "paths kept": (NESTED, "transfer_checkpoint_files = out/deep/state", "preserve_relative_paths = true"),
}
# Spooling moves these to the top, and holds the job for these links.
BETTER_THAN_SPOOLED = {
    "paths moved": (NESTED, "transfer_checkpoint_files = out/deep/state, rest/", "arguments = remake"),
    "links": (
        "mkdir d step-3; echo 3 > step-3/w; ln -s step-3 latest; ln -s gone d/dangling",
        "transfer_checkpoint_files = latest, d",
    ),
}
# When 23.9 spools a job that lists no files, it takes the startd's .update.ad.tmp for one of them. If the startd then
# renames that, the job is held. A folder of that name is neither written nor spooled.
SPOOLS_SAFELY = "until [ -d .update.ad.tmp ]; do mkdir .update.ad.tmp 2>/dev/null; done\n"
THREE_RUNS = """[ -e /tmp/saved ] && exec sleep 600
run=$(cat /srv/run); echo run $run; touch /tmp/saved
if [ $run = 1 ] || [ "$run $1" = "2 remake" ]; then
%s
fi
[ $run = 3 ] || exit 85
find -L * ! -path 'tmp*' ! -path 'var*' ! -name '*.sh' ! -name '_condor*' -print0 |
  while IFS= read -rd '' name; do
    echo "$(printf %%q "$name") $(stat -Lc %%a "./$name" || readlink "./$name") $([ -f "$name" ] && cksum < "$name")"
  done | sort"""


def wait_for_all(head, constraint):
    """Wait until every job in the queue meets the constraint. A hold fails at once."""

    def all_meet_it():
        others = head.run(f"condor_q -allusers -constraint '!({constraint})' -af JobStatus Iwd HoldReason")
        assert not re.search(rf"(?m)^{HELD} ", others), others
        return not others

    try:
        wait_for(f"every job to have {constraint}", all_meet_it, 240, 1)
    except TimeoutError as error:
        pytest.fail(f"{error}: {head.run('condor_q -allusers -af:j JobStatus CheckpointNumber NumShadowStarts')!r}")


@versions("23/23", "25/25")
def test_whatever_resumes_when_spooled_resumes_the_same(cloud, pool, store, launch):
    node, head, jobs = launch("NUM_CPUS = 16"), pool.head, {}
    node.write("/srv/run", "1")
    head.configure("SHADOW_QUEUE_UPDATE_INTERVAL = 3", "94-prompt")
    for number, (case, (making, *lines)) in enumerate((SAME_AS_SPOOLED | BETTER_THAN_SPOOLED).items()):
        for user in ("alice",) if case == "links" else ("alice", "bob"):  # Only alice has a key.
            head.run(f"mkdir {number} && echo old > {number}/input && echo same > {number}/unchanged", user)
            files = (f"initialdir = {number}", "transfer_input_files = input, unchanged", "output = out.txt")
            script = (SPOOLS_SAFELY if user == "bob" else "") + THREE_RUNS % making
            pool.submit(script, ANNEX, "checkpoint_exit_code = 85", *lines, *files, user=user)
            jobs[case, user] = f"/home/{user}/{number}"
    for run in (1, 2):
        wait_for_all(head, f"CheckpointNumber =?= {run - 1}")
        assert len({key.split("/")[2] for key in store.objects()}) == len(SAME_AS_SPOOLED | BETTER_THAN_SPOOLED)
        node.write("/srv/run", str(run + 1))
        head.run("condor_vacate_job -all")
    wait_for_all(head, "false")

    found = {job: head.run(f"cat {folder}/out.txt").splitlines() for job, folder in jobs.items()}
    output = {job: head.run(f"cd {folder}; ls -A | grep -vE '[.](log|err)$'").split() for job, folder in jobs.items()}
    for case in SAME_AS_SPOOLED:
        assert (case, found[case, "alice"], output[case, "alice"]) == (case, found[case, "bob"], output[case, "bob"])
    assert found["tree", "alice"][:3] == ["run 1", "run 2", "run 3"]
    assert {"d/empty", "d/latest", "d/run"} <= {line.split()[0] for line in found["tree", "alice"]}
    assert "state" in output["no list", "alice"]
    assert set(found["paths moved", "bob"]) < set(found["paths moved", "alice"])
    assert {"latest/w 644", "d/dangling gone"} <= {" ".join(line.split()[:2]) for line in found["links", "alice"]}


# What release 0.1.0 did to a job, and its plug-in's core. HTCondor then stored one object for each file.
OLD_PLUGIN = "/usr/local/libexec/condor-cloud/cloud-annex-https"
OLD_CONFIG = f"""include : /etc/condor/cloud-annex-keys/cleanup.conf
JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) CloudAnnexStore
JOB_TRANSFORM_CloudAnnexStore @=end
  SET CheckpointDestination "%s/alice"
  SET EC2AccessKeyId "/etc/condor/cloud-annex-keys/alice/id"
  SET EC2SecretAccessKey "/etc/condor/cloud-annex-keys/alice/secret"
  SET AWSRegion "us-east-1"
  EVALSET TransferPlugins join(";", "https={OLD_PLUGIN}", TransferPlugins)
  SET CloudAnnexStore true
@end
"""


def test_jobs_and_checkpoints_of_release_0_1_0_survive_the_upgrade(cloud, pool, store, launch):
    head = pool.head
    head.write(OLD_PLUGIN, '#!/bin/sh\nexec "$(condor_config_val LIBEXEC)/curl_plugin" "$@"\n', 0o755)
    head.write("/etc/condor/cloud-annex/checkpoints.conf", OLD_CONFIG % store.url)
    head.run("cd /etc/condor/cloud-annex-keys && rm .signer.* && sed -i /cloudannex/d cleanup.map")
    head.run("systemctl restart condor")
    pool.wait_until_up()
    first = launch()
    script = "[ -e state ] || { mkdir -p d/e; echo kept > 'd/e/a b=%41é'; }; cat d/e/*" + SCRIPT
    lines = (*CHECKPOINTS, *SIGNALLED, "transfer_checkpoint_files = state, data, d", "arguments = 1")
    running, never_ran = pool.submit(script, *lines), pool.submit(script, *lines, "hold = true", '+HookKeyword = "OWN"')
    wait_for_step(running, 1, first)

    head.run(f"rm {OLD_PLUGIN}")
    head.install("access-point")
    head.run("condor_reconfig")
    wait_for("the jobs' edit", lambda: running.ad().get("HookKeyword") and "CloudAnnexSpool" in never_ran.ad())
    new = pool.submit(script, *lines, "hold = true", '+HookKeyword = "OWN"')
    routed = "CheckpointDestination TransferPlugins HookKeyword JobRequiresSandbox CloudAnnexPlugins CloudAnnexSpool"
    adopted, submitted = (
        head.run(f"condor_q {job.id} -af:r {routed} CloudAnnexHookKeyword") for job in (never_ran, new)
    )
    assert (adopted, TRANSFER_PLUGINS.replace(" ", "") in submitted.replace(" ", "")) == (submitted, True)

    first.tag(Stop="evict")
    first.wait_for_power_off()
    assert any(key.endswith("/0001/d/e/a b=%41é") for key in store.objects())
    second = cloud.launch("a", prepare=store.make_trusted, version="25")
    head.run(f"condor_release {never_ran.id}")
    wait_for_step(running, 2, second)
    wait_for_step(never_ran, 1, second)
    assert f"kept\nat 2 on {second.name}" in running.read("out")
    second.tag(Stop="evict")
    third = launch()
    third.write("/srv/done", "")
    assert f"kept\nat 3 on {third.name}" in running.wait_until_done()
    never_ran.wait_until_done()
    wait_for("the clean-up", lambda: not store.objects())


@pytest.mark.parametrize("cloud", ["23", "25"], indirect=True)
def test_store_works_on_a_plain_worker_beside_the_jobs_own_settings(cloud, pool, store):
    head = pool.head
    head.write("/srv/site-hook", "#!/bin/sh\ncat >/dev/null; echo 'SiteHookRan = true'\n", 0o755)
    site = "SHADOW_DEFAULT_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_SHADOW_PREPARE_JOB = /srv/site-hook"
    head.configure(f"CLOUD_ANNEX_EXCLUSIVE = false\n{site}", "94-site")
    head.run("condor_reconfig")
    wait_for("the reconfig", lambda: "Only" not in head.run("condor_config_val -schedd JOB_TRANSFORM_NAMES"))
    worker = cloud.add_worker("NUM_CPUS = 4")
    store.make_trusted(worker)
    store.client("bob").put_object(Bucket=BUCKET, Key=f"{PREFIX}/bob/shared", Body=b"own input\n")
    head.run("echo bob > id; echo bob-secret > secret", "alice")
    own_keys = ("aws_access_key_id_file = id", "aws_secret_access_key_file = secret")
    lines = (*CHECKPOINTS, *own_keys, f"transfer_input_files = {store.url}/bob/shared", "arguments = 1")
    script = "cat shared; grep SiteHookRan $_CONDOR_JOB_AD" + SCRIPT
    first = pool.submit(script, *lines, "max_materialize = 2", "queue 2")
    jobs = [first, replace(first, id=first.id.replace(".0", ".1"))]
    for job in jobs:
        wait_for_step(job, 1, worker)

    # The signer and the shadows start anew, and the user gets another key, while the jobs run on.
    store.replace_key("alice", "alice-2")
    head.write("/root/key", "[default]\naws_access_key_id = alice-2\naws_secret_access_key = alice-2-secret\n")
    head.run("condor_cloud checkpoints grant alice --key-file /root/key")
    head.run(
        "kill -KILL $(pgrep -f 'checkpoints[.]signer') $(pgrep -x condor_schedd) $(pgrep -x condor_shadow) || true"
    )
    for job in jobs:
        job.wait_for_event("Job reconnected", timeout_s=150)
    worker.run("pkill -USR1 -f 'execute/.*[.]sh 1'")
    for job in jobs:
        wait_for_step(job, 2, worker)
    head.run("condor_vacate_job -all")
    for job in jobs:
        job.wait_until_running(times=2)
    worker.write("/srv/done", "")
    for job in jobs:
        assert job.wait_until_done().endswith(f"own input\nSiteHookRan = true\nat 2 on {worker.name}\n")
    wait_for("the clean-up", lambda: store.objects() == [f"{PREFIX}/bob/shared"])


def test_checkpoint_that_lacks_a_listed_file_is_refused_by_name_and_spares_the_last_one(cloud, pool, store, launch):
    # Released after seconds, the job could be held only between two looks.
    pool.head.configure("CLOUD_ANNEX_CHECKPOINT_RETRIES = 0", "94-no-release")
    pool.head.run("condor_reconfig")
    launch()
    job = pool.submit("[ -e state ] && rm data || touch state data; exit 85", *CHECKPOINTS)
    said = wait_for("the cause", lambda: cloud.run_cli("checkpoints", "alice").partition("is held")[2], 200, 2)
    assert "file data does not exist" in said
    assert (numbers(store), job.ad()["NumHolds"]) == ([0], 1)


def test_manuals_example_resumes_its_count(cloud, pool, store, launch):
    _, _, lines, script = re.findall(r"```\w*\n(.*?)```", (CHECKOUT / "docs/checkpoints.md").read_text(), re.DOTALL)
    pool.head.run("cat > count.sh && chmod +x count.sh", "alice", script)
    pool.head.run("condor_submit -append 'request_disk = 1M' -", "alice", lines)
    counts = []
    for number in range(2):
        node = launch()
        wait_for("the job", lambda node=node: node.attempt("pgrep -x count.sh").returncode == 0)
        time.sleep(4 - 3 * number)
        node.tag(Stop="evict")
        node.wait_for_power_off()
        (key,) = (key for key in store.objects() if key.endswith(f"{number:04}/.cloud-annex.tar.000000"))
        with tarfile.open(fileobj=io.BytesIO(store.client().get_object(Bucket=BUCKET, Key=key)["Body"].read())) as tar:
            counts.append(int(tar.extractfile("state").read()))
    assert 4 <= counts[0] < counts[1]


def test_spooling_on_eviction_is_throttled(cloud, pool, store, launch):
    pool.head.configure("CLOUD_ANNEX_MAX_SPOOLING = 1", "94-one")
    pool.head.run("condor_reconfig")
    node = launch()
    jobs = [pool.submit("head -c 8M /dev/urandom > state; exec sleep 600", ANNEX, *KEEPS_STATE) for _ in range(2)]
    for job in jobs:
        job.wait_until_running()
    shape(pool.head.port, "8mbit")
    node.tag(Stop="evict")
    queued = "condor_q -allusers -af TransferQueued"
    wait_for("one transfer to wait for the other", lambda: "true" in pool.head.run(queued))
    for job in jobs:
        job.wait_until_requeued()


def test_slow_job_gets_its_checkpoint_signal_once(cloud, pool, store, launch):
    node = launch()
    # It outlasts two polls of the startd.
    script = "trap 'echo signalled; end=$((SECONDS + 12))' USR1; echo ready; touch state data; end=9999\n"
    script += "while [ $SECONDS -lt $end ]; do sleep 0.1; done; exit 85"
    job = pool.submit(script, *CHECKPOINTS, *SIGNALLED)
    wait_for("the job", lambda: job.read("out"))
    node.tag(Stop="evict")
    job.wait_until_requeued()
    assert (job.read("out").count("signalled"), numbers(store)) == (1, [0])


def test_deaf_job_is_evicted_twenty_seconds_early(cloud, pool, store, launch):
    node = launch()
    script = "trap '' USR1; trap 'echo $(date +%s.%N); exit 1' TERM; echo; while :; do sleep 0.1; done"
    job = pool.submit(script, *CHECKPOINTS, *SIGNALLED)
    wait_for("the job", lambda: job.read("out"))
    node.metadata.announce_spot_interruption(end := int(time.time()) + 35)
    evicted_at = float(wait_for("the eviction", lambda: job.read("out").strip()))
    assert end - 23 <= evicted_at <= end - 20 + SLACK_S


def test_who_gets_the_store(cloud, pool, store):
    head = pool.head
    done = head.attempt("condor_submit", "bob", pool.submit_file(SCRIPT, *CHECKPOINTS))
    assert (done.returncode, "checkpoints grant" in done.stderr) == (0, True)
    jobs = [
        submit(pool, 1),
        submit(pool, 1, "checkpoint_destination = file:///own"),
        pool.submit("true", *CHECKPOINTS[1:]),
    ]
    in_store = f"{store.url}/alice".replace("s3:", "cloudannex:")
    assert [job.ad().get("CheckpointDestination") for job in jobs] == [in_store, "file:///own", None]
    assert head.run("condor_q bob -af CheckpointDestination").strip() == "undefined"

    assert head.attempt("cat /etc/condor/cloud-annex-keys/alice/secret", "bob").returncode != 0
    bobs, key = store.client("bob"), f"{PREFIX}/alice/head_9.0_1/0000/state"
    store.client("alice").put_object(Bucket=BUCKET, Key=key, Body=b"x" * 10**6)
    for call in (bobs.get_object, bobs.put_object):
        with pytest.raises(bobs.exceptions.ClientError, match="AccessDenied"):
            call(Bucket=BUCKET, Key=key)
    head.write("/root/key", "\ufeff[default]\r\naws_access_key_id=admin\r\naws_secret_access_key=admin-secret\r\n")
    assert "could overwrite other users'" in cloud.cli("checkpoints grant bob --key-file /root/key").stderr

    store.client("alice").put_object(Bucket=BUCKET, Key=(elsewhere := key.replace("head", "silent")), Body=b"x")
    assert ["9.0@head", "alice", "1", "1.0", "MB", "orphan"] in map(
        str.split, cloud.run_cli("checkpoints", "alice").splitlines()
    )
    cloud.run_cli("checkpoints --prune")
    assert store.objects() == [elsewhere]

    obstacles = {"USE_SHARED_PORT": "1 > 2", "ALTERNATE_JOB_SPOOL": '"/srv"', "SHADOW_JOB_HOOK_KEYWORD": "SITE"}
    for knob, value in obstacles.items():
        head.configure(f"{knob} = {value}", "94-site")
        assert knob in head.run("condor_config_val CLOUD_ANNEX_STORE_OBSTACLE")
        assert "SIGNER" not in head.run("condor_config_val DAEMON_LIST")
    head.run("condor_reconfig")
    submitted = pool.submit_file(SCRIPT, *CHECKPOINTS)
    wait_for("the warning", lambda: "shuts out the store's" in head.attempt("condor_submit", "alice", submitted).stderr)
    assert "CheckpointDestination" not in submit(pool, 1).ad()


def test_grant_on_aws_makes_a_key_for_one_prefix_and_teardown_spares_checkpoints(cloud, pool):
    url = cloud.run_cli("setup").partition("CLOUD_ANNEX_CHECKPOINT_URL = ")[2].split()[0]
    pool.head.configure(f"CLOUD_ANNEX_CHECKPOINT_URL = {url}")
    for _ in range(3):
        cloud.run_cli("checkpoints grant alice")
    iam, s3 = cloud.aws.client("iam"), cloud.aws.client("s3")
    (user,) = iam.list_users()["Users"]
    policy = iam.get_user_policy(UserName=user["UserName"], PolicyName="checkpoints")["PolicyDocument"]
    cloud.aws.policies[pool.head.run("cat /etc/condor/cloud-annex-keys/alice/id", "alice").strip()] = policy
    own = cloud.aws.client("s3", *cloud.aws.policies)
    bucket = url.removeprefix("s3://").partition(".")[0]
    own.put_object(Bucket=bucket, Key="jobs/alice/head_1.0_1/0000/state")
    with pytest.raises(own.exceptions.ClientError, match="AccessDenied"):
        own.put_object(Bucket=bucket, Key="jobs/alice2/state")
    assert "checkpoints" in cloud.cli("teardown --yes").stderr
    cloud.run_cli("checkpoints --prune")
    cloud.run_cli("teardown --yes")
    assert (iam.list_users()["Users"], s3.list_buckets()["Buckets"]) == ([], [])
