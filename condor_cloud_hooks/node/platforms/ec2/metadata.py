"""The EC2 instance metadata service, version 2. A reply is either understood or a MetadataError."""

import json
import re
from collections.abc import Callable, Collection
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import requests

from ....annex import Tag, parse_time
from ..platform import Identity, MetadataError, MetadataOff

TIMEOUT_S = 1.0
TOKEN_TTL_S = 21600
_T = TypeVar("_T")


class Metadata:
    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        self._token: str | None = None
        # An adapter, unlike a session, never uses a proxy, follows a redirect or reads .netrc.
        self._http = requests.adapters.HTTPAdapter()

    def identity(self) -> Identity:
        spot = self._read("meta-data/instance-life-cycle", _word) == "spot"
        identity = self._read("dynamic/instance-identity/document", lambda text: _identity(json.loads(text), spot))
        if identity is None:
            raise MetadataError(f"the metadata service at {self._endpoint} has no identity document")
        return identity

    def tags(self, wanted: Collection[Tag]) -> dict[str, str] | None:
        """Read those of the tags that are set. None where the instance shows no tags at all."""
        keys = self._read("meta-data/tags/instance", _tag_keys)
        if keys is None:
            return None
        tags = {}
        for tag in wanted:
            if tag in keys:
                if (value := self._get(f"meta-data/tags/instance/{tag}")) is None:
                    raise MetadataError(f"the tag {tag} is listed, but has no value yet")
                tags[str(tag)] = value
        return tags

    def spot_interruption_at(self) -> float | None:
        return self._read("meta-data/spot/instance-action", _spot_time)

    def rebalance_recommended(self) -> bool:
        path = "meta-data/events/recommendations/rebalance"
        return self._read(path, lambda text: parse_time(json.loads(text)["noticeTime"])) is not None

    def maintenance_at(self) -> float | None:
        return self._read("meta-data/events/maintenance/scheduled", _maintenance_time)

    def group_state(self) -> str | None:
        """The state that an Auto Scaling group is moving this instance to."""
        return self._read("meta-data/autoscaling/target-lifecycle-state", _word)

    def role(self) -> str | None:
        return self._read("meta-data/iam/security-credentials/", _word)

    def role_keys(self) -> dict[str, str]:
        """Read the role's keys, as arguments for a botocore client. Empty without a role."""
        role = self.role()
        return (role and self._read(f"meta-data/iam/security-credentials/{role}", _role_keys)) or {}

    def clock(self) -> float | None:
        """The time by the service's own clock."""
        date = self._request_with_token("meta-data/instance-id").headers.get("Date")
        return parsedate_to_datetime(date).timestamp() if date else None

    def _read(self, path: str, parse: Callable[[str], _T]) -> _T | None:
        text = self._get(path)
        try:
            return None if text is None else parse(text)
        except (ValueError, LookupError, TypeError, AttributeError):
            # The text stays out of the message: it may be a credential.
            raise MetadataError(f"the metadata service sent something unreadable for {path}") from None

    def _get(self, path: str) -> str | None:
        response = self._request_with_token(path)
        return None if response.status_code == 404 else self._text(response)

    def _request_with_token(self, path: str) -> requests.Response:
        for _ in range(2):
            self._token = self._token or self._new_token()
            response = self._request("GET", path, {"X-aws-ec2-metadata-token": self._token})
            if response.status_code != 401:
                break
            self._token = None
        return response

    def _new_token(self) -> str:
        token = self._text(
            self._request("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": f"{TOKEN_TTL_S}"})
        )
        if not re.fullmatch(r"[!-~]{1,1024}", token):
            raise MetadataError("the metadata service sent something unreadable for its session token")
        return token

    def _request(self, method: str, path: str, headers: dict[str, str]) -> requests.Response:
        try:
            request = requests.Request(method, f"{self._endpoint}/latest/{path}", headers).prepare()
            response = self._http.send(request, timeout=TIMEOUT_S)
            _ = response.content  # Read it here, where a broken connection is caught.
        except (requests.RequestException, ValueError) as error:
            raise MetadataError(
                f"the metadata service at {self._endpoint} does not answer ({type(error).__name__})"
            ) from None
        return response

    def _text(self, response: requests.Response) -> str:
        if response.status_code == 403:
            raise MetadataOff("the metadata service is turned off: set the instance's HttpEndpoint to enabled")
        if response.status_code != 200:
            raise MetadataError(f"the metadata service at {self._endpoint} answers with status {response.status_code}")
        return response.content.decode(errors="replace")


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w+=,.@:-]{1,128}", text.strip(), re.ASCII):
        raise ValueError
    return text.strip()


def _tag_keys(text: str) -> set[str]:
    keys = set(text.splitlines())
    if not all(re.fullmatch(r"[\w+=,.:@-]{1,128}", key) for key in keys):
        raise ValueError
    return keys


def _identity(document: Any, spot: bool) -> Identity:
    if not re.fullmatch(r"i-[0-9a-f]{8,32}", document["instanceId"]):
        raise ValueError
    return Identity(
        id=document["instanceId"],
        type=_word(document["instanceType"]),
        image=_word(document["imageId"]),
        region=_word(document["region"]),
        zone=_word(document["availabilityZone"]),
        spot=spot,
        launched_at=parse_time(document["pendingTime"]),
    )


def _spot_time(text: str) -> float:
    notice = json.loads(text)
    if notice["action"] not in ("terminate", "stop", "hibernate"):
        raise ValueError
    return parse_time(notice["time"])


def _maintenance_time(text: str) -> float | None:
    active = (event for event in json.loads(text) if event["State"].lower() == "active")
    return min((parse_time(parsedate_to_datetime(event["NotBefore"]).isoformat()) for event in active), default=None)


def _role_keys(text: str) -> dict[str, str]:
    keys = json.loads(text)
    return {
        "aws_access_key_id": keys["AccessKeyId"],
        "aws_secret_access_key": keys["SecretAccessKey"],
        "aws_session_token": keys["Token"],
    }
