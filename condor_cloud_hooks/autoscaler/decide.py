"""What an autoscaler should do now. Pure: the time is given, and nothing is read or written."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ..annex import NEVER, OPEN_TO_ANY, UNRESERVED
from ..ledger.autoscaler_rows import AutoscalerMemory
from . import bidding, brakes, predictions, release, renewal, sizing, terms, watching, workflows
from .basket import INSTANCES_REACHED, LIMITS_REACHED, Basket
from .buying import Buyer
from .experience import Experiences
from .funding import Purse
from .giving_way import GivingWay
from .nodes import Node
from .pacing import Pacing
from .selection import YOUNG, Selection
from .snapshot import ABSORBED, FOLLOWING, LAUNCHING, Actions, Prospects, Snapshot
from .trials import PROBING, Trials


def decide(snapshot: Snapshot, now: float) -> Actions:
    memory = snapshot.memory.copy()
    watching.watch(memory, snapshot, now)
    ours = [node for node in snapshot.nodes if node.is_ours and not node.is_presumed]
    over_total = snapshot.others_cpus + sum(node.instance.cpus for node in ours) - snapshot.rules.total_cpus
    # Under a budget, money is held back for a job's expected run time, and not for its MaxRuntime.
    covered_s = 0 if snapshot.has_budget else snapshot.rules.longest_lease_s
    upkeep = Actions(memory, renewal.to_renew(ours, now, covered_s), renewal.to_drain(ours, over_total, now))
    if snapshot.prospects is None:
        return upkeep
    return _Scaling(snapshot, snapshot.prospects, memory, now).decide(upkeep)


class _Scaling:
    """Jobs go by their index."""

    def __init__(self, snapshot: Snapshot, prospects: Prospects, memory: AutoscalerMemory, now: float) -> None:
        self._snapshot, self._prospects, self._memory, self._now = snapshot, prospects, memory, now
        self._jobs, self._selection = prospects.jobs, Selection(prospects, memory)
        self._ours = [node for node in snapshot.nodes if node.is_ours]
        rules, ours = snapshot.rules, self._ours
        self._most = replace(rules.limits, cpus=min(rules.limits.cpus, rules.total_cpus - snapshot.others_cpus))
        used = len(ours), sum(node.instance.cpus for node in ours), sum(map(prospects.catalog.price, ours))
        purse = Purse(prospects.funds, prospects.needs, rules.usual_lease_s, rules.is_shared, now)
        self._basket = Basket(prospects.catalog, self._jobs, self._most.less(*used), purse)
        # The jobs that this annex would serve, and cannot for now.
        self._held_back: set[int] = set()

    def decide(self, upkeep: Actions) -> Actions:
        snapshot, selection, memory, now = self._snapshot, self._selection, self._memory, self._now
        self._held_back |= selection.keep_within_allowances()
        selection.keep_within_caps()
        startable = list(selection.left)
        taken = selection.leave_to_rooms(snapshot.nodes, now)
        watching.note_stalls(memory, taken, now)
        review = predictions.Review(memory, snapshot, startable, taken, now)
        review.run()
        due_at = self._pace(taken)
        lacking = sum(selection.left)
        wanting = [count + why[YOUNG] for count, why in zip(startable, selection.why, strict=True)]
        released = release.idle_nodes(self._ours, self._prospects, wanting, memory, snapshot.rules, now)
        review.judge_released({node.id for node in released.nodes})
        brakes.forget_old(memory, (name for each in self._jobs for name in (each.kind, each.owner)), now)

        trials = Trials(self._prospects, memory, self._basket, self._most, now)
        offered = {index: trials.offered_types(index) for index in selection.matches}
        prices = bidding.prices(self._jobs, offered, self._prospects.catalog)
        self._set_aside_what_is_not_bought(trials, prices)
        drain = self._buy(trials, taken) | {node.id: release.RELEASED for node in released.nodes}
        for index in selection.matches:
            if selection.why[index][ABSORBED] and (brake := trials.brake(index)) and brake.strikes:
                warning = f"a node has room for them, but {brake.cause}"
                selection.why[index][warning] = selection.why[index].pop(ABSORBED)
        has_a_day_in_hand = self._basket.has_in_hand(terms.LIFE_OVER_RUNTIME_S)
        return replace(
            upkeep,
            drain=drain | upkeep.drain,
            unreserve=self._to_unreserve(taken),
            launches=[terms.added_to(each, snapshot, has_a_day_in_hand, now) for each in self._basket.launches],
            why=[+each for each in selection.why],
            bids=bidding.bids(self._jobs, prices, self._held_back),
            lacking=lacking,
            due_at=min(due_at, released.due_at),
        )

    def _pace(self, taken: Mapping[str, Counter[int]]) -> float:
        """Set aside the jobs that can wait for a slot, and return when the first of them no longer can."""
        snapshot, selection, due_at = self._snapshot, self._selection, NEVER
        running = [job for node in snapshot.nodes for job in node.jobs]
        if snapshot.rules.max_wait_s and not snapshot.hold and any(selection.left):
            known = Experiences(self._prospects.past, running, self._now)
            pacing = Pacing(snapshot, self._memory, selection, known, self._now)
            pacing.set_aside_what_can_wait(taken)
            due_at = pacing.due_at
            self._basket.straggling = {
                index: sizing.STRAGGLING_PER_SPREAD * known.of(self._jobs[index].likeness).spread
                for index in selection.wanting()
            }
        at_work = {each.workflow for each in running}
        active = at_work | {each.workflow for each in self._jobs if each.is_idle}
        delayed = {each.workflow for each, why in zip(self._jobs, selection.why, strict=True) if why[FOLLOWING]}
        workflows.record(self._memory, active - {""}, delayed & at_work, self._now)
        return due_at

    def _set_aside_what_is_not_bought(self, trials: Trials, prices: Mapping[str, float]) -> None:
        selection, hold = self._selection, self._snapshot.hold
        for index in selection.matches:
            jobs, brake = self._jobs[index], trials.brake(index)
            # Young jobs are judged by whether one of them could be bought for now.
            one = self._basket.launch_for(index, trials.offered_types(index)) if jobs.young else None
            lacks_room = one and self._basket.obstacle([one]) and not self._basket.is_worth_a_try(one)
            if hold or lacks_room or (brake and brake.strikes) or trials.has_no_sound_type(index):
                self._held_back.add(index)
            if reason := hold or bidding.why_left_to_a_peer(jobs.kind, prices.get(jobs.kind, 0), self._prospects.peers):
                selection.set_aside(index, reason)

    def _buy(self, trials: Trials, taken: Mapping[str, Counter[int]]) -> dict[str, str]:
        """Fill the basket, and return the nodes that should give way to what does not fit the limits."""
        selection, memory, now = self._selection, self._memory, self._now
        if not any(selection.left):
            return {}
        buyer = Buyer(self._jobs, list(selection.left), trials, self._basket, self._most)
        nodes = [(node, watching.is_booting(node, memory.watched(node.id), now)) for node in self._ours]
        self._basket, starved = buyer.buy(nodes)
        over_limits: dict[str, dict[int, tuple[int, frozenset[str]]]] = {}
        for index in selection.wanting():
            for reason, count in (+self._basket.unplaced[index]).items():
                selection.set_aside(index, reason, count)
                if not reason.startswith(PROBING):
                    self._held_back.add(index)
                if reason in LIMITS_REACHED and buyer.could_ever_fit(index):
                    over_limits.setdefault(reason, {})[index] = (count, trials.full_speed_types(index))
            selection.set_aside(index, LAUNCHING)
        if not (over_limits or starved):
            return {}
        way = GivingWay(self._basket, self._prospects.catalog, self._ours, memory, now)
        on_trial = {each.node for each in predictions.pending(memory) if each.node in taken}
        way.to_waiting_jobs(on_trial | {name for name, counts in taken.items() if not all(map(trials.brake, counts))})
        if starved:
            way.to_starved_jobs(*starved)
        elif INSTANCES_REACHED in over_limits:
            way.to_larger_nodes(over_limits[INSTANCES_REACHED])
        return way.drain

    def _to_unreserve(self, taken: Mapping[str, Counter[int]]) -> dict[str, str]:
        """Room that is paid for is not kept from a job that can have no node of its own."""
        values = {node.id: UNRESERVED for node in self._ours if self._is_reserved_in_vain(node, taken)}
        stuck = [(self._jobs[index], self._selection.matches[index]) for index in self._held_back]
        ours = {node.id: node for node in self._ours if node.has_ad and not node.draining} if stuck else {}
        for room in self._prospects.rooms:
            if (node := ours.get(room.name)) and not node.awaited:
                fitting = (
                    jobs for jobs, x in stuck if node.instance.type in x.possible_types and x.size.copies_in(room.size)
                )
                if any(terms.turn_away(node, jobs, self._now) for jobs in fitting):
                    values[node.id] = OPEN_TO_ANY
        return values

    def _is_reserved_in_vain(self, node: Node, taken: Mapping[str, Counter[int]]) -> bool:
        """Whether the jobs that it was bought for have started, have gone, or do not start."""
        if not (node.has_ad and node.is_reserved):
            return False
        stalled_since = self._memory.nodes[node.id].stalled_since or self._now
        sizes = {self._selection.matches[index].size[:3] for index in taken.get(node.id, ())}
        return (
            not node.awaited
            or node.awaited[0][0][:3] not in sizes
            or self._now > stalled_since + predictions.RESERVED_S
        )
