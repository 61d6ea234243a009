"""Tells each idle job why it waits."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from ..condor import CondorError, literal
from ..ledger.autoscaler_rows import Bid, Prospect
from ..pool import wait_reasons
from ..pool.classads import text
from ..pool.jobs import IDLE, JobGroup
from ..pool.schedds import Schedd
from . import bidding
from .job_observer import QueueView
from .snapshot import ABSORBED, FOLLOWING, LAUNCHING, NEXT_PASS

LONGEST_REASON = 600
RETRY_S = 30
# A group's reason changes no faster than this, so that a long queue is not rewritten at each turn of events.
JOBS_PER_SECOND = 200


class Explainer:
    """It writes in a thread, as a long queue takes seconds to edit."""

    def __init__(self, annex: str, say: Callable[[str], None]) -> None:
        self._annex, self._say, self._prefix = annex, say, wait_reasons.prefix(annex)
        # By signature. Another's reason is replaced once, so that autoscalers of two ledgers do not fight.
        self._written: dict[str, str] = {}
        self._changed_at: dict[str, float] = {}
        self._not_before: dict[str, float] = defaultdict(float)
        self._writer: threading.Thread | None = None

    def explain(
        self, view: QueueView, why: Sequence[Counter[str]], bids: Sequence[Bid], schedds: Sequence[Schedd], wait: bool
    ) -> None:
        if self._writer and self._writer.is_alive():
            return
        by_signature: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for group, counts in zip(view.groups, why, strict=True):
            by_signature[group.signature] += counts
        own, reasons, stale = {bid.kind: bid for bid in bids}, {}, defaultdict[str, list[range]](list)
        for group in view.groups:
            is_ours = bidding.is_ours_to_explain(self._annex, own[group.kind], view.prospects.peers)
            if is_ours and group.clusters and group.number("JobStatus") == IDLE and wait_reasons.may_edit(group):
                reason = self._steadied(group, self._reason(group, by_signature[group.signature]))
                if self._may_replace(group, reason, own[group.kind]):
                    reasons[group.signature] = reason
                    stale[group.schedd] += [group.clusters] * (group.wait_reasons != {reason})
        self._written = {signature: reason for signature, reason in self._written.items() if signature in by_signature}
        self._changed_at = {signature: at for signature, at in self._changed_at.items() if signature in by_signature}
        due = {
            each: stale[each.name] for each in schedds if stale[each.name] and time.time() > self._not_before[each.name]
        }
        if due:
            self._writer = threading.Thread(target=self._write, args=(view, reasons, due), daemon=True)
            self._writer.start()
            self._writer.join(None if wait else 0)

    def _reason(self, group: JobGroup, counts: Counter[str]) -> str:
        if (target := text(group.ad, "TargetAnnexName")) and target != self._annex:
            return literal(f"no autoscaler here buys for the annex {target}: see `condor_cloud why`")[1:-1]
        # Which of alike jobs will start is the negotiator's choice, so all are told what keeps most of the rest.
        in_hand = (ABSORBED, LAUNCHING, NEXT_PASS, FOLLOWING)
        obstacles = (reason for reason, _ in counts.most_common() if reason not in in_hand)
        reason = next(obstacles, FOLLOWING if counts[FOLLOWING] else ABSORBED)
        return literal(self._prefix + reason)[1:-1][:LONGEST_REASON]

    def _steadied(self, group: JobGroup, reason: str) -> str:
        last = self._written.get(group.signature)
        if last != reason:
            if last and time.monotonic() < self._changed_at.get(group.signature, 0) + group.count / JOBS_PER_SECOND:
                return last
            self._changed_at[group.signature] = time.monotonic()
        return reason

    def _may_replace(self, group: JobGroup, reason: str, bid: Bid) -> bool:
        if all(each in ("", reason) or each.startswith(self._prefix) for each in group.wait_reasons):
            return True
        return bid.prospect != Prospect.NOT_ITS_OWN and self._written.get(group.signature) != reason

    def _write(self, view: QueueView, reasons: Mapping[str, str], due: Mapping[Schedd, list[range]]) -> None:
        for schedd, spans in due.items():
            clusters = range(min(span.start for span in spans), max(span.stop for span in spans))
            try:
                wait_reasons.write(schedd, view.young_after, view.more, reasons, clusters)
            except CondorError as error:
                self._not_before[schedd.name] = time.time() + RETRY_S
                self._say(f"The jobs on {schedd.name} were not told why they wait: {error}.")
        self._written = self._written | dict(reasons)
