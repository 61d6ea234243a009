"""What is stored, job by job, and which of it belongs to no job any more."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from .. import condor
from ..clouds.aws.errors import translated
from ..pool import queue, schedds
from . import keys
from .store import Place, Store


@dataclass(frozen=True)
class Stored:
    user: str
    # HTCondor's GlobalJobId, with _ for #.
    folder: str
    checkpoints: int
    bytes: int
    # "queued", "orphan", or "unknown" where the job's access point did not answer.
    state: str

    @property
    def job(self) -> str:
        return re.sub(r"(.*)_(\d+\.\d+)_\d+", r"\2@\1", self.folder)


@translated()
def take(place: Place, users: Iterable[str]) -> list[Stored]:
    numbers: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    sizes: defaultdict[tuple[str, str], int] = defaultdict(int)
    for user in users:
        own = place.below(user)
        for item in Store(own, keys.load(user)).objects(own):
            if parts := re.fullmatch(
                r"([^/]+_\d+\.\d+_\d+)/(\d+)/.*", item["Key"].removeprefix(f"{own.prefix}/"), re.DOTALL
            ):
                numbers[user, parts[1]].add(parts[2])
                sizes[user, parts[1]] += item["Size"]
    # The queues are read after the store, so a job that was submitted in between is never taken for gone.
    answered, queued = _queues()

    def state(folder: str) -> str:
        return "queued" if folder in queued else "orphan" if folder.rsplit("_", 2)[0] in answered else "unknown"

    return [
        Stored(user, folder, len(numbers[user, folder]), size, state(folder))
        for (user, folder), size in sorted(sizes.items())
    ]


@translated()
def prune(place: Place, stored: Iterable[Stored]) -> None:
    stores: dict[str, Store] = {}
    for each in stored:
        if each.state == "orphan":
            stores[each.user] = stores.get(each.user) or Store(place, keys.load(each.user))
            stores[each.user].empty(place.below(each.user).below(each.folder))


def _queues() -> tuple[set[str], set[str]]:
    answered, queued = set(), set()
    for schedd in schedds.find():
        try:
            jobs = queue.job_ads("CheckpointDestination =!= undefined", ["GlobalJobId"], schedd.address)
            queued |= {job["GlobalJobId"].replace("#", "_") for job in jobs}
            answered.add(schedd.name)
        except condor.CondorError:
            continue
    return answered, queued
