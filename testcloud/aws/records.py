"""What EC2 keeps of an instance and of a launch template."""

import contextlib
import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPES

from .wire import ACCOUNT_ID


def new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(9)[:17]}"


def tags_for(kind: str, settings: dict[str, Any]) -> dict[str, str]:
    groups = (group for group in settings.get("TagSpecifications", ()) if group["ResourceType"] == kind)
    return {tag["Key"]: tag.get("Value", "") for group in groups for tag in group["Tags"]}


def tag_list(tags: dict[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


@dataclass
class Image:
    arch: str
    # An account's id, or "amazon" for AWS and its verified providers.
    owner: str = "amazon"
    public: bool = True
    id: str = field(default_factory=lambda: new_id("ami"))
    snapshot: str = field(default_factory=lambda: new_id("snap"))

    def described(self) -> dict[str, Any]:
        disk = {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 8, "SnapshotId": self.snapshot}}
        return {
            "ImageId": self.id,
            "State": "available",
            "Architecture": self.arch,
            "Public": self.public,
            "RootDeviceName": "/dev/xvda",
            "BlockDeviceMappings": [disk],
        }


@dataclass
class Template:
    versions: list[dict[str, Any]]
    tags: dict[str, str]
    id: str = field(default_factory=lambda: new_id("lt"))
    created_at: float = field(default_factory=time.time)


@dataclass
class Record:
    type: str
    zone: str
    # As RunInstances or a launch template gives them.
    settings: dict[str, Any]
    tags: dict[str, str]
    spot: bool = False
    id: str = field(default_factory=lambda: new_id("i"))
    state: str = "running"
    launched_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    end_code: str = ""
    end_message: str = ""
    address: str = "192.0.2.1"
    # The machine, where the image is one that boots.
    host: Any = None
    # When the console was first seen to have each length.
    console_lengths: dict[int, float] = field(default_factory=dict)

    @property
    def console(self) -> str:
        host = self.host
        return str(host.console) if host else ""

    def note_console(self) -> None:
        with contextlib.suppress(OSError):  # The host is being removed.
            self.console_lengths.setdefault(len(self.console), time.time())

    def console_until(self, moment: float) -> str:
        lengths = [length for length, seen_at in list(self.console_lengths.items()) if seen_at <= moment]
        return self.console[: max(lengths, default=0)]

    @property
    def hardware(self) -> dict[str, Any]:
        return dict(INSTANCE_TYPES[self.type])

    @property
    def cpus(self) -> int:
        return int(self.hardware["VCpuInfo"]["DefaultVCpus"])

    def matches(self, name: str, patterns: list[str]) -> bool:
        if name.startswith("tag:"):
            values = [self.tags[name[4:]]] if name[4:] in self.tags else []
        else:
            known = {"instance-state-name": [self.state], "availability-zone": [self.zone], "instance-id": [self.id]}
            values = (known | {"tag-key": list(self.tags)})[name]
        return any(re.fullmatch(_wildcards(pattern), value) for pattern in patterns for value in values)

    def described(self) -> dict[str, Any]:
        """With the bulk of a real reply, which is what a client's time goes into."""
        when = self.launched_at
        groups = [{"GroupId": group, "GroupName": "annex"} for group in self.settings.get("SecurityGroupIds", ())]
        names = {"PrivateIpAddress": self.address, "PrivateDnsName": f"ip-{self.address}.ec2.internal"}
        public = {"IpOwnerId": "amazon", "PublicIp": "192.0.2.2", "PublicDnsName": "ec2-192-0-2-2.example"}
        place = {"SubnetId": "subnet-0", "VpcId": "vpc-0", "SourceDestCheck": True}
        attached = {"AttachTime": when, "Status": "attached", "DeleteOnTermination": True}
        # EC2 gives no time for an instance that shut itself down.
        timed = self.ended_at and self.end_code != "Client.InstanceInitiatedShutdown"
        stamp = time.strftime(" (%Y-%m-%d %H:%M:%S GMT)", time.gmtime(self.ended_at)) if timed else ""
        return {
            "InstanceId": self.id,
            "ImageId": self.settings["ImageId"],
            "InstanceType": self.type,
            "State": {"Code": 16, "Name": self.state},
            "StateTransitionReason": f"User initiated{stamp}" if self.end_code else "",
            "StateReason": {"Code": self.end_code, "Message": f"{self.end_code}: {self.end_message}"}
            if self.end_code
            else None,
            "ClientToken": self.settings.get("ClientToken", ""),
            "LaunchTime": when,
            "UsageOperationUpdateTime": when,
            "Placement": {"AvailabilityZone": self.zone, "GroupName": "", "Tenancy": "default"},
            "InstanceLifecycle": "spot" if self.spot else None,
            "CpuOptions": {"CoreCount": self.cpus, "ThreadsPerCore": 1},
            "IamInstanceProfile": {"Arn": f"arn:aws:iam::{ACCOUNT_ID}:instance-profile/{self.role}", "Id": "AIPA0"},
            "Tags": tag_list(self.tags),
            "SecurityGroups": groups,
            "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeId": "vol-0", **attached}}],
            "NetworkInterfaces": [
                {
                    "Association": public,
                    "Attachment": {"AttachmentId": "eni-attach-0", "DeviceIndex": 0, **attached},
                    "Groups": groups,
                    "MacAddress": "02:00:00:00:00:00",
                    "NetworkInterfaceId": "eni-0",
                    "OwnerId": ACCOUNT_ID,
                    "PrivateIpAddresses": [{"Association": public, "Primary": True, **names}],
                    "Status": "in-use",
                    **names,
                    **place,
                }
            ],
            "MetadataOptions": {"State": "applied", **self.settings.get("MetadataOptions", {})},
            "Monitoring": {"State": "disabled"},
            "HibernationOptions": {"Configured": False},
            "EnclaveOptions": {"Enabled": False},
            "MaintenanceOptions": {"AutoRecovery": "default"},
            "CapacityReservationSpecification": {"CapacityReservationPreference": "open"},
            "PrivateDnsNameOptions": {"HostnameType": "ip-name", "EnableResourceNameDnsARecord": False},
            **dict.fromkeys(("RootDeviceName", "RootDeviceType", "VirtualizationType", "Hypervisor"), "-"),
            **dict.fromkeys(("Architecture", "PlatformDetails", "UsageOperation", "BootMode"), "-"),
            **names,
            **place,
        }

    @property
    def role(self) -> str:
        return str(self.settings.get("IamInstanceProfile", {}).get("Name", ""))


def _wildcards(pattern: str) -> str:
    parts = re.findall(r"\\.|.", pattern, re.DOTALL)
    return "".join({"*": ".*", "?": ".?"}.get(part, re.escape(part[-1])) for part in parts)
