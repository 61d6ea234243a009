"""What an autoscaler should do now. Pure: the time is given, and nothing is read or written."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..ledger.autoscaler_rows import AutoscalerMemory, WatchedNode
from ..planner.model import Launch
from . import bidding, brakes, giving_way, predictions, renewal, watching
from .basket import INSTANCES_REACHED, LIMITS_REACHED, Basket
from .funding import Purse
from .giving_way import GivingWay
from .nodes import Node
from .selection import ABSORBED, Selection
from .snapshot import Actions, Prospects, Snapshot
from .trials import Trials

LAUNCHING = "a node is being launched for them"
# A reserved node that starts nothing for this long is opened to the jobs behind.
RESERVED_S = 90


def decide(snapshot: Snapshot, now: float) -> Actions:
    memory = snapshot.memory.copy()
    watching.watch(memory, snapshot, now)
    ours = [node for node in snapshot.nodes if node.is_ours and not node.is_presumed]
    over_total = snapshot.others_cpus + sum(node.instance.cpus for node in ours) - snapshot.rules.total_cpus
    upkeep = Actions(memory, renewal.to_renew(ours, now), renewal.to_drain(ours, over_total, now))
    if snapshot.prospects is None:
        return upkeep
    return _Scaling(snapshot, snapshot.prospects, memory, now).decide(upkeep)


class _Scaling:
    """Jobs go by their index."""

    def __init__(self, snapshot: Snapshot, prospects: Prospects, memory: AutoscalerMemory, now: float) -> None:
        self._snapshot, self._prospects, self._memory, self._now = snapshot, prospects, memory, now
        self._jobs, self._selection = prospects.jobs, Selection(prospects, memory)
        self._ours = [node for node in snapshot.nodes if node.is_ours]
        rules, instances = snapshot.rules, [node.instance for node in self._ours]
        self._most = replace(rules.limits, cpus=min(rules.limits.cpus, rules.total_cpus - snapshot.others_cpus))
        used = len(instances), sum(each.cpus for each in instances), sum(map(prospects.catalog.price, instances))
        purse = Purse(prospects.funds, prospects.needs, rules.usual_lease_s, rules.is_shared, now)
        self._basket = Basket(prospects.catalog, self._jobs, self._most.less(*used), purse)
        # What the limits leave for the launches that have to wait for room.
        self._free_before = self._basket.limits
        # The jobs that this annex would serve, and cannot for now.
        self._held_back: set[int] = set()

    def decide(self, upkeep: Actions) -> Actions:
        snapshot, selection, memory, now = self._snapshot, self._selection, self._memory, self._now
        self._held_back |= selection.keep_within_allowances(self._ours)
        selection.keep_within_caps()
        startable = list(selection.left)
        taken = selection.leave_to_rooms(snapshot.nodes, now)
        lacking = sum(selection.left)
        watching.note_stalls(memory, taken, now)
        predictions.Review(memory, snapshot, startable, taken, now).run()
        brakes.forget_old(memory, (name for each in self._jobs for name in (each.kind, each.owner)), now)

        trials = Trials(self._prospects, memory, self._basket, now)
        offered = {index: self._basket.allowed(index, trials.offered_types(index)) for index in selection.matches}
        prices = bidding.prices(self._jobs, offered, self._prospects.catalog)
        self._set_aside_what_is_not_bought(trials, prices)
        drain = self._buy(trials, taken)
        for index in selection.matches:
            if selection.why[index][ABSORBED] and (brake := trials.brake(index)) and brake.strikes:
                selection.why[index][f"{ABSORBED}, unless it fails as {brake.cause}"] = selection.why[index].pop(
                    ABSORBED
                )
        return replace(
            upkeep,
            drain=drain | upkeep.drain,
            unreserve=[node.id for node in self._ours if self._is_reserved_in_vain(node, taken)],
            launches=self._basket.launches,
            why=[+each for each in selection.why],
            bids=bidding.bids(self._jobs, prices, self._held_back),
            lacking=lacking,
        )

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
        selection, basket, starved = self._selection, self._basket, []
        for index, launch, purpose in list(trials.choose(selection.left)):
            obstacle = basket.obstacle([launch])
            if obstacle and launch.count > 1:
                obstacle = basket.obstacle([launch := replace(launch, count=1)])
            if selection.left[index] < launch.count * launch.jobs[index]:  # It has had a trial already.
                continue
            if obstacle and not basket.is_worth_a_try(launch):
                selection.set_aside(index, obstacle, launch.jobs[index])
                self._held_back.add(index)
                starved += [launch] * (obstacle in LIMITS_REACHED)
            else:
                basket.add(launch, purpose)
                selection.set_aside(index, LAUNCHING, launch.count * launch.jobs[index])
        for index in selection.wanting():
            if reason := trials.why_not_at_full_speed(index):
                selection.set_aside(index, reason)
        wanted = {index: (selection.left[index], trials.full_speed_types(index)) for index in selection.wanting()}
        starved = self._fill_fairly(wanted, [each for each in starved if not basket.obstacle([each], self._most)])
        basket, over_limits = self._basket, {}
        for index, (_, types) in wanted.items():
            for reason, unplaced in (+basket.unplaced[index]).items():
                selection.set_aside(index, reason, unplaced)
                self._held_back.add(index)
                if reason in LIMITS_REACHED and self._one_node_within_limits(index, types):
                    over_limits[index] = (unplaced, types)
            selection.set_aside(index, LAUNCHING)
        return self._give_way(over_limits, starved, taken)

    def _fill_fairly(self, wanted: Mapping[int, tuple[int, frozenset[str]]], starved: list[Launch]) -> list[Launch]:
        """An owner whose jobs no node could take gets one before others get more. Return those that have to wait."""
        self._free_before = self._basket.limits
        fair, plain = self._basket.copy(), self._basket
        for launch in starved:
            fair.hold_room_for(launch)
        plain.fill(wanted)
        unserved = self._unserved(wanted, plain)
        if not (unserved or starved):
            return []
        rest = dict(wanted)
        for index, launch in unserved.items():
            if fair.obstacle([launch]):
                fair.hold_room_for(launch)
                starved.append(launch)
            else:
                self._free_before = self._free_before.less(1, launch.candidate.cpus, fair.price(launch))
                fair.add(launch)
                rest[index] = (rest[index][0] - launch.jobs[index], rest[index][1])
        fair.fill(rest)
        self._basket = fair
        return starved

    def _unserved(self, wanted: Mapping[int, tuple[int, frozenset[str]]], filled: Basket) -> dict[int, Launch]:
        """One launch for each owner with jobs that a limit keeps out, and that others' jobs would keep out for ever."""
        owners = {self._jobs[index].owner for index in wanted}
        placed = {index for each in filled.launches for index in each.launch.jobs}
        watched = [(node, self._memory.nodes.get(node.id, WatchedNode(node.id))) for node in self._ours]
        nodes = [(node, watching.is_booting(node, each, self._now)) for node, each in watched]
        found: dict[str, tuple[int, Launch]] = {}
        for index, (_, types) in wanted.items() if len(owners) > 1 else ():
            owner, match = self._jobs[index].owner, filled.match(index)
            if (
                owner in found
                or index in placed
                or not any(filled.unplaced[index][reason] for reason in LIMITS_REACHED)
            ):
                continue
            has_a_turn = any(giving_way.could_take(node, match, is_booting) for node, is_booting in nodes)
            if not has_a_turn and (launch := self._one_node_within_limits(index, types)):
                found[owner] = (index, launch)
        # Whoever already has nodes comes last.
        running = Counter(owner for node in self._ours for owner in node.owners)
        return dict(found[owner] for owner in sorted(found, key=running.__getitem__))

    def _one_node_within_limits(self, index: int, types: frozenset[str]) -> Launch | None:
        launch = self._basket.launch_for(index, types)
        return launch if launch and not self._basket.obstacle([launch], self._most) else None

    def _give_way(
        self,
        over_limits: Mapping[int, tuple[int, frozenset[str]]],
        starved: Sequence[Launch],
        taken: Mapping[str, Counter[int]],
    ) -> dict[str, str]:
        if not (over_limits or starved):
            return {}
        way = GivingWay(self._basket, self._prospects.catalog, self._ours, self._memory, self._now)
        trusted = {
            index
            for index in self._selection.matches
            if not brakes.on_jobs(self._memory, self._jobs[index].kind, self._jobs[index].owner)
        }
        on_trial = {each.node for each in predictions.pending(self._memory) if each.node in taken}
        way.to_waiting_jobs(on_trial | {name for name, counts in taken.items() if counts.keys() & trusted})
        way.to_starved_jobs(starved[:1], self._free_before)
        by_instances = {
            index: each for index, each in over_limits.items() if self._basket.unplaced[index][INSTANCES_REACHED]
        }
        if by_instances and not starved:
            way.to_larger_nodes(by_instances)
        return way.drain

    def _is_reserved_in_vain(self, node: Node, taken: Mapping[str, Counter[int]]) -> bool:
        """Whether the jobs that it was bought for have started, have gone, or do not start."""
        if not (node.has_ad and node.is_reserved):
            return False
        stalled_since = self._memory.nodes[node.id].stalled_since or self._now
        sizes = {self._selection.matches[index].size[:3] for index in taken.get(node.id, ())}
        return not node.awaited or node.awaited[0][0][:3] not in sizes or self._now > stalled_since + RESERVED_S
