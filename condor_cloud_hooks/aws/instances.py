"""Our instances: finding them by exact tags, tagging them and ending them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from botocore.exceptions import ClientError

from ..annex import CONSOLE_PREFIX, AnnexError, Tag, lease_end
from . import sweeper
from .account import Account
from .errors import code_of, explain

PAGE_SIZE = 1000
_MAX_FILTER_VALUES = 200
_NOT_GONE = ["pending", "running", "stopping", "stopped"]
_ONE_BAD_ID = re.compile(r"InvalidInstanceID.*|IncorrectInstanceState|OperationNotPermitted")


@dataclass(frozen=True)
class Instance:
    id: str
    type: str
    zone: str
    state: str
    spot: bool
    cpus: int
    launched_at: float
    # EC2 gives the time of some ends only.
    ended_at: float | None
    end_code: str
    address: str
    tags: dict[str, str]
    # EC2's own words for why it ended, such as that its disk's key could not be used.
    end_message: str = ""

    @property
    def name(self) -> str:
        return self.tags.get(Tag.NAME) or self.tags.get(Tag.POOL_HEAD, "")

    @property
    def launched_by(self) -> str:
        return self.tags.get(Tag.LAUNCHED_BY, "")

    @property
    def alive(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def exists(self) -> bool:
        return self.state in _NOT_GONE

    @property
    def ended_itself(self) -> bool:
        return self.end_code == "Client.InstanceInitiatedShutdown"

    @property
    def lease_end(self) -> float:
        return lease_end(self.tags, self.launched_at)


def with_tags(account: Account, tags: Mapping[Tag, str]) -> list[Instance]:
    """Ended ones too, while they have their tags: those can go at any time, and not all at once."""
    # A filter's value is a pattern, so it is escaped, and the tags are compared again.
    filters = [{"Name": f"tag:{tag}", "Values": [re.sub(r"([*?\\])", r"\\\1", value)]} for tag, value in tags.items()]
    return [found for found in _list(account, filters) if tags.items() <= found.tags.items()]


def with_ids(account: Account, ids: Iterable[str]) -> list[Instance]:
    """Also those that have ended and lost their tags. An id that EC2 does not list is left out."""
    wanted = list(ids)
    batches = (wanted[start : start + _MAX_FILTER_VALUES] for start in range(0, len(wanted), _MAX_FILTER_VALUES))
    return [found for batch in batches for found in _list(account, [{"Name": "instance-id", "Values": batch}])]


def of_annex(account: Account, pool: str, user: str, name: str | None) -> list[Instance]:
    """Of every annex, without a name."""
    found = with_tags(account, {Tag.POOL: pool, Tag.LAUNCHED_BY: user} | ({Tag.NAME: name} if name else {}))
    return [instance for instance in found if Tag.POOL_HEAD not in instance.tags]


def of_anyone(account: Account) -> list[Instance]:
    filters = [{"Name": "tag-key", "Values": [Tag.LAUNCHED_BY]}, {"Name": "instance-state-name", "Values": _NOT_GONE}]
    return [instance for instance in _list(account, filters) if Tag.POOL in instance.tags]


def running(account: Account) -> list[Instance]:
    """Everything in the region, ours or not."""
    return _list(account, [{"Name": "instance-state-name", "Values": ["pending", "running"]}])


def tag(account: Account, instances: Iterable[Instance], key: Tag, value: str) -> None:
    ec2 = account.client("ec2")
    _for_each(lambda ids: ec2.create_tags(Resources=ids, Tags=[{"Key": key, "Value": value}]), instances)


def terminate(account: Account, instances: Iterable[Instance]) -> None:
    _for_each(lambda ids: account.client("ec2").terminate_instances(InstanceIds=ids), instances)


def console_messages(account: Account, instance_id: str) -> list[str]:
    """What the hooks wrote to the console, oldest first, as far as EC2 shows it yet. It can lag by many minutes."""
    for latest in (True, False):  # Only Nitro types offer the latest output.
        try:
            output = account.client("ec2").get_console_output(InstanceId=instance_id, Latest=latest).get("Output", "")
        except ClientError:
            continue
        return re.findall(rf"{CONSOLE_PREFIX}: ([ -~]+)", output)
    return []


def console_message(account: Account, instance_id: str, skip: str = "\n") -> str:
    """The last of those that does not start with `skip`."""
    return next((said for said in reversed(console_messages(account, instance_id)) if not said.startswith(skip)), "")


def _for_each(call: Callable[[list[str]], object], instances: Iterable[Instance]) -> None:
    ids = [instance.id for instance in instances]
    failed = sweeper.for_each_batch(call, ids, lambda error: bool(_ONE_BAD_ID.fullmatch(code_of(error))))
    if refused := {id: error for id, error in failed.items() if code_of(error) != "InvalidInstanceID.NotFound"}:
        first = min(refused)
        raise AnnexError(
            f"{len(refused)} of {len(ids)} instances were left as they are; {first}: {explain(refused[first])}"
        )


def _list(account: Account, filters: list[Any]) -> list[Instance]:
    paging = {"PaginationConfig": {"PageSize": PAGE_SIZE}}
    reservations = account.each("ec2", "describe_instances", "Reservations", Filters=filters, **paging)
    return [_read(described) for reservation in reservations for described in reservation["Instances"]]


def _read(described: dict[str, Any]) -> Instance:
    ended = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) GMT\)", described.get("StateTransitionReason", ""))
    cpu = described.get("CpuOptions", {})
    return Instance(
        id=described["InstanceId"],
        type=described["InstanceType"],
        zone=described["Placement"]["AvailabilityZone"],
        state=described["State"]["Name"],
        spot=described.get("InstanceLifecycle") == "spot",
        cpus=cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1),
        launched_at=described["LaunchTime"].timestamp(),
        ended_at=datetime.fromisoformat(ended[1]).replace(tzinfo=UTC).timestamp() if ended else None,
        end_code=described.get("StateReason", {}).get("Code", ""),
        address=described.get("PublicIpAddress") or described.get("PrivateIpAddress", ""),
        tags=sweeper.tags_of(described),
        end_message=described.get("StateReason", {}).get("Message", ""),
    )
