"""From the launch call of `condor_cloud create` to the first job, with HTCondor's default timers."""

from testcloud.cloud import Cloud
from testcloud.instance import Instance

from .figures import Rows, spread

SAMPLES = 3


def measure() -> Rows:
    with Cloud(quick=False) as cloud:
        cloud.set_up_account()
        baked = cloud.baked_image(version="stock-baked", prepare=_admit_cloud_init)
        images = {"the default image, which installs HTCondor": "", "the same image, baked": f"--image {baked}"}
        for number, (what, option) in enumerate(images.items()):
            seconds = [_sample(cloud, f"boot{number}-{sample}", option) for sample in range(SAMPLES)]
            yield f"Launch call to first job, on {what}", spread(seconds)


def _admit_cloud_init(node: Instance) -> None:
    """In a container cloud-init cannot tell that it is on EC2, and so asks without a token."""
    node.metadata.tokens_required = False


def _sample(cloud: Cloud, annex: str, option: str) -> float:
    job = cloud.pool.submit("date +%s.%N", f'+TargetAnnexName = "{annex}"')
    cloud.run_cli(f"create {annex} --count 1 --no-owner --yes {option}")
    ran_at = float(job.wait_until_done(300))
    (node,) = cloud.instances(annex)
    cloud.remove(node)
    return ran_at - node.record.launched_at
