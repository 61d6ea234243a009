"""An instance, as any cloud lists it."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from ..annex import Tag, lease_end


class InstanceState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    TERMINATED = "terminated"


class EndCause(Enum):
    POWERED_OFF = auto()
    # By a call: from `off`, the sweeper or a person.
    REQUESTED = auto()
    # The cloud took a spot instance back.
    INTERRUPTED = auto()
    OTHER = auto()


@dataclass(frozen=True, kw_only=True)
class Instance:
    id: str
    type: str
    state: InstanceState
    cpus: int
    launched_at: float
    tags: dict[str, str] = field(default_factory=dict)
    zone: str = ""
    spot: bool = False
    address: str = ""
    # A cloud may give the time of some ends only.
    ended_at: float | None = None
    # For the others, when the sweeper last found it alive and first found it ended.
    ended_between: tuple[float, float] | None = None
    end_cause: EndCause | None = None
    # The cloud's own words for why it ended, such as that its disk's key could not be used.
    end_message: str = ""

    @property
    def name(self) -> str:
        """The name of its annex, or of the pool that it hosts."""
        return self.tags.get(Tag.NAME) or self.tags.get(Tag.POOL_HOST, "")

    @property
    def launched_by(self) -> str:
        return self.tags.get(Tag.LAUNCHED_BY, "")

    @property
    def alive(self) -> bool:
        return self.state in (InstanceState.PENDING, InstanceState.RUNNING)

    @property
    def exists(self) -> bool:
        """A stopped instance exists too, and its disk is billed."""
        return self.state is not InstanceState.TERMINATED

    @property
    def ended_itself(self) -> bool:
        return self.end_cause is EndCause.POWERED_OFF

    @property
    def lease_end(self) -> float:
        return lease_end(self.tags, self.launched_at)
