"""What the master hook found out, as the other hooks read it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .. import atomic
from ..annex import Knob, Tag
from . import paths, platforms
from .platforms.platform import Identity, Platform


@dataclass(frozen=True)
class Registration:
    # The metadata service's address. None on a machine that is in no cloud.
    endpoint: str | None = None
    platform_name: str = ""
    instance: Identity | None = None
    booted_at: float = 0
    tags: dict[str, str] = field(default_factory=dict)
    knobs: dict[str, str] = field(default_factory=dict)
    execute_dirs: list[str] = field(default_factory=list)
    startd_address_file: str = ""
    in_group: bool = False
    has_role: bool = False
    # Why registration has to be tried again. Until then the node takes no jobs.
    unfinished: str = ""
    # Why the node takes no jobs although it is registered.
    closed: str = ""

    @property
    def named(self) -> bool:
        """Only a named instance is ever powered off."""
        return self.endpoint is not None and bool(self.tags.get(Tag.NAME) or self.knobs.get(Knob.NAME))

    @property
    def dormant(self) -> bool:
        return not self.named and not self.unfinished

    @property
    def launched_at(self) -> float:
        return self.instance.launched_at if self.instance else self.booted_at

    def platform(self) -> Platform:
        """Connect to the cloud that the master hook detected. Other hooks lack the environment that it had."""
        assert self.endpoint, "a machine in no cloud has no platform"
        return platforms.named(self.platform_name)(self.endpoint)

    def save(self, path: Path = paths.REGISTRATION) -> None:
        atomic.write(path, json.dumps(asdict(self), indent=1))


def load(path: Path = paths.REGISTRATION) -> Registration | None:
    if not path.exists():
        return None
    fields = json.loads(path.read_text())
    if fields["instance"]:
        fields["instance"] = Identity(**fields["instance"])
    return Registration(**fields)
