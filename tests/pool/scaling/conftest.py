"""A cloud that is set up for autoscalers."""

import pytest

from testcloud.cloud import Cloud
from tests.pool.scaling.support import SMALL


@pytest.fixture
def cloud(request):
    with Cloud(getattr(request, "param", "23"), "CLOUD_ANNEX_LAUNCHERS = alice\nlicence_LIMIT = 3") as started:
        started.set_up_account()
        started.aws.ec2.listing_lag_s = 3
        yield started


@pytest.fixture
def once(cloud):
    image = cloud.register_image(None)
    return lambda options=SMALL, name="auto": cloud.run_cli(
        f"autoscale {name} --once --no-owner --image {image} {options}"
    )
