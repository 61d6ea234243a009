"""The choices that `setup` made. The stack's outputs hold them, so that a later `setup` keeps them. Pure."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    vpc: str
    subnets: tuple[str, ...]
    users: frozenset[str] = frozenset()
    # For each user who may run a pool host: where SSH may come from.
    ssh_from: dict[str, str] = field(default_factory=dict)
    # The images that launchers may boot beside the public ones, each with its snapshots.
    images: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The ARN of the region's default key for disks, if it is a customer-managed one.
    disk_key: str = ""
    # As `setup` found it, for launchers that cannot ask.
    free_plan: bool = False

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, str]) -> "Layout":
        users = [json.loads(value) for key, value in outputs.items() if key.startswith("User")]
        images = [value.split() for key, value in outputs.items() if key.startswith("Image")]
        return cls(
            vpc=outputs["Vpc"],
            subnets=tuple(outputs["Subnets"].split(",")),
            users=frozenset(user["name"] for user in users),
            ssh_from={user["name"]: user["ssh_from"] for user in users if user.get("ssh_from")},
            images={image: tuple(snapshots) for image, *snapshots in images},
            disk_key=outputs.get("DiskKey", ""),
            free_plan=outputs.get("Plan") == "free",
        )

    def to_outputs(self) -> dict[str, str]:
        outputs = {"Vpc": self.vpc, "Subnets": ",".join(self.subnets), "Plan": "free" if self.free_plan else "paid"}
        if self.disk_key:
            outputs["DiskKey"] = self.disk_key
        for user in sorted(self.users):
            outputs[f"User{suffix(user)}"] = json.dumps({"name": user, "ssh_from": self.ssh_from.get(user)})
        for image, snapshots in sorted(self.images.items()):
            outputs[f"Image{suffix(image)}"] = " ".join([image, *snapshots])
        return outputs


def suffix(name: str) -> str:
    """CloudFormation's own names take letters and digits only."""
    return hashlib.sha256(name.encode()).hexdigest()[:10]
