"""GovCloud and China, which the simulation does not serve."""

import json

import pytest
from cfnlint.api import lint
from cfnlint.config import ManualArgs

from condor_cloud_hooks.clouds.aws import prices, template
from condor_cloud_hooks.clouds.aws.account import Account
from condor_cloud_hooks.clouds.aws.layout import Layout
from condor_cloud_hooks.clouds.aws.permissions import Names

LAYOUT = Layout("vpc-12345678", ("subnet-12345678",), frozenset({"alice"}), {"alice": "203.0.113.7/32"})


@pytest.fixture(autouse=True)
def made_up_keys(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "no_proxy"):
        monkeypatch.setenv(name, "none")


@pytest.mark.parametrize(
    ("partition", "region", "principal", "suffix"),
    [
        ("aws-cn", "cn-north-1", "ec2.amazonaws.com.cn", "amazonaws.com.cn"),
        ("aws-us-gov", "us-gov-west-1", "ec2.amazonaws.com", "amazonaws.com"),
    ],
)
def test_stack_uses_the_partitions_own_names(partition, region, principal, suffix):
    names = Names(partition, "123456789012", region)
    text = json.dumps(template.build(names, LAYOUT))
    assert (text.count(f'"Service": "{principal}"'), "arn:aws:" in text) == (2, False)
    assert names.s3_host("b") == f"b.s3.{region}.{suffix}"
    assert lint(text, config=ManualArgs(regions=[region])) == []


def test_prices_are_asked_for_within_the_partition():
    assert prices.list_region(Account("cn-north-1")) == "cn-northwest-1"
    assert "no price list" in prices.load(Account("us-gov-west-1"), [], with_spot=False).why_unknown("m6i.large")
