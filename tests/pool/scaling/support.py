import json
from collections import Counter

from testcloud.waiting import wait_for

SMALL = "--instance-type m5.large"


def launched(cloud):
    return Counter(record.type for record in cloud.aws.ec2.records.values())


def start_under_master(cloud, options):
    head = cloud.pool.head
    cloud.give_root_aws_settings()
    head.configure(f"CLOUD_ANNEX_AUTOSCALE = auto\nCLOUD_ANNEX_AUTOSCALE_auto = --no-owner {options}", "91-autoscale")
    head.run("condor_reconfig")


def ledger(cloud):
    return json.loads(cloud.run_cli("status --json"))["autoscalers"]["auto"]


def wait_reason(job, containing, timeout_s=120):
    return wait_for(
        f"the reason {containing!r}",
        lambda: containing in (said := job.ad().get("AnnexWaitReason", "")) and said,
        timeout_s,
        1,
    )
