"""Reading the sweeper's records of ended instances. They outlast EC2's listing, and time the ends that it does not."""

from dataclasses import replace

from ...annex import Tag
from ..instance import Instance, InstanceState
from . import bucket, instances, sweeper
from .account import Account

SWEEP_PERIOD_S = 60


def since(account: Account, user: str, moment: float) -> list[Instance]:
    folder = sweeper.ends_folder(user)
    found: dict[str, Instance] = {}
    for url, _ in bucket.list_folder(account, folder, start_after=f"{folder}{moment:010.0f}"):
        if record := sweeper.EndRecord.parse(url):
            found.setdefault(record.id, _instance(record, user))
    return list(found.values())


def _instance(record: sweeper.EndRecord, user: str) -> Instance:
    instance = Instance(
        id=record.id,
        type=record.type,
        state=InstanceState.TERMINATED,
        cpus=0,
        launched_at=float(record.launched_at),
        tags={Tag.LAUNCHED_BY: user, Tag.LAUNCH_ID: record.launch_id},
        zone=record.zone,
        spot=record.lifecycle == "spot",
        end_cause=instances.end_cause(record.end_code),
    )
    if record.ended_at:
        return replace(instance, ended_at=float(record.ended_at))
    return replace(instance, ended_between=(float(record.seen_at) - SWEEP_PERIOD_S, float(record.seen_at)))
