"""What the product needs from one region of one cloud.

tests/pool/test_provider_contract.py holds every provider to it.
"""

from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping, Sequence

from ..annex import Tag
from .cloud import Cloud
from .instance import Instance
from .market import InstanceType, Market, PriceList, SpotHistory
from .order import Order, Started
from .preflight import FindPool, Preflight
from .request import Request
from .storage import Mark, StoredBundle

Say = Callable[[str], None]


class Provider(ABC):
    """Any method may raise a CloudError. Tags go in and come out as `Tag` spells them."""

    cloud: Cloud
    region: str

    @abstractmethod
    def account(self) -> str:
        """Name the account that the credentials belong to. Another account's listing proves nothing."""

    # Setting an account up, which is each cloud's own matter.

    @abstractmethod
    def set_up(self, users: Sequence[str], options: Namespace, say: Say, warn: Say) -> None:
        """Prepare the region for these launching users. `options` holds those of `Cloud.add_setup_options`."""

    @abstractmethod
    def tear_down(self, confirm: Callable[[], None]) -> bool:
        """Delete what `set_up` made, unless an instance still exists. Return whether there was anything."""

    # What is on offer.

    @abstractmethod
    def instance_types(self, names: Sequence[str] = ()) -> list[InstanceType]:
        """Describe the types named, in that order, or all that can run a node."""

    @abstractmethod
    def price_list(self, spot: bool) -> PriceList:
        """List what `offers` chooses among for any image. The account need not be set up."""

    @abstractmethod
    def offers(self, request: Request, user: str, find_pool: FindPool) -> Market:
        """Find what an autoscaler may launch: the request's types, or else the cloud's usual ones."""

    @abstractmethod
    def spot_history(self, types: Collection[str], since: float) -> SpotHistory:
        """Read the machines' own spot prices, from the step that held at that time."""

    # Launching.

    @abstractmethod
    def validate(
        self, request: Request, user: str, find_pool: FindPool | None, market: Market | None = None
    ) -> Preflight:
        """Start checking a launch. Without `find_pool` it is of a pool host. An autoscaler brings its `market`."""

    @abstractmethod
    def require_sweeper(self) -> None:
        """Raise NoSweeper unless a sweeper has lately been seen to run."""

    @abstractmethod
    def launch(self, order: Order) -> Started:
        """Start as much of the order as can be had, with every tag set from the first. Safe to repeat.

        If it raises a CloudError other than Unanswered, nothing has started.
        """

    # Instances. The calls that change them pass over an id that the cloud no longer knows.

    @abstractmethod
    def instances(self, tags: Mapping[Tag, str]) -> list[Instance]:
        """List those that have exactly these tags. An ended one is listed until it loses them, at any time."""

    @abstractmethod
    def instances_by_id(self, ids: Collection[str]) -> list[Instance]:
        """List these, even if they have lost their tags. An id that the cloud does not know is left out."""

    @abstractmethod
    def recorded_ends(self, user: str, since: float) -> list[Instance]:
        """List the user's instances that the sweeper has found ended since then, tagged with their launch's id."""

    @abstractmethod
    def running_instances(self) -> list[Instance]:
        """List everything that is alive in the region, ours or not."""

    @abstractmethod
    def set_tag(self, ids: Collection[str], tag: Tag, value: str) -> None: ...

    @abstractmethod
    def terminate(self, ids: Collection[str]) -> None: ...

    @abstractmethod
    def stop(self, id: str) -> None:
        """Power a pool host off, and keep its disk."""

    @abstractmethod
    def start(self, id: str) -> None:
        """Power a stopped pool host on."""

    @abstractmethod
    def console(self, id: str) -> str:
        """Read the console as far as the cloud shows it, which can be many minutes late. Empty if it shows none."""

    # Storage. A URL is a placement's `storage_url` and a path from the module `storage`.

    @abstractmethod
    def upload(self, url: str, content: bytes) -> None: ...

    @abstractmethod
    def download_command(self, url: str) -> str:
        """Write the shell command with which a booting instance saves the URL as the file "$1"."""

    @abstractmethod
    def bundles(self, user: str, pool: str, name: str) -> list[StoredBundle]:
        """List an annex's bundles. A region that is not set up has none."""

    @abstractmethod
    def delete_bundles(self, urls: Collection[str]) -> None: ...

    @abstractmethod
    def marks(self, kind: Mark, user: str, name: str) -> list[str]:
        """List an annex's marks of that kind: one at most, but after a race. A region that is not set up has none."""

    @abstractmethod
    def set_mark(self, kind: Mark, user: str, name: str, text: str | None) -> None:
        """Make that the only one."""
