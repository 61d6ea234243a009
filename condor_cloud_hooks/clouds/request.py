"""What a user asks to have launched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .. import annex
from ..annex import Knob, Tag

DEFAULT_MAX_DURATION_S = 7 * 86400


@dataclass(frozen=True)
class Request:
    name: str
    amount: int = 1
    by_cpus: bool = False
    duration_s: float = annex.DEFAULT_DURATION_S
    max_duration_s: float | None = None
    idle_s: float = annex.DEFAULT_IDLE_TIMEOUT_S
    # Empty for the default: a type that the account may launch in the region.
    types: Sequence[str] = ()
    spot: bool = False
    image: str | None = None
    # Empty for anyone.
    owners: Sequence[str] = ()
    config: Mapping[str, str] = field(default_factory=dict)
    user_data: bytes | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    key_name: str | None = None
    disk_gib: int | None = None

    @property
    def owner_tags(self) -> dict[str, str]:
        return {Tag.OWNERS: ",".join(self.owners)} if self.owners else {}

    @property
    def node_config(self) -> dict[str, str]:
        """An image without cloud-init would ignore the user data, so the node is told to expect it."""
        expected = {"zz-user-data.conf": f"{Knob.NEEDS_USER_DATA} = true\n"} if (self.user_data or b"").strip() else {}
        return {**self.config, **expected}

    @property
    def limit_s(self) -> float:
        return self.max_duration_s or max(DEFAULT_MAX_DURATION_S, self.duration_s)
