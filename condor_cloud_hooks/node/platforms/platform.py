"""What a node needs from the cloud that it runs in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from ...annex import AnnexError, Tag
from ..policy import Notices

# Asks the metadata service one question, and returns the notices with that answer put in.
NoticePoll = Callable[[Notices], Notices]


class MetadataError(AnnexError):
    """The metadata service gave no usable answer; it may later."""


class MetadataOff(MetadataError):
    """The metadata service is turned off for this instance."""


@dataclass(frozen=True)
class Identity:
    id: str
    type: str
    image: str
    region: str
    zone: str
    spot: bool
    launched_at: float


class Platform(ABC):
    """A method that asks the metadata service either understands the reply or raises a MetadataError."""

    # The slots' CloudPlatform and CloudProvider.
    name: ClassVar[str]
    provider: ClassVar[str]
    # The cloud's customary name for CloudInstanceID, which nodes advertise too.
    id_attribute: ClassVar[str]
    # A regular expression for the environment variables that `fetch` and `release` need.
    variables: ClassVar[str]
    # What to do where an instance's metadata shows no tags.
    how_to_show_tags: ClassVar[str]

    def __init__(self, endpoint: str) -> None:
        self.endpoint = endpoint

    @staticmethod
    @abstractmethod
    def detect() -> str | None:
        """Return the metadata service's address if the firmware, or the environment, says that this is the cloud."""

    @abstractmethod
    def firmware_instance_id(self) -> str:
        """Read the instance's id without the network. Empty where the firmware does not hold it."""

    @abstractmethod
    def endpoints_to_firewall(self) -> list[str]:
        """List the URLs that hand out the instance's credentials, and that jobs must not reach."""

    @abstractmethod
    def identity(self) -> Identity: ...

    @abstractmethod
    def tags(self, wanted: Collection[Tag]) -> dict[str, str] | None:
        """Read those of the tags that are set. None where the instance shows no tags at all."""

    @abstractmethod
    def has_credentials(self) -> bool: ...

    @abstractmethod
    def in_group(self) -> bool:
        """Whether a group would replace the instance after a mere power-off."""

    @abstractmethod
    def clock(self) -> float | None:
        """Read the time by the metadata service's own clock."""

    @abstractmethod
    def urgent_notices(self) -> list[NoticePoll]:
        """The polls to make every second."""

    @abstractmethod
    def other_notices(self) -> list[NoticePoll]:
        """The polls to make in turn, one a second."""

    @abstractmethod
    def fetch(self, url: str, identity: Identity, max_bytes: int) -> bytes:
        """Try once to download with the instance's credentials. Raise BadValue for a URL of another cloud."""

    @abstractmethod
    def release(self, identity: Identity, in_group: bool) -> None:
        """Do whatever a power-off leaves undone to end the bill. Raise an AnnexError that says what may remain."""
