"""Seeded families of queues and offers, and two yardsticks for a plan's cost."""

import math
import random
from collections.abc import Sequence
from typing import Any

import highspy
import numpy as np
from moto.ec2.models.instance_types import INSTANCE_TYPES

from condor_cloud_hooks.clouds.market import InstanceType
from condor_cloud_hooks.planner.model import Candidate, Demand, Size
from testcloud.aws import prices

# The share of shapes that need much memory, and that need GPUs.
FAMILIES = {"cpu": (0.0, 0.0), "memory": (0.4, 0.0), "mixed": (0.25, 0.1), "gpu": (0.1, 0.4)}


def ec2_offers(seed: int, count: int = 800) -> list[Candidate]:
    """EC2's real sizes, with the test cloud's prices shaken by up to 15%."""
    dice, found = random.Random(seed), []
    for name in dice.sample(
        sorted(name for name, kind in INSTANCE_TYPES.items() if not kind["BurstablePerformanceSupported"]), count
    ):
        kind = INSTANCE_TYPES[name]
        gpus = sum(gpu.get("Count") or 1 for gpu in kind.get("GpuInfo", {}).get("Gpus", ()))
        price = round(prices.on_demand(name) * dice.uniform(0.85, 1.15), 4)
        sizes = kind["VCpuInfo"]["DefaultVCpus"], kind["MemoryInfo"]["SizeInMiB"], gpus
        found.append(Candidate.of(InstanceType(name, *sizes, "x86_64"), price=price))
    return found


def queue(family: str, seed: int, jobs: int, shapes: int) -> list[Demand]:
    dice, (much_memory, gpu) = random.Random(f"{family}{seed}"), FAMILIES[family]
    sizes: dict[Size, None] = {}
    while len(sizes) < shapes:
        cpus = dice.choice([1, 1, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16])
        per_cpu_mib = dice.uniform(6000, 24000) if dice.random() < much_memory else dice.uniform(400, 3500)
        gpus = dice.choice([1, 1, 1, 2, 4]) if dice.random() < gpu else 0
        sizes[Size.requested(cpus, cpus * per_cpu_mib, gpus, 10**6)] = None
    drawn = dice.choices(range(shapes), [dice.paretovariate(1.5) for _ in sizes], k=jobs - shapes)
    return [
        Demand(size, 1 + int(count)) for size, count in zip(sizes, np.bincount(drawn, minlength=shapes), strict=True)
    ]


def peer_cost(demands: Sequence[Demand], on_offer: Sequence[Candidate]) -> float:
    """What the peers pay at best: with one type for all jobs, or with one for GPU jobs and one for the rest."""
    parts = [each for each in demands if each.size.gpus], [each for each in demands if not each.size.gpus]
    split = sum(_one_type_cost(part, on_offer) for part in parts if part)
    return min(split, _one_type_cost(demands, on_offer))


def _one_type_cost(demands: Sequence[Demand], on_offer: Sequence[Candidate]) -> float:
    """What a rule that divides the queue by one type pays, given its best type and enough nodes to run every job.

    Topped up to that, dividing CPUs (Google's scaler) and dividing CPUs and memory (Cloudscheduler) come to the same.
    """
    total = [sum(each.size[resource] * each.count for each in demands) for resource in range(3)]
    at_least = {
        offer: offer.price * max(math.ceil(need / have) for need, have in zip(total, offer.size, strict=False) if need)
        for offer in on_offer
        if all(each.size.copies_in(offer.size) for each in demands)
    }
    best = math.inf
    for offer in sorted(at_least, key=at_least.__getitem__):
        if at_least[offer] < best:
            best = min(best, offer.price * _first_fit_nodes(demands, offer))
    return best


def _first_fit_nodes(demands: Sequence[Demand], offer: Candidate) -> int:
    def share(size: Size) -> float:
        return max(need / have for need, have in zip(size, offer.size, strict=True) if need)

    left, nodes = {each.size: each.count for each in sorted(demands, key=lambda each: -share(each.size))}, 0
    while left:
        room, packed = offer.size, {}
        for size, count in left.items():
            if fits := min(count, size.copies_in(room)):
                room, packed[size] = room.less(size, fits), fits
        alike = min(left[size] // packed[size] for size in packed)
        left = {size: rest for size, count in left.items() if (rest := count - alike * packed.get(size, 0))}
        nodes += alike
    return nodes


def lower_bound(demands: Sequence[Demand], on_offer: Sequence[Candidate], within: float = 0.002) -> float:
    """A proven bound at most `within` under the linear program over all whole-node packings.

    It shares no code with the planner: column generation with exact pricing, and Farley's bound.
    """
    need = np.array([each.size[:3] for each in demands], dtype=float)
    count = np.array([each.count for each in demands], dtype=float)
    kept: list[Candidate] = []
    for offer in sorted(on_offer, key=lambda offer: offer.price):
        if not any(all(a >= b for a, b in zip(other.size, offer.size, strict=True)) for other in kept):
            kept.append(offer)
    master = _model()
    master.addRows(len(count), count, np.full(len(count), np.inf), 0, [], [], [])
    for kind, each in enumerate(demands):
        master.addCol(min(o.price for o in kept if each.size.copies_in(o.size)), 0, np.inf, 1, [kind], [1])
    bound = 0.0
    while True:
        master.run()
        worth, value = np.maximum(master.getSolution().row_dual, 0), master.getObjectiveValue()
        best_ratio = 1.0
        for offer in kept:
            most, jobs = _best_packing(need, count, worth, offer, offer.price * (1 + within / 2))
            best_ratio = max(best_ratio, most / offer.price)
            if jobs @ worth > offer.price * (1 + 1e-6):
                master.addCol(offer.price, 0, np.inf, int((jobs > 0).sum()), np.flatnonzero(jobs), jobs[jobs > 0])
        bound = max(bound, value / best_ratio)
        if bound >= value * (1 - within):
            return float(bound)


def _best_packing(need: Any, count: Any, worth: Any, offer: Candidate, of_interest: float) -> tuple[float, Any]:
    """A bound on what one node can be worth, and a packing near it."""
    room = np.array(offer.size[:3], dtype=float)
    model, size = _model(), len(count)
    model.addVars(size, np.zeros(size), count * (need <= room).all(axis=1))
    model.changeColsCost(size, np.arange(size), -worth)
    for resource in range(3):
        model.addRow(-np.inf, room[resource], size, np.arange(size), need[:, resource])
    model.run()
    if -model.getObjectiveValue() <= of_interest:
        return -model.getObjectiveValue(), np.zeros(size)
    model.changeColsIntegrality(size, np.arange(size), np.ones(size, dtype=np.uint8))
    model.setOptionValue("mip_rel_gap", 5e-4)
    model.run()
    return -model.getInfo().mip_dual_bound, np.round(model.getSolution().col_value)


def _model() -> Any:
    model = highspy.Highs()
    model.setOptionValue("output_flag", False)
    model.setOptionValue("threads", 1)
    return model
