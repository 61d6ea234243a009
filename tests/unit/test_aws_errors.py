import pytest
from botocore import exceptions
from botocore.parsers import EC2QueryParser
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.clouds.aws import errors
from condor_cloud_hooks.clouds.errors import Broken

CODES = [*"|".join(errors._MENDS_BY_CODE).replace(".*", "").split("|"), "Novel"]


def refusal(code, message):
    return errors.explain(exceptions.ClientError({"Error": {"Code": code, "Message": message}}, "Call"))


@given(st.from_regex(r"[a-z{}%]{1,20}( [a-z{}]{1,9})?", fullmatch=True))
def test_awss_own_words_follow_every_mend(message):
    assert [code for code in CODES if f"{code}: {message})" not in refusal(code, message)] == []


@pytest.mark.parametrize(
    ("code", "message", "mend"),
    [
        ("UnauthorizedOperation", "... with an explicit deny in a service control policy", "organization"),
        ("AccessDenied", "... because no service control policy allows the action", "organization"),
        ("AccessDenied", "... because no permissions boundary allows the action", "another policy"),
        ("InvalidClientTokenId", "The security token included in the request is invalid", "has not enabled"),
        ("AuthFailure", "AWS was not able to validate the provided access credentials", "has not enabled"),
        ("InvalidParameterCombination", "The specified image is not eligible for Free Tier.", "free plan"),
    ],
)
def test_cause_outside_the_launchers_policy_gets_its_own_mend(code, message, mend):
    said = refusal(code, message)
    assert (mend in said, "--print-policy" in said) == (True, False)


def test_reply_from_something_other_than_aws_gets_a_mend():
    with pytest.raises(Broken, match="HTTPS_PROXY"), errors.translated():
        EC2QueryParser().parse({"status_code": 403, "headers": {}, "body": b"<html><p>Sign in<br></html>"}, None)
