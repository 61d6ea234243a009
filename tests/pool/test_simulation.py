"""The simulated AWS behaves, and refuses, as the real one is documented to. No pool and no host is needed."""

import time
from types import SimpleNamespace

import pytest

from testcloud.aws.front import Aws
from testcloud.aws.records import Record
from testcloud.waiting import wait_for


@pytest.fixture
def aws():
    started = Aws("127.0.0.1", lambda record: None)
    started.ec2.listing_lag_s = 0
    yield started
    started.close()


def add(aws, **fields):
    return aws.ec2.add(Record("m5.large", "us-east-1a", {"ImageId": "ami-0"}, {"a": "1", "b": "2"}, **fields))


def test_console_output_lags(aws):
    aws.ec2.console_lag_s = 2
    record, ec2 = add(aws, host=SimpleNamespace(console="")), aws.client("ec2")
    written_at, record.host.console = time.time(), "last words"
    wait_for("the console", lambda: ec2.get_console_output(InstanceId=record.id).get("Output") == "last words")
    assert time.time() >= written_at + 2


@pytest.mark.parametrize(("lost", "left"), [({"a"}, ["b"]), (None, [])])
def test_terminated_instance_loses_its_tags(aws, lost, left):
    aws.ec2.tags_lost_after_s, aws.ec2.lost_tags = 600, lost
    add(aws, state="terminated", ended_at=time.time() - 601)
    add(aws, state="terminated", ended_at=time.time())
    add(aws)
    listed = [each["Instances"][0] for each in aws.client("ec2").describe_instances()["Reservations"]]
    assert [[tag["Key"] for tag in each.get("Tags", ())] for each in listed] == [left, ["a", "b"], ["a", "b"]]
