"""The ad that a new node of each type would have: a guess, until real ones have been seen."""

import functools
import math
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

import classad2

from ..annex import CONDOR_ARCH, Tag
from ..clouds.request import Request
from ..condor import literal
from ..ledger.autoscaler_rows import LearnedAd
from ..planner.model import Candidate, Size
from ..pool.classads import number, text
from ..pool.slot_ads import RESOURCES, gpu_model
from . import nodes
from .catalog import DISK_HEADROOM, Catalog

# After this long, what a learned ad lacks is unknown again: its node may have been an odd one.
TRUSTED_FOR_S = 86400
_KEPT_DISK = "AnnexKeptDiskMiB"
_OF_EVERY_NODE = {
    "OpSys": "LINUX",
    **dict.fromkeys(("HasFileTransfer", "HasJobTransferPlugins", "HasSelfCheckpointTransfers", "HasJobDeferral"), True),
    **dict.fromkeys(("HasPerFileEncryption", "HasIOProxy", "HasReconnect", "IsAnnex", "PartitionableSlot"), True),
}
_OF_DEBIAN_13 = {
    "OpSysName": "Debian",
    "OpSysShortName": "Debian",
    "OpSysAndVer": "Debian13",
    "OpSysMajorVer": 13,
}
# condor_submit writes clauses about these by itself. They are Debian 13's, and for another image the best guess.
_ASSUMED = {
    "CondorVersion": "$CondorVersion: 23.9.6 2024-08-08 $",
    "HasFileTransferPluginMethods": "file,ftp,http,https,data,dav,davs,s3,gs",
}
_NO_CONTAINERS = dict.fromkeys(("HasContainer", "HasSingularity", "HasDocker"), False)
# Its names and addresses, its place and lease, its devices, and what it was doing.
_OF_ONE_NODE = re.compile(
    r"""(?ix) Name | Machine | UidDomain | UtsnameNodename | .*Addr(ess)?(V1)? | SubnetMask | .*InstanceID | CloudZone
    | Annex(?!Gate$|KeptDisk).* | Authenticat.* | .*ClaimId.* | Slot(ID|TypeID) | TotalSlots
    | GPUs_GPU.* | (Assigned|Detected|Offline)GPUs | .*(Uuid|PciBusId) | Child.* | NumDynamicSlots.* | NumPids
    | State | Activity | Entered.* | Expected.* | Recent.* | Last.* | Monitor.* | Daemon.* | Updates?.* | Command
    | Job(?!Machine).* | GlobalJobId | Remote.* | ClientMachine | Accounting.* | Concurrency.* | CurrentRank | ImageSize
    | ExecutableSize | .*Usage | TotalJobRunTime | TotalClaim.* | TotalTime.* | RetirementTimeRemaining | .*Requests
    | .*LoadAvg | CpuBusy.* | CpuIsBusy | (Keyboard|Console)Idle | Clock.* | MyCurrentTime | ClassAdLifetime
    | NewDSlot.* | .*VirtualMemory | NextFetch.* | AcceptedWhileDraining | Draining.*
    | (Saved|Negotiator)?Requirements"""
)
_OF_ONE_FAMILY = re.compile(
    r"(?i)GPUs_.*|AvailableGPUs|CUDA.*|OCL.*|Microarch|has_.*|Cpu(Model.*|Family|CacheSize)|Mips|KFlops"
    r"|UtsnameMachine|CondorPlatform|CloudImage"
)


def gate_of(drop_in: str) -> Any:
    """Take the gate out of the nodes' drop-in, so that it is written only there."""
    return classad2.ExprTree(re.findall(r"CLOUD_ANNEX_BEFORE_START = (.*)", drop_in.replace("\\\n", ""))[0] + " true")


@functools.cache
def _gate() -> Any:
    return gate_of((resources.files("condor_cloud_hooks.files.config") / "50-cloud-annex-node.conf").read_text())


def to_remember(slot: Any, planned_disk_mib: float = 0) -> str:
    """Write out a real node's ad, less what is true of that node alone. Its disk is kept only as what it lacked."""
    own_words = filter(None, (text(slot, name) for name in ("CloudInstanceID", "Machine", "UtsnameNodename")))
    address = re.findall(r"<([^:?>]+)", text(slot, "MyAddress"))
    is_own = re.compile("|".join(rf"\b{re.escape(word)}\b" for word in (*own_words, *address)) or "$^").search
    gone = {*RESOURCES, "TotalDisk", "TotalSlotDisk"}
    kept = {name: slot.lookup(name) for name in slot if not (_OF_ONE_NODE.fullmatch(name) or name in gone)}
    ad = classad2.ClassAd(
        {name: value for name, value in kept.items() if not (isinstance(slot[name], str) and is_own(slot[name]))}
    )
    ad["AvailableGPUs"] = [gpu_model(slot)]
    lacking_mib = planned_disk_mib / DISK_HEADROOM - nodes.size_of(slot, "Total").disk_mib
    ad[_KEPT_DISK] = max(0, math.ceil(lacking_mib * DISK_HEADROOM / 1024)) * 1024
    return "[" + ";".join(sorted(f"'{name}' = {ad.lookup(name)!r}" for name in ad)) + "]"


class ExpectedAds:
    """A type that has not been seen takes after the last seen of its family, or else of its image."""

    def __init__(
        self, catalog: Catalog, request: Request, facts: Mapping[str, Any], learned: Mapping[str, LearnedAd], now: float
    ) -> None:
        self.tags: dict[str, str] = {Tag.NAME: request.name, **request.owner_tags}
        self._facts, self._types = facts, catalog.market.types
        self._learned = {name: classad2.ClassAd(ad.text) for name, ad in learned.items() if name in catalog.by_type}
        self._trusted = {name for name in self._learned if now < learned[name].seen_at + TRUSTED_FOR_S}
        self._of_family = {self._family(name): name for name in self._learned}
        self._last_seen = next(reversed(self._learned), "")
        self._guess = {**_OF_EVERY_NODE, **_ASSUMED, "Start": _gate()}
        self._assumed = {name.lower() for name in _ASSUMED if request.image}
        if not request.image:
            self._guess |= _OF_DEBIAN_13 | ({} if request.user_data or request.config else _NO_CONTAINERS)
        latest = self._learned.get(self._last_seen, {})
        self.is_static = bool(latest) and latest.get("PartitionableSlot") is not True
        # The size of one slot of each type, and how many it has.
        self.slots = {each.type: self._slots_of(each, catalog) for each in catalog.candidates}
        sizes = [self._packed(each) for each in catalog.candidates]
        self.catalog = catalog.with_sizes(sizes, int(number(latest, _KEPT_DISK, 0.0)))
        self._own_ads: dict[str, Any] = {}

    def start_references(self) -> tuple[set[str], set[str]]:
        """The attributes of the slot, and those of the job, that START goes by. They are in lower case."""
        of_slot, of_job = set(), set()
        for ad in self._learned.values():
            start = classad2.ExprTree("Start")
            of_slot |= {name.lower() for name in ad.internalRefs(start)}
            of_job |= {name.lower().removeprefix("target.") for name in ad.externalRefs(start)}
        return of_slot, {name for name in of_job if name.isidentifier() and not name.startswith("annex")}

    def source_of(self, name: str) -> tuple[str, bool]:
        """The type whose learned ad this one's is made from, if any, and whether that is of its own family."""
        source = name if name in self._learned else self._of_family.get(self._family(name), self._last_seen)
        return source, bool(source) and self._family(source) == self._family(name)

    def is_unknown(self, name: str, attribute: str) -> bool:
        """Whether a node of the type may differ from its expected ad in that attribute, given in lower case."""
        source, is_of_family = self.source_of(name)
        if attribute in self.own_ad(name):
            return not source and attribute in self._assumed
        differs = _OF_ONE_NODE.fullmatch(attribute) or (not is_of_family and _OF_ONE_FAMILY.fullmatch(attribute))
        return source not in self._trusted or bool(differs)

    def own_ad(self, name: str) -> Any:
        """Of the annex's own node of that type, with the largest disk that it can be given."""
        if name not in self._own_ads:
            candidate = self.catalog.by_type[name]
            self._own_ads[name] = self.ad(
                candidate, self.slots[name][0]._replace(disk_mib=candidate.size.disk_mib), self.tags
            )
        return self._own_ads[name]

    def ad(self, candidate: Candidate, slot: Size, tags: Mapping[str, str], is_own: bool = True) -> Any:
        """Make the ad of a slot of that size, in the annex that the tags describe. Another's image is a guess."""
        source, is_of_family = self.source_of(candidate.type) if is_own else ("", False)
        ad = classad2.ClassAd(str(self._learned[source]) if source else self._guess)
        for name in [
            name for name in ad if _OF_ONE_NODE.fullmatch(name) or (not is_of_family and _OF_ONE_FAMILY.fullmatch(name))
        ]:
            del ad[name]
        if "AvailableGPUs" in ad:
            ad["AvailableGPUs"] = list(ad.eval("AvailableGPUs"))[:1] * slot.gpus
        amounts = dict(zip(RESOURCES, (*slot[:3], slot.disk_mib * 1024), strict=True))
        count = self.slots[candidate.type][1] if source else 1
        for name, amount in amounts.items():
            ad.update(
                {name: amount, f"TotalSlot{name}": amount, f"Total{name}": amount * (1 if name == "Disk" else count)}
            )
        ad.update({"DetectedCpus": candidate.cpus, "DetectedMemory": ad["TotalMemory"], "FileSystemDomain": "annex"})
        ad.update(
            {**self._facts, "Arch": CONDOR_ARCH[candidate.arch], "CloudVMType": candidate.type, "AnnexState": "Open"}
        )
        for name, tag in (("AnnexName", Tag.NAME), ("AnnexOwners", Tag.OWNERS)):
            ad[name] = classad2.ExprTree(literal(tags.get(tag)))
        ad["Requirements"] = classad2.ExprTree("Start")
        return ad

    def _family(self, name: str) -> str:
        return (name in self._types and self._types[name].family) or name

    def _slots_of(self, candidate: Candidate, catalog: Catalog) -> tuple[Size, int]:
        """An image keeps a share of the CPUs and GPUs, and an amount of memory."""
        source, _ = self.source_of(candidate.type)
        if not source:
            return candidate.size, 1
        ad, nominal, size = self._learned[source], catalog.by_type[source].size, candidate.size
        machine, slot = nodes.size_of(ad, "Total"), nodes.size_of(ad, "TotalSlot")
        cpus = max(1, size.cpus * machine.cpus // nominal.cpus)
        memory_mib = max(0, size.memory_mib - max(0, nominal.memory_mib - machine.memory_mib))
        # A driver may have failed on that one node.
        gpus = size.gpus * machine.gpus // nominal.gpus if nominal.gpus and source in self._trusted else size.gpus
        count = (
            1
            if slot.cpus >= machine.cpus and (machine.cpus > 1 or not self.is_static)
            else max(1, cpus // max(1, slot.cpus))
        )
        return Size(cpus // count, memory_mib // count, math.ceil(gpus / count), size.disk_mib), count

    def _packed(self, candidate: Candidate) -> Size:
        """The planner counts a static slot as one CPU."""
        slot, count = self.slots[candidate.type]
        gpus = min(candidate.size.gpus, slot.gpus * count)
        return Size(count if self.is_static else slot.cpus * count, slot.memory_mib * count, gpus, slot.disk_mib)
