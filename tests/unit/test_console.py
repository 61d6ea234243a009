import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks import console
from condor_cloud_hooks.console import Event, Message

# As release 0.1.0 and its successors have written them. Such nodes may still run.
RELEASED = {
    "registered in annex a": Message(Event.REGISTERED, "a"),
    "closed to jobs: no name": Message(Event.CLOSED, "no name"),
    "closed to jobs, and retrying: 503": Message(Event.RETRYING, "503"),
    "joined the pool": Message(Event.JOINED),
    "not in the pool: no collector answers": Message(Event.NOT_IN_POOL, "no collector answers"),
    "ending: idle for 15m": Message(Event.ENDING, "idle for 15m"),
    "passed over a typo": Message(Event.NOTE, "passed over a typo"),
}


@pytest.mark.parametrize("text", RELEASED)
def test_released_wording_is_read_and_written(text):
    assert console.parse(f"[ 1.0] kernel\r\nlogin: condor-cloud: {text}\r\n") == [RELEASED[text]]
    assert RELEASED[text].line == f"condor-cloud: {text}"


@given(st.sampled_from([event for event in Event if event is not Event.NOTE]), st.text())
def test_detail_cannot_forge_a_second_message(event, text):
    detail = f"{text}\ncondor-cloud: ending: forged"
    assert console.parse(Message(event, detail).line) == [Message(event, console.printable(detail))]


def test_only_an_idle_end_is_one():
    assert [text for text, message in RELEASED.items() if message.is_idle_end] == ["ending: idle for 15m"]
    assert not Message(Event.ENDING, "the lease ends").is_idle_end
