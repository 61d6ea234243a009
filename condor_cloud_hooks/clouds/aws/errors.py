"""AWS's errors as the cause and the mend, followed by AWS's own words."""

import contextlib
import re
from collections.abc import Iterator

from botocore import exceptions
from botocore.parsers import ResponseParserError

from ..errors import Broken, CloudError, Denied, NoCapacity, NoSettings, OverQuota, Throttled

AWS_ERRORS = (exceptions.BotoCoreError, exceptions.ClientError, ResponseParserError)
DENIED = re.compile(r"UnauthorizedOperation|AccessDenied.*|403")
# These pass by themselves, and say nothing about capacity.
THROTTLED = re.compile(r"RequestLimitExceeded|RequestResourceCountExceeded|Throttling.*|SlowDown|TooManyRequests.*")
BROKEN = re.compile(r"Internal(Error|Failure)|ServerInternal|(Service)?Unavailable")

_OVER_QUOTA = re.compile(r"VcpuLimitExceeded|InstanceLimitExceeded|MaxSpotInstanceCountExceeded|VolumeLimitExceeded")
_NO_CAPACITY = re.compile(r"Insufficient(Instance|Host)?Capacity|UnfulfillableCapacity|SpotMaxPriceTooLow")
_UNKNOWN_KEY = re.compile(r"AuthFailure|InvalidClientTokenId|InvalidAccessKeyId|UnrecognizedClient.*")
_STALE_KEY = re.compile(r"SignatureDoesNotMatch|ExpiredToken.*")
# The first that matches counts.
_KINDS_BY_CODE: dict[re.Pattern[str], type[CloudError]] = {
    THROTTLED: Throttled,
    BROKEN: Broken,
    _NO_CAPACITY: NoCapacity,
    re.compile(r".*(Limit|Count)Exceeded"): OverQuota,
    **dict.fromkeys((DENIED, _UNKNOWN_KEY, _STALE_KEY), Denied),
}
_SET_KEYS = "run `aws configure`, or set AWS_PROFILE"
_ORGANIZATION = re.compile(r"(?i)(service|resource) control policy")
# AWS gives some causes no code of their own, so its message is looked at first.
_MENDS_BY_MESSAGE = {
    _ORGANIZATION.pattern: (
        "your AWS organization's policy denied {call}, and no policy in this account can allow it: "
        "ask the organization's administrators, or try a --region that they allow"
    ),
    r"(?i)explicit deny|permissions boundary|session policy|VPC endpoint policy": (
        "another policy denied {call}, whatever the launcher's policy allows: ask the account's administrator"
    ),
    r"(?i)not eligible for Free Tier": (
        "this account is on AWS's free plan: leave out --instance-type and --image, or upgrade the plan"
    ),
}
_MENDS_BY_CODE = {
    DENIED.pattern: (
        "AWS denied {call}: attach the current policy from `condor_cloud setup --print-policy`, "
        "or use an administrator's credentials for setup and teardown"
    ),
    _UNKNOWN_KEY.pattern: (
        "AWS rejected your credentials, as it also does in a region that the account has not enabled: "
        f"check --region, then {_SET_KEYS}"
    ),
    _STALE_KEY.pattern: f"AWS rejected your credentials, which may have expired: {_SET_KEYS}",
    r"RequestExpired|RequestTimeTooSkewed": "AWS rejected the request's time: renew credentials, check the clock",
    r"PendingVerification": "AWS is still verifying this account for the region: try again when its email comes",
    r"Blocked": "AWS has blocked launches in this account: open a case with AWS Support",
    r"OptInRequired|SubscriptionRequired.*": "the account has not signed up for this service or image: do as AWS says",
    _OVER_QUOTA.pattern: ("your EC2 quota is used up: launch fewer, or ask for more under Service Quotas"),
    _NO_CAPACITY.pattern: (
        "EC2 has no more capacity of that kind now: give more types with --instance-type, or try later"
    ),
    r"InsufficientFreeAddressesInSubnet": "a subnet is full: choose others with `condor_cloud setup --subnet`",
    r"InvalidAMIID.*|ParameterNotFound": "this region has no such image: check --image and --region",
    r"InvalidInstanceType": "this region has no such type: check --instance-type and --region",
    r"InvalidKeyPair.*": "this region has no such key pair: check --key-name and --region",
    r"Invalid(Subnet|Vpc)ID.*": "this region has no such subnet or VPC: give `condor_cloud setup` another",
    THROTTLED.pattern: "AWS keeps throttling {call}: wait a minute, and run this again",
    BROKEN.pattern: "AWS itself failed at {call}: wait a minute, and run this again",
}


def code_of(error: BaseException) -> str:
    return str(error.response["Error"].get("Code", "")) if isinstance(error, exceptions.ClientError) else ""


def is_denial(error: Exception) -> bool:
    """Whether a policy of the account's own is missing a right. An organization's denial has another mend."""
    return bool(DENIED.fullmatch(code_of(error))) and not _ORGANIZATION.search(str(error))


def quote(error: Exception) -> str:
    """AWS's own words, to follow a mend."""
    if isinstance(error, exceptions.ClientError):
        return _quote(code_of(error), error.response["Error"].get("Message") or "")
    return f"({error})"


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Raise a CloudError in place of any of botocore's. This is also a decorator."""
    try:
        yield
    except AWS_ERRORS as error:
        raise translate(error) from error


def explain(error: Exception) -> str:
    return str(translate(error))


def translate(error: Exception) -> CloudError:
    if isinstance(error, exceptions.ClientError):
        return translate_code(code_of(error), error.response["Error"].get("Message") or "", error.operation_name)
    if isinstance(error, exceptions.NoCredentialsError):
        return NoSettings(f"no AWS credentials were found: {_SET_KEYS}")
    if isinstance(error, exceptions.PartialCredentialsError):
        return Denied(f"your AWS credentials are incomplete {quote(error)}: {_SET_KEYS}")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return Broken(f"AWS cannot be reached {quote(error)}: check --region, the network and HTTPS_PROXY")
    if isinstance(error, ResponseParserError):
        return Broken("the reply is not one of AWS's: check HTTPS_PROXY and AWS_ENDPOINT_URL, or try again")
    return CloudError(f"{error}: check your AWS settings")


def translate_code(code: str, message: str, call: str) -> CloudError:
    mends = [mend for pattern, mend in _MENDS_BY_MESSAGE.items() if re.search(pattern, message)]
    mends += [mend for pattern, mend in _MENDS_BY_CODE.items() if re.fullmatch(pattern, code)]
    mend = mends[0] if mends else "AWS refused {call}"
    kind = next((kind for pattern, kind in _KINDS_BY_CODE.items() if pattern.fullmatch(code)), CloudError)
    return kind(f"{mend.format(call=call)} {_quote(code, message)}")


def _quote(code: str, message: str) -> str:
    words = " ".join(message.split())
    return f"(AWS said {code}: {words})" if words and words != code else f"(AWS said {code})"
