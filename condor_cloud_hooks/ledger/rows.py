"""The ledger's rows. Each class has the columns of its table in schema.py. Prices are in US dollars an hour."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from .. import clouds, price_tags
from ..annex import NEVER, SWEEP_LAG_S, Tag
from ..clouds.instance import Instance

_MINIMUM_BILLED_S = {cloud.name: cloud.billing.minimum_billed_s for cloud in clouds.CLOUDS}
UNKNOWN_TYPE = "(unknown)"
_KEPT_TAGS = {*Tag} - {Tag.BUNDLE, Tag.COLLECTOR, Tag.LEDGER}


class Location(NamedTuple):
    cloud: str
    # Empty in a row from format 1.
    account: str
    region: str
    pool: str
    # Who launched it.
    user: str


class EndReason(StrEnum):
    POWERED_OFF = "powered off"
    STOPPED_BY_TAG = "powered off, as told"
    TERMINATED = "terminated"
    INTERRUPTED = "interrupted"
    OTHER = "ended by the cloud"
    UNLISTED = "no longer listed"
    UNPROVED = "launch never proved"
    NOT_RECORDED = "not recorded"


class Lease(NamedTuple):
    """One instance, from its launch to its end."""

    id: str
    annex: str
    cloud: str
    account: str
    region: str
    pool: str
    user: str
    type: str
    started_at: float
    # The latest that it has ever been given.
    lease_end: float
    # `cost` is for the time up to here, and is in the sums by day.
    charged_until: float
    cost: float = 0
    # Each is None if unknown. `price` is the latest, and the others are as in TaggedPrices.
    price: float | None = None
    highest_price: float | None = None
    extras_price: float | None = None
    zone: str = ""
    spot: bool = False
    cpus: int = 0
    # The last listing that showed it alive, and the first after that which did not show it.
    seen_at: float | None = None
    missing_since: float | None = None
    ended_at: float | None = None
    end_reason: str = ""
    # Whether `cost` is only the most that it can have cost.
    is_bound: bool = False
    # The owner of the longest job that an autoscaler bought it for, and when that job should end.
    bought_for: str = ""
    expected_end: float = 0
    # Those of its launch, which the cloud may lose. They are dropped once it is seen to have ended.
    tags: Mapping[str, str] = {}

    @classmethod
    def of(cls, instance: Instance, where: Location) -> "Lease":
        prices = price_tags.read(instance.tags, instance.zone)
        return cls(
            instance.id,
            instance.tags.get(Tag.NAME, ""),
            *where,
            type=instance.type,
            started_at=instance.launched_at,
            lease_end=instance.lease_end,
            charged_until=instance.launched_at,
            price=prices.current,
            highest_price=prices.highest or (None if instance.spot else prices.current),
            extras_price=prices.extras,
            zone=instance.zone,
            spot=instance.spot,
            cpus=instance.cpus,
            tags={key: value for key, value in instance.tags.items() if key in _KEPT_TAGS},
        )

    @property
    def reserved_until(self) -> float:
        return self.lease_end + SWEEP_LAG_S

    @property
    def known_alive_at(self) -> float:
        return self.seen_at or self.started_at

    @property
    def latest_end(self) -> float:
        """When it has ended by, as far as is known."""
        if self.ended_at is not None:
            return self.ended_at
        return min(self.missing_since or NEVER, max(self.lease_end, self.seen_at or 0) + SWEEP_LAG_S)

    @property
    def mean_price(self) -> float:
        charged_s = self.charged_until - self.started_at
        return self.cost * 3600 / charged_s if charged_s > 0 else self.price or 0

    def billed_until(self, moment: float) -> float:
        return max(moment, self.started_at + _MINIMUM_BILLED_S[self.cloud])

    def spent_until(self, now: float) -> float:
        return max(self.charged_until, self.billed_until(min(now, self.latest_end)))

    def spent(self, now: float) -> float | None:
        if self.price is None:
            return None
        return self.cost + self.price * (self.spent_until(now) - self.charged_until) / 3600


class PendingLaunch(NamedTuple):
    """What a launch may have started beyond the instances that are known."""

    id: str
    annex: str
    cloud: str
    account: str
    region: str
    pool: str
    user: str
    # Those of its dearest offer.
    type: str
    tags: Mapping[str, str]
    # At most so many instances, at most so dear together.
    instances: int
    highest_price: float | None
    started_at: float
    lease_end: float
    bought_for: str = ""
    expected_end: float = 0

    @property
    def location(self) -> Location:
        return Location(self.cloud, self.account, self.region, self.pool, self.user)

    def lease_of(self, instance: Instance) -> Lease:
        """The lease of an instance that it started. An ended one may have lost its tags."""
        lease = Lease.of(replace(instance, tags={**self.tags, **instance.tags}), self.location)
        # Without its own price it is charged the dearest offer's.
        is_bound = Tag.HOURLY_PRICE not in instance.tags and instance.type != self.type
        return lease._replace(
            is_bound=is_bound,
            annex=self.annex,
            lease_end=self.lease_end,
            bought_for=self.bought_for,
            expected_end=self.expected_end,
        )


class Run(NamedTuple):
    """One stay of a job on a node."""

    # CLUSTER.PROCESS, and its JobCurrentStartDate.
    job: str
    started_at: float
    access_point: str
    instance: str
    annex: str
    type: str
    owner: str
    acct_group: str
    command: str
    max_runtime_s: float
    # Its share of the node's price, and the time that it pays for. That time is in the sums by day once it has ended.
    price: float
    charged_from: float
    charged_until: float
    has_ended: bool = False
    # Whether it ran to a good end. None if its access point has not said.
    completed: bool | None = None
    # Its JobBatchName, as a Likeness has it.
    batch: str = ""
