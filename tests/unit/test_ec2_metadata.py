import socket

import pytest

from condor_cloud_hooks.annex import Tag
from condor_cloud_hooks.node.platforms.ec2 import metadata as client
from condor_cloud_hooks.node.platforms.ec2.metadata import Metadata
from condor_cloud_hooks.node.platforms.platform import MetadataError, MetadataOff
from testcloud.metadata import MetadataService

NOW = 1_893_456_000
IDENTITY = {
    "instanceId": "i-0123456789abcdef0",
    "instanceType": "c7g.large",
    "imageId": "ami-1",
    "region": "eu-west-1",
    "availabilityZone": "eu-west-1b",
    "pendingTime": "2030-01-01T00:00:00Z",
}
QUESTIONS = [
    "identity",
    "tags",
    "spot_interruption_at",
    "rebalance_recommended",
    "maintenance_at",
    "group_state",
    "role",
]


def ask(service, question):
    return service.client.tags(Tag) if question == "tags" else getattr(service.client, question)()


@pytest.fixture
def service():
    service = MetadataService(dict(IDENTITY), lambda: {"htcondor:AnnexName": "a", "Name": "other"})
    listener = socket.create_server(("127.0.0.1", 0))
    service.serve(listener)
    service.client = Metadata(f"http://127.0.0.1:{listener.getsockname()[1]}")
    yield service
    service.close()


def test_instance_and_tags_take_one_token_and_no_proxy(service, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    instance = service.client.identity()
    assert (instance.type, instance.zone, instance.launched_at, instance.spot) == (
        "c7g.large",
        "eu-west-1b",
        NOW,
        False,
    )
    assert service.client.tags(Tag) == {Tag.NAME: "a"}
    assert service.requests.count("/latest/api/token") == 1


def test_expired_token_is_replaced(service):
    service.client.tags(Tag)
    service.expire_tokens()
    assert service.client.tags(Tag) == {Tag.NAME: "a"}


def test_404_is_absence(service):
    service.tags = None
    assert not any(ask(service, question) for question in QUESTIONS[1:])


def test_notices_are_read(service):
    service.announce_spot_interruption(NOW)
    service.schedule_maintenance(NOW + 5)
    assert (service.client.spot_interruption_at(), service.client.maintenance_at()) == (NOW, NOW + 5)
    service.schedule_maintenance(NOW, "completed")
    assert service.client.maintenance_at() is None


@pytest.mark.parametrize("fault", ["503", "garbage", "timeout", "off"])
@pytest.mark.parametrize("question", QUESTIONS)
def test_a_fault_is_never_an_answer(service, monkeypatch, fault, question):
    service.client.tags(Tag)
    service.fault = fault
    if fault == "timeout":
        monkeypatch.setattr(client, "TIMEOUT_S", 0.05)
    with pytest.raises(MetadataOff if fault == "off" else MetadataError):
        ask(service, question)


@pytest.mark.parametrize("body", ["", "null", "[]", "{}", '{"action": "terminate"}', '{"action": "stop", "time": 0}'])
def test_malformed_spot_notice_is_no_notice(service, body):
    service.items["spot/instance-action"] = body
    with pytest.raises(MetadataError):
        service.client.spot_interruption_at()


def test_identity_cannot_carry_config(service):
    service.identity["instanceId"] += "\nSTART = true"
    with pytest.raises(MetadataError):
        service.client.identity()
