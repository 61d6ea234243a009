"""Finds the cheapest set of whole nodes that holds a queue: a cutting-stock problem, solved by column generation.

A *packing* is one way to fill one node: an offer, and how many jobs of each kind go on it.

1. A linear program, on HiGHS, chooses how many nodes of each known packing to buy. It has a row for each kind of job
   and each limit, and a column for each packing. It starts with one packing for each kind, alone on its best offer.
2. Its duals say what one job of each kind is worth. Greedy fills look for packings that are worth more than their
   node's price, and those become new columns. Steps 1 and 2 repeat until the cost stops falling.
3. The solution has fractions of nodes. Its whole nodes are fixed, their jobs are taken off the queue, and the rest is
   solved again ("diving"), until no job is left.
4. Rounding costs most on small queues, so those are also solved as an integer program. Last, the result is compared
   with first fit on a single type, and the cheaper one is kept.

The constants trade cost against time. They were tuned on seed 1 of benchmarks/queues.py.
"""

from dataclasses import dataclass
from typing import Any

import highspy
import numpy as np

Array = Any
# An offer's index, and how many jobs of each kind are on it.
Packing = tuple[int, Array]

# Leaving a job out must cost more than any way to run it.
_UNPLACED_FACTOR = 1000
# The most rounds of steps 1 and 2: at the start, and after each rounding.
_FIRST_ROUNDS, _DIVE_ROUNDS = 40, 2
# How many columns a round adds at most, and how many of the older ones stay.
_COLUMNS_PER_ROUND, _KEPT_COLUMNS = 150, 400
# A round tries this many fills at least, each on an offer whose merit is within this share of the best.
_FEWEST_FILLS, _OFFER_SPREAD = 60, 0.15
# How much memory counts against CPUs in a fill is drawn from this range of natural logarithms.
_LOG_MEMORY_WEIGHTS = (-3, 1.5)
# The weight of the earlier rounds in the duals' running mean.
_SMOOTHING = 0.85
# Rounds stop once the last few together have lowered the cost by less than this share.
_STALL_ROUNDS, _CLOSE_ENOUGH = 3, 1e-3
# With few kinds of job a round is cheap, so there are this many times more.
_FEW_KINDS, _EFFORT_ON_FEW = 40, 3
# Up to this many jobs the integer program runs, on this many branch-and-bound nodes at most.
_EXACT_BELOW_JOBS, _EXACT_NODES = 60, 300
# HiGHS's values of simplex_strategy.
_DUAL, _PRIMAL = 1, 4
_EPSILON = 1e-7


@dataclass(frozen=True)
class Problem:
    need: Array  # kind x resource
    count: Array  # kind
    capacity: Array  # offer x resource
    price: Array  # offer
    allowed: Array  # offer x kind: the job matches the offer, and fits
    usage: Array  # offer x limit
    limit: Array  # limit


def solve(problem: Problem) -> list[tuple[int, Array, int]]:
    """Return what to launch: each packing's offer and jobs, and how many such nodes."""
    master = _Master(problem)
    master.improve(_FIRST_ROUNDS)
    chosen = []
    while master.left.any():
        fixed = master.round_some()
        if not fixed:
            break
        chosen += fixed
        master.improve(_DIVE_ROUNDS)
    chosen = [(_cheapest_fit(problem, offer, jobs), jobs, copies) for offer, jobs, copies in chosen]
    if problem.count.sum() <= _EXACT_BELOW_JOBS:  # On a few nodes, rounding can cost a lot.
        chosen = min(chosen, master.exact(chosen), key=master.cost)
    return min(chosen, _on_one_type(problem, master.cost(chosen)) or chosen, key=master.cost)


def _copies(room: Array, need: Array) -> Array:
    """How many of each need fit in each room, along the last axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.floor(np.where(need > 0, room / need, np.inf).min(axis=-1, initial=np.inf) + _EPSILON)


class _Master:
    """The linear program over the packings found so far: column generation's "master problem"."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.left, self._spare = problem.count.copy(), problem.limit.copy()
        self._mean_duals: Array | None = None
        self._dice = np.random.default_rng(0)
        self._kinds = len(problem.count)
        self._packings: list[Packing] = []
        self._known: set[tuple[int, bytes]] = set()
        alone = np.minimum(_copies(problem.capacity[:, None], problem.need[None]), problem.count) * problem.allowed
        cost_each = np.where(alone > 0, problem.price[:, None] / np.maximum(alone, 1), np.inf)
        whole_node = np.where(problem.allowed, problem.price[:, None], np.inf).min(axis=0)
        self._penalty = _UNPLACED_FACTOR * cost_each.min(axis=0) + 2 * whole_node

        self._lp: Any = highspy.Highs()
        for option, value in (
            ("output_flag", False),
            ("presolve", "off"),
            ("threads", 1),
            ("mip_max_nodes", _EXACT_NODES),
        ):
            self._lp.setOptionValue(option, value)
        self._rows = np.arange(self._kinds + len(problem.limit), dtype=np.int32)
        none = np.array([], dtype=np.int32)
        self._lp.addRows(len(self._rows), *self._row_bounds(), 0, none, none, np.array([]))
        kinds = self._rows[: self._kinds]
        ones = np.ones(self._kinds)
        self._lp.addCols(self._kinds, self._penalty, 0 * ones, np.inf * ones, self._kinds, kinds, kinds, ones)
        best = cost_each.argmin(axis=0)
        self._add([(offer, alone[offer] * (kinds == kind)) for kind, offer in enumerate(best)])

    def improve(self, rounds: int) -> None:
        """Add packings that lower the cost, for at most this many rounds."""
        history, effort = [self._run()], _EFFORT_ON_FEW if self._kinds <= _FEW_KINDS else 1
        for _ in range(effort * rounds if self.left.any() else 0):
            solution = self._lp.getSolution()
            duals = np.array(solution.row_dual)
            self._forget_the_least_promising(np.array(solution.col_dual)[self._kinds :])
            # Duals swing widely from round to round, and packings found at their running mean stay useful longer.
            mean = duals if self._mean_duals is None else self._mean_duals
            self._mean_duals = _SMOOTHING * mean + (1 - _SMOOTHING) * duals
            if not any(self._add(self._promising(each)) for each in (self._mean_duals, duals)):
                break
            history.append(self._run(_PRIMAL))
            gained = history[-1 - _STALL_ROUNDS] - history[-1] if len(history) > _STALL_ROUNDS else np.inf
            if gained < _CLOSE_ENOUGH / effort**2 * history[-1]:
                break

    def round_some(self) -> list[tuple[int, Array, int]]:
        """Commit to the whole nodes of the solution; if it has none, to those that are nearest to whole."""
        amounts = np.array(self._lp.getSolution().col_value)[self._kinds :]
        order = [column for column in np.argsort(-amounts, kind="stable") if amounts[column] > 1e-6]
        fixed: list[tuple[int, Array, int]] = []
        for column in order:
            offer, jobs = self._packings[column]
            whole = int(amounts[column] + 1e-6)
            # Where no column is whole, the largest is rounded up, and so is any other from a half that still fits.
            rounds_up = amounts[order[0]] < 1 and amounts[column] >= 0.5 and (jobs <= self.left).all()
            if fixed and not whole and not rounds_up:
                continue
            jobs = np.minimum(jobs, self.left)
            if not jobs.any():
                continue
            copies = int(min(max(whole, 1), _copies(self.left, jobs), self._affordable()[offer]))
            if copies:
                self.left = self.left - copies * jobs
                self._spare = self._spare - copies * self._problem.usage[offer]
                fixed.append((offer, jobs, copies))
        self._shrink_to_what_is_left()
        return fixed

    def exact(self, seed: list[tuple[int, Array, int]]) -> list[tuple[int, Array, int]]:
        """The best whole solution over all columns so far."""
        problem, packings = self._problem, [*self._packings, *((offer, jobs) for offer, jobs, _ in seed)]
        exact = _Master(problem)
        exact._add([*packings, *((_cheapest_fit(problem, offer, jobs), jobs) for offer, jobs in packings)])
        columns = np.arange(self._kinds + len(exact._packings), dtype=np.int32)
        exact._lp.changeColsIntegrality(len(columns), columns, np.ones(len(columns), dtype=np.uint8))
        exact._run()
        amounts, chosen = np.round(exact._lp.getSolution().col_value)[self._kinds :], []
        for (offer, jobs), amount in zip(exact._packings, amounts, strict=True):
            for _ in range(int(amount)):
                if (taken := np.minimum(jobs, exact.left)).any():
                    exact.left = exact.left - taken
                    chosen.append((_cheapest_fit(problem, offer, taken), taken, 1))
        return chosen

    def cost(self, chosen: list[tuple[int, Array, int]]) -> float:
        unplaced = self._problem.count - sum(copies * jobs for _, jobs, copies in chosen)
        return float(sum(copies * self._problem.price[offer] for offer, _, copies in chosen) + unplaced @ self._penalty)

    def _affordable(self) -> Array:
        return _copies(self._spare[None], self._problem.usage)

    def _row_bounds(self) -> tuple[Array, Array]:
        lower = np.concatenate([self.left, np.full(len(self._spare), -np.inf)])
        return lower, np.concatenate([np.full(self._kinds, np.inf), np.maximum(self._spare, 0)])

    def _run(self, simplex: int = _DUAL) -> float:
        """New columns leave the last solution feasible, which suits the primal method; new bounds suit the dual."""
        self._lp.setOptionValue("simplex_strategy", simplex)
        self._lp.run()
        return float(self._lp.getObjectiveValue())

    def _add(self, packings: list[Packing]) -> bool:
        new = {(int(offer), jobs.tobytes()): (int(offer), jobs) for offer, jobs in packings if jobs.any()}
        packings = [packing for key, packing in new.items() if key not in self._known]
        self._known.update(new)
        if packings:
            offers = [offer for offer, _ in packings]
            columns = np.hstack([[jobs for _, jobs in packings], self._problem.usage[offers]])
            column, row = np.nonzero(columns)
            starts, size = np.searchsorted(column, np.arange(len(offers))), len(offers)
            bounds = np.zeros(size), np.full(size, np.inf)
            self._lp.addCols(size, self._problem.price[offers], *bounds, len(row), starts, row, columns[column, row])
            self._packings += packings
        return bool(packings)

    def _forget_the_least_promising(self, reduced_cost: Array) -> None:
        """Drop the columns that are furthest from paying, as the solver's time grows with their number."""
        keep = _KEPT_COLUMNS + int((self.left > 0).sum())
        if len(self._packings) > keep + _COLUMNS_PER_ROUND:
            loss = reduced_cost / self._problem.price[[offer for offer, _ in self._packings]]
            worst = np.argsort(loss, kind="stable")[keep:]
            self._remove(np.sort(worst[loss[worst] > 1e-6]))

    def _remove(self, columns: Array) -> None:
        self._lp.deleteCols(len(columns), (columns + self._kinds).astype(np.int32))
        self._known -= {(self._packings[at][0], self._packings[at][1].tobytes()) for at in columns}
        self._packings = [self._packings[at] for at in np.setdiff1d(np.arange(len(self._packings)), columns)]

    def _shrink_to_what_is_left(self) -> None:
        """Trim or drop packings of more jobs than are left, or over a limit. They would look better than they are."""
        offers = np.array([offer for offer, _ in self._packings], dtype=int)
        jobs = np.array([jobs for _, jobs in self._packings]).reshape(-1, self._kinds)
        affordable = self._affordable()[offers] >= 1
        stale = np.flatnonzero((jobs > self.left).any(axis=1) | ~affordable)
        in_use = np.array(self._lp.getSolution().col_value)[self._kinds :] > 1e-6
        trimmed = [(offers[at], np.minimum(jobs[at], self.left)) for at in stale if in_use[at] and affordable[at]]
        self._remove(stale)
        self._lp.changeRowsBounds(len(self._rows), self._rows, *self._row_bounds())
        self._add([(_cheapest_fit(self._problem, offer, jobs), jobs) for offer, jobs in trimmed if jobs.any()])

    def _promising(self, duals: Array) -> list[Packing]:
        """Find packings whose jobs are worth more, at these duals, than their node costs."""
        worth, limit_duals = np.maximum(duals[: self._kinds], 0), duals[self._kinds :]
        problem = self._problem
        kinds = np.flatnonzero((self.left > 0) & (worth > _EPSILON))
        offers = np.flatnonzero((self._affordable() >= 1) & problem.allowed[:, kinds].any(axis=1))
        if not len(kinds) or not len(offers):
            return []
        worth, left = worth[kinds], self.left[kinds]
        cost = problem.price - problem.usage @ limit_duals
        # First each offer by itself. Then one fill built around each kind of job, on an offer that did well.
        filled = _fill(problem, kinds, worth, left, offers, np.ones(len(offers)), None)
        merit = (filled @ worth / cost[offers])[:, None] * problem.allowed[np.ix_(offers, kinds)]
        around = np.flatnonzero(merit.any(axis=0))
        around = np.resize(around, max(len(around), _FEWEST_FILLS))
        luck = self._dice.uniform(1 - _OFFER_SPREAD, 1, (len(offers), len(around)))
        hosts = offers[(merit[:, around] * luck).argmax(axis=0)]
        memory_weights = np.exp(self._dice.uniform(*_LOG_MEMORY_WEIGHTS, len(around)))
        filled = np.vstack([filled, _fill(problem, kinds, worth, left, hosts, memory_weights, around)])
        offers = np.concatenate([offers, hosts])
        gain = filled @ worth / cost[offers]
        best = [at for at in np.argsort(-gain, kind="stable")[:_COLUMNS_PER_ROUND] if gain[at] > 1 + 1e-5]
        packed = np.zeros((len(best), self._kinds))
        packed[:, kinds] = filled[best]
        return list(zip(offers[best], packed, strict=True))


def _fill(
    problem: Problem, kinds: Array, worth: Array, left: Array, offers: Array, memory_weights: Array, first: Array | None
) -> Array:
    """Fill the offers greedily, all at once. `first` names the kind that each fill starts with."""
    need = problem.need[kinds].astype(np.float32)
    weights = np.ones((len(offers), need.shape[1]), dtype=np.float32)
    weights[:, 1] = memory_weights
    room = problem.capacity[offers].astype(np.float32)
    filled = np.zeros((len(offers), len(kinds)))
    value = (problem.allowed[np.ix_(offers, kinds)] * worth).astype(np.float32)
    live = np.arange(len(offers))
    while len(live):
        # The scarcer a resource has become, the more it weighs.
        score = value / ((weights / np.maximum(room, 0.5)) @ need.T)
        for resource in range(need.shape[1]):
            score *= room[:, resource, None] >= need[:, resource]
        pick = score.argmax(axis=1) if first is None else first
        first = None
        rows = np.arange(len(live))
        going = score[rows, pick] > 0
        if not going.all():  # The others are full.
            live, pick, room, value, weights = live[going], pick[going], room[going], value[going], weights[going]
            rows = np.arange(len(live))
        # Half of what fits, so that the next pick can even out what this one uses up.
        taken = np.minimum(np.ceil(_copies(room, need[pick]) / 2), left[pick] - filled[live, pick])
        filled[live, pick] += taken
        room -= (taken[:, None] * need[pick]).astype(np.float32)
        value[rows, pick] *= filled[live, pick] < left[pick]
    return filled


def _cheapest_fit(problem: Problem, offer: int, jobs: Array) -> int:
    """An offer that holds these jobs for less, and uses no more of any limit."""
    fits = (problem.capacity >= jobs @ problem.need).all(axis=1) & problem.allowed[:, jobs > 0].all(axis=1)
    fits &= (problem.usage <= problem.usage[offer]).all(axis=1)
    return int(np.where(fits, problem.price, np.inf).argmin())


def _on_one_type(problem: Problem, to_beat: float) -> list[tuple[int, Array, int]]:
    """First fit on a single type, where that could beat a rounded solution."""
    best: list[tuple[int, Array, int]] = []
    with np.errstate(divide="ignore", invalid="ignore"):
        fewest = np.ceil(np.nanmax(problem.count @ problem.need / problem.capacity, axis=1) - _EPSILON)
    order = np.lexsort(-problem.need.T[::-1])
    need = problem.need[order]
    possible = problem.allowed.all(axis=1) & (fewest[:, None] * problem.usage <= problem.limit).all(axis=1)
    for offer in np.argsort(fewest * problem.price, kind="stable"):
        if possible[offer] and fewest[offer] * problem.price[offer] < to_beat - _EPSILON:
            left, chosen = problem.count.copy(), []
            while left.any():
                room, jobs = problem.capacity[offer].copy(), np.zeros_like(left)
                while (fitting := (left > jobs)[order] & (need <= room).all(axis=1)).any():
                    kind = order[fitting.argmax()]
                    jobs[kind] = min(left[kind], _copies(room, problem.need[kind]))
                    room -= jobs[kind] * problem.need[kind]
                chosen.append((int(offer), jobs, int(_copies(left, jobs))))
                left -= chosen[-1][2] * jobs
            nodes = sum(copies for _, _, copies in chosen)
            if nodes * problem.price[offer] < to_beat and (nodes * problem.usage[offer] <= problem.limit).all():
                best, to_beat = chosen, nodes * problem.price[offer]
    return best
