"""`make demo`: the life of an annex, on real HTCondor daemons. Only AWS is simulated."""

import time

from . import window
from .cloud import Cloud
from .instance import Instance

STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"\n[{time.monotonic() - STARTED:3.0f} s] {text}", flush=True)


def show(cloud: Cloud, command: str) -> None:
    print(f"\n  $ {command}", flush=True)
    ours = command.removeprefix("condor_cloud ")
    output = cloud.run_cli(ours, "alice") if ours != command else cloud.pool.head.run(command, "alice")
    print("".join(f"  {line}\n" for line in output.strip().splitlines()), end="", flush=True)


def show_end(node: Instance) -> None:
    node.wait_for_power_off()
    last_words = [line for line in node.console.splitlines() if "condor-cloud:" in line][-1]
    say(f"{node.id} has powered off and is {node.state}. Its console: {last_words}")


def launch_by_hand(cloud: Cloud, image: str) -> None:
    pool = cloud.pool
    say("Alice submits one job with +MayUseAWS, one without, and a long one for an annex named 'leased'.")
    jobs = {"+MayUseAWS = True": pool.submit("hostname", "+MayUseAWS = True"), "no flag": pool.submit("hostname")}
    long_job = pool.submit("sleep 600", '+TargetAnnexName = "leased"')

    say("She starts two annexes: 'leased' ends with its lease of 45 s, and 'brief' after 15 s without a job.")
    show(cloud, f"condor_cloud create leased --count 1 --duration 45s --image {image} --yes")
    show(cloud, f"condor_cloud create brief --count 1 --idle 15s --image {image} --yes --wait")
    show(cloud, "condor_status -af:h Machine AnnexName AnnexState CloudVMType CloudZone Activity")
    for label, job in jobs.items():
        print(f"  job {job.id} ({label}) ran on {job.wait_until_done().strip()}")
    long_job.wait_until_running()
    show(cloud, "condor_cloud status")

    for name in ("brief", "leased"):
        show_end(*cloud.instances(name))
    long_job.wait_until_requeued()
    say("The long job is back in the queue. She adds a node for it, then turns the annex off.")
    show(cloud, f"condor_cloud create leased --count 1 --image {image} --yes --wait")
    long_job.wait_until_running(times=2)
    show(cloud, "condor_cloud off leased")
    show(cloud, "condor_q -nobatch")
    show(cloud, "condor_cloud status")
    pool.head.run(f"condor_rm {long_job.id}", "alice")


def autoscale(cloud: Cloud, image: str) -> None:
    pool, before = cloud.pool, len(cloud.instances())
    say("Second act: she submits a GPU job, a large-memory job and four small ones, and starts the autoscaler.")
    sizes = ("request_gpus = 1", "request_memory = 24G", *["request_memory = 500"] * 4)
    jobs = [pool.submit("sleep 4; hostname", "+MayUseAWS = True", size) for size in sizes]
    options = f"--image {image} --instance-type m5.large,r5.xlarge,g4dn.xlarge,g4dn.4xlarge --idle 8s --budget 5"
    show(cloud, f"condor_cloud autoscale auto --once {options}")
    nodes = cloud.instances()[before:]
    types = {node.name: node.record.type for node in nodes}
    for size, job in zip(sizes, jobs, strict=True):
        print(f"  job {job.id} ({size}) ran on the {types[job.wait_until_done().strip()]}")
    for node in nodes:
        show_end(node)
    show(cloud, "condor_cloud status auto")


def main() -> None:
    say("Starting a pool with one local worker, and setting up an empty AWS account.")
    with Cloud(config="CLOUD_ANNEX_LAUNCHERS = alice") as cloud:
        cloud.add_worker()
        show(cloud, "condor_cloud setup")
        say(f"While this runs, the web page is at {window.open_onto(cloud.pool.head, cloud.start_web('alice'))}")
        image = cloud.baked_image("CLOUD_ANNEX_VACATE_TIME = 10s")
        launch_by_hand(cloud, image)
        autoscale(cloud, image)


if __name__ == "__main__":
    main()
