"""The launcher's own time: that of the whole command, less what the API took to answer."""

import time

from testcloud.aws.records import Record
from testcloud.cloud import Cloud

from .figures import Rows, timed


def measure() -> Rows:
    with Cloud() as cloud:
        head, ec2 = cloud.pool.head, cloud.aws.ec2
        cloud.set_up_account()
        yield "`--help`", f"{timed(lambda: head.run('for _ in $(seq 10); do condor_cloud --help; done')) / 10:.2f} s"
        ec2.listing_lag_s = 0
        for count in (1, 1000, 10_000):
            cloud.forget_instances()
            tags = {
                "AnnexName": "big",
                "Pool": head.address,
                "LaunchedBy": "alice",
                "LeaseExpires": f"{time.time() + 3000:.0f}",
            }
            tags |= {f"Other{number}": "x" * 30 for number in range(9)}  # As many as a launch sets.
            for _ in range(count):
                ec2.add(
                    Record(
                        "m5.large", "us-east-1a", {"ImageId": "ami-0"}, {f"htcondor:{k}": v for k, v in tags.items()}
                    )
                )
            yield (
                f"{count:,} instance(s)",
                "; ".join(_time(cloud, command) for command in ("status big", "extend big --duration 2h", "off big")),
            )


def _time(cloud: Cloud, command: str) -> str:
    cloud.aws.calls.clear()
    own_s = timed(lambda: cloud.run_cli(command, "alice")) - sum(call.took_s for call in cloud.aws.calls)
    return f"`{command.split()[0]}` {own_s:.2f} s, {sum(call.service == 'ec2' for call in cloud.aws.calls)} EC2 calls"
