"""A provider in memory, on a clock of its own. It keeps its own bill, and shares no code with the ledger."""

from dataclasses import dataclass, replace

from condor_cloud_hooks import clouds
from condor_cloud_hooks.annex import Tag, parse_time
from condor_cloud_hooks.clouds.errors import Broken, Denied, Unanswered
from condor_cloud_hooks.clouds.instance import EndCause, Instance, InstanceState
from condor_cloud_hooks.clouds.market import Image, InstanceType, Market, Prices, PriceStep
from condor_cloud_hooks.clouds.order import Started

ON_DEMAND = {"small": 0.1, "large": 0.5}
ZONES = ("a", "b")
DISK_GIB, DISK_PRICE, ADDRESS_PRICE = 100, 0.0001, 0.005
LISTED_FOR_S = 3600


class Killed(BaseException):
    pass


@dataclass
class Machine:
    id: str
    region: str
    type: str
    zone: str
    spot: bool
    tags: dict
    started_at: float
    listed_from: float
    # When it would idle out or be interrupted, and how long it would hang on after its lease.
    ends_by: float
    hangs_s: float
    is_recorded: bool
    ended_at: float | None = None
    cause: EndCause | None = None
    is_known_to_the_caller: bool = False


class World:
    def __init__(self, dice, now):
        self.dice, self.now = dice, now
        self.machines, self.keepers = [], {}
        self.spot = {(name, zone): [PriceStep(0, price * 0.3)] for name, price in ON_DEMAND.items() for zone in ZONES}
        self.loses_records = dice.random() < 0.5
        self.listing_is_short_until = 0
        self.calls_until_kill = None
        self.has_faults = True

    def advance(self, seconds):
        if self.dice.random() < seconds / 7200:
            (name, _), steps = self.dice.choice(list(self.spot.items()))
            steps.append(PriceStep(self.now + seconds * self.dice.random(), ON_DEMAND[name] * self.dice.random()))
        self.now += seconds
        for machine in self.running():
            lease_end = min(parse_time(machine.tags[tag]) for tag in (Tag.LEASE_EXPIRES, Tag.LEASE_LIMIT))
            if (end := min(machine.ends_by, max(machine.started_at, lease_end + machine.hangs_s))) <= self.now:
                is_ended_for_it = machine.hangs_s and end != machine.ends_by
                machine.ended_at, machine.cause = end, EndCause.REQUESTED if is_ended_for_it else EndCause.POWERED_OFF

    def running(self):
        return [machine for machine in self.machines if machine.ended_at is None]

    def bill(self, start, end, machines=None):
        total = 0
        for machine in self.machines if machines is None else machines:
            first = max(start, machine.started_at)
            last = min(end, max(machine.ended_at or self.now, machine.started_at + 60))
            steps = self.spot[machine.type, machine.zone] if machine.spot else [PriceStep(0, ON_DEMAND[machine.type])]
            for step, until in zip(steps, [*(step.since for step in steps[1:]), last], strict=True):
                seconds = max(0, min(until, last) - max(step.since, first))
                total += seconds * (step.price + DISK_GIB * DISK_PRICE + ADDRESS_PRICE) / 3600
        return total

    def market(self, spot):
        types = {name: InstanceType(name, 2, 8192, 0, "x86_64") for name in ON_DEMAND}
        by_zone = {name: {zone: self.spot[name, zone][-1].price for zone in ZONES} for name in types if spot}
        dearest = {name: max(prices.values()) for name, prices in by_zone.items()}
        prices = Prices(ON_DEMAND, dearest, DISK_PRICE, spot_by_zone=by_zone, address=ADDRESS_PRICE)
        images = {"x86_64": Image("image", "x86_64", "/", 8, True, ())}
        return Market(types, images, prices, dict.fromkeys(types, frozenset(ZONES)))


def call(method):
    """Any call may fail, and its caller may be killed before it or after it."""

    def step(world):
        if world.calls_until_kill is not None:
            world.calls_until_kill -= 1
            if world.calls_until_kill < 0:
                raise Killed

    def called(self, *arguments):
        step(self.world)
        if self.world.has_faults and self.world.dice.random() < 0.02:
            raise self.world.dice.choice([Denied, Broken])("a fault")
        answer = method(self, *arguments)
        step(self.world)
        return answer

    return called


class MeteredProvider:
    cloud = clouds.DEFAULT

    def __init__(self, world, region):
        self.world, self.region = world, region

    @call
    def account(self):
        return "1"

    @call
    def launch(self, order):
        world, dice, types = self.world, self.world.dice, {}
        world.advance(dice.choice([0, 0, 80]))
        for _ in range(dice.choice([order.amount, dice.randint(0, order.amount)])):
            offer = dice.choice(order.offers)
            machine = Machine(
                id=f"i-{len(world.machines):x}",
                region=self.region,
                type=offer.type.name,
                zone=dice.choice(ZONES),
                spot=order.spot,
                tags=order.tags_for(offer),
                started_at=world.now,
                listed_from=world.now + dice.choice([0, 5, 120, 600]),
                ends_by=world.now + dice.choice([20, 1000, 5000, 9e9, 9e9, 9e9]),
                hangs_s=dice.choice([0, 0, 239]),
                is_recorded=not (world.loses_records and dice.random() < 0.5),
            )
            world.machines.append(machine)
            types[machine.id] = machine.type
        world.advance(dice.choice([0, 0, 80]))
        if world.has_faults and (luck := dice.random()) < 0.2:
            if luck < 0.1 or not types:
                raise Unanswered("the reply was lost")
            return Started(dict([types.popitem()]), [Unanswered("the second reply was lost")])
        return Started(types, [])

    @call
    def instances(self, tags):
        return [each for each in self._listing() if tags.items() <= each.tags.items()]

    @call
    def instances_by_id(self, ids):
        return [each for each in self._listing() if each.id in ids]

    @call
    def recorded_ends(self, user, since):
        found = []
        for machine in self._own():
            seen_at = (machine.ended_at or 9e9) // 60 * 60 + 60
            if machine.is_recorded and since <= seen_at <= self.world.now:
                listed = replace(self._describe(machine), tags={Tag.LAUNCH_ID: machine.tags[Tag.LAUNCH_ID]})
                found.append(listed if listed.ended_at else replace(listed, ended_between=(seen_at - 60, seen_at)))
        return found

    @call
    def spot_history(self, types, since):
        return {key: list(steps) for key, steps in self.world.spot.items() if key[0] in types}

    @call
    def set_tag(self, ids, tag, value):
        for machine in self._own():
            if machine.id in ids:
                machine.tags[tag] = value

    @call
    def terminate(self, ids):
        for machine in self.world.running():
            if machine.id in ids:
                machine.ended_at, machine.cause = self.world.now, EndCause.REQUESTED

    @call
    def marks(self, kind, user, name):
        return list(filter(None, [self.world.keepers.get((kind, self.region, name))]))

    @call
    def set_mark(self, kind, user, name, keeper):
        self.world.keepers[kind, self.region, name] = keeper

    @call
    def upload(self, url, content):
        pass

    @call
    def bundles(self, user, pool, name):
        return []

    @call
    def delete_bundles(self, urls):
        pass

    def _own(self):
        return [machine for machine in self.world.machines if machine.region == self.region]

    def _listing(self):
        now = self.world.now
        for machine in self._own():
            is_left_out = machine.is_known_to_the_caller and now < self.world.listing_is_short_until
            if machine.listed_from <= now < (machine.ended_at or now) + LISTED_FOR_S and not is_left_out:
                yield self._describe(machine)

    def _describe(self, machine):
        return Instance(
            id=machine.id,
            type=machine.type,
            state=InstanceState.TERMINATED if machine.ended_at else InstanceState.RUNNING,
            cpus=2,
            launched_at=machine.started_at,
            tags=dict(machine.tags),
            zone=machine.zone,
            spot=machine.spot,
            ended_at=machine.ended_at if machine.cause is EndCause.REQUESTED else None,
            end_cause=machine.cause,
        )
