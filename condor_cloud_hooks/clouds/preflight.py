"""Everything that could stop a launch, asked all at once. A preflight creates nothing."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NamedTuple, Self, TypeVar

from ..annex import Finding
from .market import Offer
from .order import Placement

_T = TypeVar("_T")
_SETTLE_S = 5


@dataclass(frozen=True)
class Endpoint:
    """A daemon that nodes have to connect to."""

    what: str
    # Empty behind CCB: two machines that both rely on it cannot reach each other.
    host: str
    port: int
    addresses: tuple[IPv4Address | IPv6Address, ...]
    # What names another address for it.
    knob: str


class PoolEndpoints(NamedTuple):
    collectors: list[Endpoint]
    access_points: list[Endpoint]


# A preflight calls this in a thread, as the pool takes a while to answer.
FindPool = Callable[[], PoolEndpoints]


class Preflight(ABC):
    """Each question is a future, answered in a thread of its own. It fails with the error of any that it needs."""

    def __init__(self) -> None:
        # What does not stop the launch, but narrows it or could not be checked.
        self.warnings: list[str] = []
        self._started: list[Future[Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Calls still under way get a moment to end: Python's exit can crash a thread that is inside a C library."""
        if failure is not KeyboardInterrupt:
            wait(self._started, _SETTLE_S)

    def require_all(self) -> None:
        """Raise the error of the first step that fails."""
        for step in self.steps().values():
            step.result()

    @abstractmethod
    def steps(self) -> dict[str, Future[Any]]:
        """Start every step. They are listed by subject, each after those that it needs."""

    @abstractmethod
    def offers(self) -> list[Offer]:
        """Offer each of the request's types that can be launched, or else the cloud's default type."""

    @abstractmethod
    def placement(self) -> Placement: ...

    # The rest serves `condor_cloud check`.

    @abstractmethod
    def account_findings(self) -> Iterator[Finding]:
        """The outcome of each step, and of any check that is too slow for a launch."""

    @abstractmethod
    def route_findings(self, endpoints: Sequence[Endpoint]) -> Iterator[Finding]:
        """Whether nodes can reach each endpoint."""

    @abstractmethod
    def sources(self, endpoint: Endpoint) -> list[str]:
        """Where the endpoint's firewall sees the nodes' connections come from."""

    @abstractmethod
    def account_warnings(self) -> list[str]:
        """What could not be learnt of the account, and is not worth a warning at every launch."""

    @abstractmethod
    def quotas(self) -> list[str]:
        """Describe each quota that the launch counts against."""

    def _start(self, work: Callable[[], _T]) -> Future[_T]:
        """Unlike an executor's, this thread does not hold a command up after its first failure, or after Ctrl-C."""
        future: Future[_T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        self._started.append(future)
        threading.Thread(target=run, daemon=True).start()
        return future
