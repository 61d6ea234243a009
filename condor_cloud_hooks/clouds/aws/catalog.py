"""Instance types and images."""

import functools
import time
from collections.abc import Sequence
from typing import Any

from ...annex import AnnexError
from ..market import Image, InstanceType
from .account import Account

_DEBIAN = "/aws/service/debian/release/13/latest/{}"
_DEBIAN_ARCH = {"x86_64": "amd64", "arm64": "arm64"}
_KEPT_S = 600
GPU_IMAGE = "Deep Learning Base OSS Nvidia Driver GPU AMI"


def instance_types(account: Account, names: Sequence[str] = ()) -> list[InstanceType]:
    """Describe the types named, in that order, or all that can run a Linux node."""
    found = _describe(account, InstanceTypes=list(names)) if names else _all_types(account, int(time.time() // _KEPT_S))
    if unusable := [name for name in names if name not in found]:
        raise AnnexError(f"{unusable[0]} is not a Linux instance type of {account.region}: check --instance-type")
    return [found[name] for name in names or sorted(found)]


def default_image(account: Account, arch: str) -> Image:
    return image(account, _DEBIAN.format(_DEBIAN_ARCH[arch]))


def image(account: Account, reference: str) -> Image:
    """Look an image up by its id, or by the SSM parameter that holds its id."""
    image_id = reference.removeprefix("resolve:ssm:")
    if image_id.startswith("/"):
        image_id = account.client("ssm").get_parameter(Name=image_id)["Parameter"]["Value"]
    found = account.client("ec2").describe_images(ImageIds=[image_id])["Images"]
    if not found or found[0]["State"] != "available":
        raise AnnexError(f"the image {image_id} is not available in {account.region}: check --image and --region")
    root = found[0].get("RootDeviceName")
    sizes = [disk["Ebs"]["VolumeSize"] for disk in found[0]["BlockDeviceMappings"] if disk["DeviceName"] == root]
    if not sizes or found[0].get("Platform") == "windows":
        raise AnnexError(f"the image {image_id} is not Linux on an EBS disk: choose another with --image")
    snapshots = filter(None, (disk.get("Ebs", {}).get("SnapshotId") for disk in found[0]["BlockDeviceMappings"]))
    return Image(image_id, found[0]["Architecture"], root, sizes[0], found[0].get("Public", False), tuple(snapshots))


@functools.lru_cache(maxsize=1)
def _all_types(account: Account, period: int) -> dict[str, InstanceType]:
    """The listing takes several calls, so it is kept for the period."""
    return _describe(account, PaginationConfig={"PageSize": 100})


def _describe(account: Account, **wanted: Any) -> dict[str, InstanceType]:
    described = account.each("ec2", "describe_instance_types", "InstanceTypes", **wanted)
    return {each["InstanceType"]: _read(each) for each in described if _arch(each)}


def _arch(described: dict[str, Any]) -> str:
    return next((arch for arch in described["ProcessorInfo"]["SupportedArchitectures"] if arch in _DEBIAN_ARCH), "")


def _read(described: dict[str, Any]) -> InstanceType:
    return InstanceType(
        name=described["InstanceType"],
        cpus=described["VCpuInfo"]["DefaultVCpus"],
        memory_mib=described["MemoryInfo"]["SizeInMiB"],
        # A fractional GPU has the count 0.
        gpus=sum(gpu.get("Count") or 1 for gpu in described.get("GpuInfo", {}).get("Gpus", ())),
        arch=_arch(described),
        live_tags=described.get("Hypervisor") != "xen",
        burstable=described.get("BurstablePerformanceSupported", False),
        free_tier=described.get("FreeTierEligible", False),
        spot="spot" in described["SupportedUsageClasses"],
        family=described["InstanceType"].partition(".")[0],
    )
