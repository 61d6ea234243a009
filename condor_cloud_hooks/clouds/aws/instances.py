"""Our instances: finding them by exact tags, tagging them and ending them."""

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from botocore.exceptions import ClientError

from ...annex import AnnexError, Tag
from ..instance import EndCause, Instance, InstanceState
from . import sweeper
from .account import Account
from .errors import code_of, explain

PAGE_SIZE = 1000
_MAX_FILTER_VALUES = 200
_NOT_GONE = ["pending", "running", "stopping", "stopped"]
_ONE_BAD_ID = re.compile(r"InvalidInstanceID.*|IncorrectInstanceState|OperationNotPermitted")
_STATES = {
    "pending": InstanceState.PENDING,
    "running": InstanceState.RUNNING,
    "stopping": InstanceState.STOPPING,
    "stopped": InstanceState.STOPPED,
    "shutting-down": InstanceState.TERMINATED,
    "terminated": InstanceState.TERMINATED,
}
_END_CAUSES = {
    "Client.InstanceInitiatedShutdown": EndCause.POWERED_OFF,
    "Client.UserInitiatedShutdown": EndCause.REQUESTED,
    "Server.SpotInstanceTermination": EndCause.INTERRUPTED,
}


def with_tags(account: Account, tags: Mapping[Tag, str]) -> list[Instance]:
    # A filter's value is a pattern, so it is escaped, and the tags are compared again.
    filters = [{"Name": f"tag:{tag}", "Values": [re.sub(r"([*?\\])", r"\\\1", value)]} for tag, value in tags.items()]
    return [found for found in _list(account, filters) if tags.items() <= found.tags.items()]


def with_ids(account: Account, ids: Iterable[str]) -> list[Instance]:
    wanted = list(ids)
    batches = (wanted[start : start + _MAX_FILTER_VALUES] for start in range(0, len(wanted), _MAX_FILTER_VALUES))
    return [found for batch in batches for found in _list(account, [{"Name": "instance-id", "Values": batch}])]


def of_anyone(account: Account) -> list[Instance]:
    """List the nodes and pool hosts that still exist, whoever launched them."""
    filters = [{"Name": "tag-key", "Values": [Tag.LAUNCHED_BY]}, {"Name": "instance-state-name", "Values": _NOT_GONE}]
    return [instance for instance in _list(account, filters) if Tag.POOL in instance.tags]


def running(account: Account) -> list[Instance]:
    return _list(account, [{"Name": "instance-state-name", "Values": ["pending", "running"]}])


def set_tag(account: Account, ids: Iterable[str], tag: Tag, value: str) -> None:
    ec2 = account.client("ec2")
    _for_each(lambda batch: ec2.create_tags(Resources=batch, Tags=[{"Key": tag, "Value": value}]), list(ids))


def terminate(account: Account, ids: Iterable[str]) -> None:
    _for_each(lambda batch: account.client("ec2").terminate_instances(InstanceIds=batch), list(ids))


def console(account: Account, id: str) -> str:
    for latest in (True, False):  # Only Nitro types offer the latest output.
        with contextlib.suppress(ClientError):
            return str(account.client("ec2").get_console_output(InstanceId=id, Latest=latest).get("Output", ""))
    return ""


def end_cause(code: str) -> EndCause | None:
    return _END_CAUSES.get(code, EndCause.OTHER) if code else None


def _for_each(call: Callable[[list[str]], object], ids: list[str]) -> None:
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
    cpu, reason = described.get("CpuOptions", {}), described.get("StateReason", {})
    return Instance(
        id=described["InstanceId"],
        type=described["InstanceType"],
        zone=described["Placement"]["AvailabilityZone"],
        state=_STATES[described["State"]["Name"]],
        spot=described.get("InstanceLifecycle") == "spot",
        cpus=cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1),
        launched_at=described["LaunchTime"].timestamp(),
        ended_at=sweeper.end_time(described),
        end_cause=end_cause(reason.get("Code", "")),
        address=described.get("PublicIpAddress") or described.get("PrivateIpAddress", ""),
        tags=sweeper.tags_of(described),
        end_message=reason.get("Message") or reason.get("Code", ""),
    )
