"""The sweeper: a Lambda function that ends, every minute, what the nodes failed to end themselves.

The stack holds this file and annex.py as one module, so it may import nothing else of the package.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import botocore.session

from ...annex import SWEEP_GRACE_S, Tag, is_swept, lease_end

TEMPLATE_LIFETIME_S = 3600
# Each run says here when it ran, and what kept it from ending instances. Launchers read it.
REPORT_PARAMETER = "/condor-cloud/sweeper"
_MAX_PROBLEM_CHARS = 600
_BATCH = 1000
ENDS = "/ends/"
ENDS_KEPT_S = 400 * 86400
# Well over the hour for which EC2 lists an ended instance.
_STILL_LISTED_S = 6 * 3600


class EndRecord(NamedTuple):
    """What is kept of an ended instance. It is all in an object's key, which a launcher may list."""

    # Unix times. The end's is empty where EC2 gives none.
    seen_at: str
    launched_at: str
    ended_at: str
    id: str
    launch_id: str
    type: str
    zone: str
    lifecycle: str
    end_code: str

    @classmethod
    def of(cls, instance: Mapping[str, Any], now: float) -> "EndRecord":
        return cls(
            seen_at=f"{now:010.0f}",
            launched_at=f"{instance['LaunchTime'].timestamp():.0f}",
            ended_at=f"{ended_at:.0f}" if (ended_at := end_time(instance)) else "",
            id=instance["InstanceId"],
            launch_id=tags_of(instance).get(Tag.LAUNCH_ID, "")[:64],
            type=instance["InstanceType"],
            zone=instance["Placement"]["AvailabilityZone"],
            lifecycle=instance.get("InstanceLifecycle", ""),
            end_code=instance.get("StateReason", {}).get("Code", ""),
        )

    @classmethod
    def parse(cls, key: str) -> "EndRecord | None":
        name = key.rpartition("/")[2]
        is_record = re.fullmatch(r"[0-9]{10},[0-9]{10},([0-9]{10})?(,[^,]*){6}", name)
        return cls(*map(unquote, name.split(","))) if is_record else None

    @property
    def name(self) -> str:
        return ",".join(quote(field, safe="") for field in self)


def ends_folder(user: str) -> str:
    return f"users/{quote(user, safe='@')}{ENDS}"


def end_time(instance: Mapping[str, Any]) -> float | None:
    ended = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) GMT\)", instance.get("StateTransitionReason", ""))
    return datetime.fromisoformat(ended[1]).replace(tzinfo=UTC).timestamp() if ended else None


def tags_of(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}


def for_each_batch(
    call: Callable[[list[str]], object], ids: list[str], refused: Callable[[Exception], bool]
) -> dict[str, Exception]:
    """Make the call for all ids, and return those that failed. One bad id fails its batch, which is then halved."""
    failed = {}
    batches = [ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH)]
    while batches:
        batch = batches.pop()
        try:
            call(batch)
        except Exception as error:
            if not refused(error):
                raise
            if len(batch) == 1:
                failed[batch[0]] = error
            else:
                batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return failed


def handler(event: object, context: object) -> None:
    session, now = botocore.session.Session(), time.time()
    ec2, s3 = session.create_client("ec2"), session.create_client("s3")
    errors: list[object] = []
    problem = ""
    # A page that fails hides those after it, so a failed listing is made again zone by zone.
    if not _attempt(errors, _sweep_instances, ec2, now, [], errors) and not _attempt(
        errors, _sweep_zones, ec2, now, errors
    ):
        problem = str(errors[-1])
    # One protected instance is its owner's doing. A denial would leave every instance running.
    problem = next((str(error) for error in errors if "UnauthorizedOperation" in str(error)), problem)
    report = json.dumps({"at": int(now), "problem": problem[:_MAX_PROBLEM_CHARS]})
    ssm = session.create_client("ssm")
    _attempt(errors, lambda: ssm.put_parameter(Name=REPORT_PARAMETER, Type="String", Value=report, Overwrite=True))
    _attempt(errors, _sweep_templates, ec2, now)
    _attempt(errors, _sweep_bundles, s3, now)
    _attempt(errors, _record_ends, ec2, s3)
    if errors:
        raise RuntimeError(f"the sweep was incomplete: {errors[:20]}")


def _attempt(errors: list[object], step: Callable[..., None], *arguments: object) -> bool:
    try:
        step(*arguments)
    except Exception as error:
        errors.append(error)
        return False
    return True


def _sweep_zones(ec2: Any, now: float, errors: list[object]) -> None:
    zones = [zone["ZoneName"] for zone in ec2.describe_availability_zones()["AvailabilityZones"]]
    swept = [
        _attempt(errors, _sweep_instances, ec2, now, [_filter("availability-zone", zone)], errors) for zone in zones
    ]
    if not all(swept):
        raise RuntimeError(f"instances could not be listed: {errors[-1]}")


def _sweep_instances(ec2: Any, now: float, filters: list[dict[str, object]], errors: list[object]) -> None:
    nodes, pool_hosts = [], []
    try:
        for instance in _ours(ec2, ("pending", "running", "stopping", "stopped"), filters):
            tags = tags_of(instance)
            if is_swept(tags) and now > lease_end(tags, instance["LaunchTime"].timestamp()) + SWEEP_GRACE_S:
                if Tag.POOL_HOST not in tags:
                    nodes.append(instance["InstanceId"])
                elif instance["State"]["Name"] == "running":
                    pool_hosts.append(instance["InstanceId"])
    finally:
        for verb, call, ids in (
            ("terminating", ec2.terminate_instances, nodes),
            ("stopping", ec2.stop_instances, pool_hosts),
        ):
            if ids:
                print(verb, *ids)
                errors += for_each_batch(lambda batch: call(InstanceIds=batch), ids, lambda error: True).items()  # noqa: B023


def _ours(ec2: Any, states: tuple[str, ...], filters: list[dict[str, object]]) -> Iterator[Any]:
    in_state = _filter("instance-state-name", *states)
    pages = ec2.get_paginator("describe_instances").paginate(
        Filters=[_filter("tag-key", Tag.LAUNCHED_BY), in_state, *filters], PaginationConfig={"PageSize": _BATCH}
    )
    yield from pages.search("Reservations[].Instances[]")


def _sweep_templates(ec2: Any, now: float) -> None:
    """A launcher that was killed leaves its launch's template behind."""
    pages = ec2.get_paginator("describe_launch_templates").paginate(Filters=[_filter("tag-key", Tag.LAUNCH_ID)])
    for template in list(pages.search("LaunchTemplates[]")):
        if Tag.LAUNCH_ID in tags_of(template) and now > template["CreateTime"].timestamp() + TEMPLATE_LIFETIME_S:
            ec2.delete_launch_template(LaunchTemplateId=template["LaunchTemplateId"])


def _sweep_bundles(s3: Any, now: float) -> None:
    """A bundle's name starts with the time at which its token expires."""
    bucket = os.environ["BUCKET"]
    for key in _keys(s3, Prefix="users/", Delimiter=ENDS):  # The delimiter skips the many end records.
        expires = key.rpartition("/")[2].partition("-")[0]
        if key.endswith(".bundle") and expires.isdecimal() and now > int(expires):
            s3.delete_object(Bucket=bucket, Key=key)


def _record_ends(ec2: Any, s3: Any) -> None:
    """EC2 forgets an ended instance within the hour, and a ledger may not ask for days."""
    ended = list(_ours(ec2, ("shutting-down", "terminated"), []))
    bucket, now = os.environ["BUCKET"], time.time()
    by_folder: dict[str, list[EndRecord]] = {}
    for instance in ended:
        if user := tags_of(instance).get(Tag.LAUNCHED_BY):
            by_folder.setdefault(ends_folder(user), []).append(EndRecord.of(instance, now))
    for folder, records in by_folder.items():
        recent = map(EndRecord.parse, _keys(s3, Prefix=folder, StartAfter=f"{folder}{now - _STILL_LISTED_S:010.0f}"))
        recorded = {record.id for record in recent if record}
        new = [folder + record.name for record in records if record.id not in recorded]
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda key: s3.put_object(Bucket=bucket, Key=key), new))
        for key in _keys(s3, Prefix=folder) if new else ():
            if key > f"{folder}{now - ENDS_KEPT_S:010.0f}":
                break
            s3.delete_object(Bucket=bucket, Key=key)


def _keys(s3: Any, **parameters: str) -> Iterator[str]:
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=os.environ["BUCKET"], **parameters):
        yield from (item["Key"] for item in page.get("Contents", ()))


def _filter(name: str, *values: str) -> dict[str, object]:
    return {"Name": name, "Values": list(values)}
