"""The ad that a node of each type would have, and whether a job would really match it."""

import functools
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import classad2

from ..annex import CONDOR_ARCH, Tag
from ..condor import literal
from ..pool.queue import Group
from .demand import size_of
from .model import Offer, Size

_DEBIAN_13 = {
    "OpSys": "LINUX",
    "OpSysName": "Debian",
    "OpSysShortName": "Debian",
    "OpSysAndVer": "Debian13",
    "OpSysMajorVer": 13,
    "CondorVersion": "$CondorVersion: 23.9.6 2024-08-08 $",
    "HasFileTransferPluginMethods": "file,ftp,http,https,data,dav,davs,s3,gs",
    "FileSystemDomain": "annex",
    "CloudProvider": "AWS",
    "CloudPlatform": "EC2",
    **dict.fromkeys(("HasFileTransfer", "HasJobTransferPlugins", "HasSelfCheckpointTransfers", "HasJobDeferral"), True),
    **dict.fromkeys(("HasPerFileEncryption", "HasIOProxy", "HasReconnect", "IsAnnex"), True),
}
# A custom image gets the benefit of the doubt on these, until one of its nodes has been seen.
_CONTAINERS = dict.fromkeys(
    ("HasContainer", "HasSingularity", "HasDocker", "HasDockerURL", "HasSIF", "HasSandboxImage"), True
)
_OF_ONE_NODE = re.compile(r"(?i)Annex(VacateAt|Reservation|Reason)|MyAddress|.*ClaimId.*|Capability")
_OF_ONE_QUERY = {"JobCount", "JobIds", "Id", "ServerTime"}
# A partitionable slot takes no job that leaves one of these out.
_NEEDED_REQUESTS = {"RequestCpus": "request_cpus", "RequestMemory": "request_memory", "RequestDisk": "request_disk"}
_OF_ONE_TYPE = re.compile(r"(?i).*GPU.*|CUDA.*|Microarch|has_.*|CpuModel.*|CpuFamily")


@functools.cache
def _gate() -> Any:
    """The very expression that nodes use."""
    drop_in = (resources.files("condor_cloud_hooks.files.config") / "50-cloud-annex-node.conf").read_text()
    return classad2.ExprTree(re.findall(r"CLOUD_ANNEX_BEFORE_START = (.*)", drop_in.replace("\\\n", ""))[0] + " true")


def matches(job: Any, machine: Any) -> bool:
    return bool(job.symmetricMatch(machine))


def as_if_open(slot: Any) -> None:
    """A slot that is only starting up, or waiting for its turn of job, still counts as capacity."""
    if "EC2InstanceID" in slot:
        slot["AnnexState"], slot["AnnexReservation"] = slot.get("AnnexState") or "Open", True
    if "NegotiatorRequirements" in slot:
        slot["SavedRequirements"], slot["Requirements"] = (
            slot.lookup("Requirements"),
            slot.lookup("NegotiatorRequirements"),
        )


def to_remember(slot: Any) -> str:
    """A real node's ad, less what is true of that node alone."""
    return str(classad2.ClassAd({name: slot.lookup(name) for name in slot if not _OF_ONE_NODE.fullmatch(name)}))


class Machines:
    def __init__(
        self, offers: Sequence[Offer], tags: Mapping[str, str], facts: Mapping[str, Any], custom_image: bool
    ) -> None:
        self._offers = {offer.type: offer for offer in offers}
        self._tags, self._facts, self._custom_image = tags, facts, custom_image
        self._seen: dict[str, Any] = {}
        self._ads: dict[str, Any] = {}
        self._answers: dict[str, tuple[Size, frozenset[str] | None] | str] = {}

    def knows(self, name: str) -> bool:
        return name in self._seen

    def learn(self, name: str, ad_text: str) -> None:
        self._seen[name] = classad2.ClassAd(ad_text)
        self._ads.clear()
        self._answers.clear()

    def ad(self, offer: Offer, tags: Mapping[str, str]) -> Any:
        """For a node of the annex that the tags describe."""
        other = next(iter(self._seen.values()), None)
        if offer.type in self._seen:
            ad = classad2.ClassAd(str(self._seen[offer.type]))
        elif other is not None:  # The image is the same.
            ad = classad2.ClassAd({name: other.lookup(name) for name in other if not _OF_ONE_TYPE.fullmatch(name)})
        else:
            ad = classad2.ClassAd({**_DEBIAN_13, **(_CONTAINERS if self._custom_image else {}), "Start": _gate()})
        size = offer.size
        ad.update({"Cpus": size.cpus, "Memory": size.memory_mib, "GPUs": size.gpus, "Disk": size.disk_mib * 1024})
        ad.update({f"Total{name}": ad[name] for name in ("Cpus", "Memory", "GPUs", "Disk")})
        if offer.type not in self._seen:
            ad["AvailableGPUs"] = [{}] * size.gpus
        ad.update({**self._facts, "Arch": CONDOR_ARCH[offer.arch], "CloudVMType": offer.type, "AnnexState": "Open"})
        for name, tag in (("AnnexName", Tag.NAME), ("AnnexOwners", Tag.OWNERS)):
            ad[name] = classad2.ExprTree(literal(tags.get(tag)))
        ad["Requirements"] = classad2.ExprTree("Start")
        return ad

    def job_for(self, group: Group, name: str) -> Any:
        """What a type's GPUs can do is unknown until one has been seen, so the first is launched on trust."""
        if name in self._seen or "RequireGPUs" not in group.ad:
            return group.ad
        job = classad2.ClassAd(str(group.ad))
        job["RequireGPUs"] = True
        return job

    def match(self, group: Group) -> tuple[Size, frozenset[str] | None] | str:
        key = str(classad2.ClassAd({name: group.ad.lookup(name) for name in group.ad if name not in _OF_ONE_QUERY}))
        if key not in self._answers or "time()" in key.lower():
            if len(self._answers) > 10_000:
                self._answers.clear()
            self._answers[key] = self._match(group)
        return self._answers[key]

    def _match(self, group: Group) -> tuple[Size, frozenset[str] | None] | str:
        for name, command in _NEEDED_REQUESTS.items():
            if name not in group.ad or group.number(name) < 0:
                return f"their {command} is undefined or negative"
        if group.number("RequestGpus") % 1:
            return "their request_gpus is not a whole number"
        size = size_of(group)
        fitting = [offer for offer in self._offers.values() if size is None or size.copies_in(offer.size)]
        if size and not fitting:
            return size, None  # The planner says what is short.
        matching = [offer for offer in fitting if matches(self.job_for(group, offer.type), self._own_ad(offer))]
        if not matching:
            owners = self._tags.get(Tag.OWNERS, "").split(",")
            if group.ad.get("TargetAnnexName") not in (None, self._tags[Tag.NAME]):
                return "they name another annex"
            if any(owners) and group.ad.get("Owner") not in owners and group.ad.get("User") not in owners:
                return "the annex does not admit their owner"
            return "their requirements match no node of this annex"
        if size is None:  # Such a job takes what the slot has, so it gets a node to itself.
            cheapest = min(matching, key=lambda offer: offer.price)
            return cheapest.size._replace(disk_mib=0), frozenset([cheapest.type])
        return size, frozenset(offer.type for offer in matching)

    def _own_ad(self, offer: Offer) -> Any:
        if offer.type not in self._ads:
            self._ads[offer.type] = self.ad(offer, self._tags)
        return self._ads[offer.type]
