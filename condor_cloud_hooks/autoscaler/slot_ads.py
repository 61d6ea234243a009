"""The ad that a node of each type would have, and whether a job would really match it."""

import functools
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import classad2

from ..annex import CONDOR_ARCH, Tag
from ..condor import literal
from ..planner import fit
from ..planner.fit import Fit
from ..planner.model import Candidate
from ..pool.jobs import JobGroup

_DEBIAN_13 = {
    "OpSys": "LINUX",
    "OpSysName": "Debian",
    "OpSysShortName": "Debian",
    "OpSysAndVer": "Debian13",
    "OpSysMajorVer": 13,
    "CondorVersion": "$CondorVersion: 23.9.6 2024-08-08 $",
    "HasFileTransferPluginMethods": "file,ftp,http,https,data,dav,davs,s3,gs",
    "FileSystemDomain": "annex",
    **dict.fromkeys(("HasFileTransfer", "HasJobTransferPlugins", "HasSelfCheckpointTransfers", "HasJobDeferral"), True),
    **dict.fromkeys(("HasPerFileEncryption", "HasIOProxy", "HasReconnect", "IsAnnex"), True),
}
# A custom image gets the benefit of the doubt on these, until one of its nodes has been seen.
_CONTAINERS = dict.fromkeys(
    ("HasContainer", "HasSingularity", "HasDocker", "HasDockerURL", "HasSIF", "HasSandboxImage"), True
)
_OF_ONE_NODE = re.compile(r"(?i)Annex(VacateAt|Reservation|Reason)|MyAddress|.*ClaimId.*|Capability")
_OF_ONE_QUERY = {"JobCount", "JobIds", "Id", "ServerTime"}
_OF_ONE_TYPE = re.compile(r"(?i).*GPU.*|CUDA.*|Microarch|has_.*|CpuModel.*|CpuFamily")


def gate_of(drop_in: str) -> Any:
    """Take the gate out of the nodes' drop-in, so that it is written only there."""
    return classad2.ExprTree(re.findall(r"CLOUD_ANNEX_BEFORE_START = (.*)", drop_in.replace("\\\n", ""))[0] + " true")


@functools.cache
def _gate() -> Any:
    return gate_of((resources.files("condor_cloud_hooks.files.config") / "50-cloud-annex-node.conf").read_text())


def matches(job: Any, machine: Any) -> bool:
    return bool(job.symmetricMatch(machine))


def as_if_open(slot: Any) -> None:
    """Edit a slot's ad so that it counts as capacity while it starts up, or waits for a reserved job."""
    if slot.get("IsAnnex") is True:
        slot["AnnexState"], slot["AnnexReservation"] = slot.get("AnnexState") or "Open", True
    if "NegotiatorRequirements" in slot:
        slot["SavedRequirements"], slot["Requirements"] = (
            slot.lookup("Requirements"),
            slot.lookup("NegotiatorRequirements"),
        )


def to_remember(slot: Any) -> str:
    """Write out a real node's ad, less what is true of that node alone."""
    return str(classad2.ClassAd({name: slot.lookup(name) for name in slot if not _OF_ONE_NODE.fullmatch(name)}))


class ExpectedAds:
    """Guesses each type's slot ad until a real one has been seen, and matches jobs against those."""

    def __init__(
        self, candidates: Sequence[Candidate], tags: Mapping[str, str], facts: Mapping[str, Any], custom_image: bool
    ) -> None:
        self._candidates = {candidate.type: candidate for candidate in candidates}
        self._tags, self._facts, self._custom_image = tags, facts, custom_image
        self._seen: dict[str, Any] = {}
        self._ads: dict[str, Any] = {}
        self._answers: dict[str, Fit | str] = {}

    def knows(self, name: str) -> bool:
        return name in self._seen

    def learn(self, name: str, ad_text: str) -> None:
        self._seen[name] = classad2.ClassAd(ad_text)
        self._ads.clear()
        self._answers.clear()

    def ad(self, candidate: Candidate, tags: Mapping[str, str]) -> Any:
        """Make the ad of such a node, in the annex that the tags describe."""
        other = next(iter(self._seen.values()), None)
        if candidate.type in self._seen:
            ad = classad2.ClassAd(str(self._seen[candidate.type]))
        elif other is not None:  # The image is the same.
            ad = classad2.ClassAd({name: other.lookup(name) for name in other if not _OF_ONE_TYPE.fullmatch(name)})
        else:
            ad = classad2.ClassAd({**_DEBIAN_13, **(_CONTAINERS if self._custom_image else {}), "Start": _gate()})
        size = candidate.size
        ad.update({"Cpus": size.cpus, "Memory": size.memory_mib, "GPUs": size.gpus, "Disk": size.disk_mib * 1024})
        ad.update({f"Total{name}": ad[name] for name in ("Cpus", "Memory", "GPUs", "Disk")})
        if candidate.type not in self._seen:
            ad["AvailableGPUs"] = [{}] * size.gpus
        ad.update(
            {**self._facts, "Arch": CONDOR_ARCH[candidate.arch], "CloudVMType": candidate.type, "AnnexState": "Open"}
        )
        for name, tag in (("AnnexName", Tag.NAME), ("AnnexOwners", Tag.OWNERS)):
            ad[name] = classad2.ExprTree(literal(tags.get(tag)))
        ad["Requirements"] = classad2.ExprTree("Start")
        return ad

    def job_for(self, group: JobGroup, name: str) -> Any:
        """Return the job's ad, without its RequireGPUs until a node of the type has shown what its GPUs can do."""
        if name in self._seen or "RequireGPUs" not in group.ad:
            return group.ad
        job = classad2.ClassAd(str(group.ad))
        job["RequireGPUs"] = True
        return job

    def match(self, group: JobGroup) -> Fit | str:
        key = str(classad2.ClassAd({name: group.ad.lookup(name) for name in group.ad if name not in _OF_ONE_QUERY}))
        if key not in self._answers or "time()" in key.lower():
            if len(self._answers) > 10_000:
                self._answers.clear()
            self._answers[key] = self._match(group)
        return self._answers[key]

    def _match(self, group: JobGroup) -> Fit | str:
        if problem := fit.request_problem(group):
            return problem
        size = fit.size_of(group)
        fitting = fit.with_room(size, self._candidates.values())
        if size and not fitting:
            return Fit(size, None)  # The planner says what is short.
        matching = [
            candidate for candidate in fitting if matches(self.job_for(group, candidate.type), self._own_ad(candidate))
        ]
        if not matching:
            owners = self._tags.get(Tag.OWNERS, "").split(",")
            if group.ad.get("TargetAnnexName") not in (None, self._tags[Tag.NAME]):
                return "they name another annex"
            if any(owners) and group.ad.get("Owner") not in owners and group.ad.get("User") not in owners:
                return "the annex does not admit their owner"
            return "their requirements match no node of this annex"
        if size is None:  # Such a job takes what the slot has, so it gets a node to itself.
            cheapest = min(matching, key=lambda candidate: candidate.price)
            return Fit(cheapest.size._replace(disk_mib=0), frozenset([cheapest.type]))
        return Fit(size, frozenset(candidate.type for candidate in matching))

    def _own_ad(self, candidate: Candidate) -> Any:
        if candidate.type not in self._ads:
            self._ads[candidate.type] = self.ad(candidate, self._tags)
        return self._ads[candidate.type]
