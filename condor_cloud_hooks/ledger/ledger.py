"""The ledger: budgets, and the money that is reserved against them.

Every lease is reserved at its highest price, with the sweeper's lag, before the call that starts or extends it.
What was not used comes back when `settlement` has evidence of the instance's end.
"""

import contextlib
import json
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..annex import NEVER, SWEEP_LAG_S, AnnexError, format_time
from ..pool.site import Site, login
from . import files, keeper
from .budget import ALL_TIME, DAY_S, NO_BUDGET, Budget, Period, Scope, Span, Standing
from .charges import Charges
from .database import Database, LedgerError
from .funds import ROUNDING, Funds
from .keeper import Claim
from .rows import Lease, PendingLaunch

if TYPE_CHECKING:
    from ..clouds.provider import Provider

# A node that was listed this lately is taken to run still.
FRESH_S = 120
SHOWN_AFTER_LAST_USE_S = 31 * DAY_S
_COMMITTED = """SELECT total(highest_price * max(0, min(lease_end + :lag, :end) - max({since}, :start))) / 3600,
    count(*) - count(highest_price) FROM {rows} annex = :annex"""
_OPEN_ROWS = (
    _COMMITTED.format(since="charged_until", rows="leases WHERE ended_at IS NULL AND"),
    _COMMITTED.format(since="started_at", rows="launches WHERE"),
)


class OverBudget(AnnexError):
    """The annex's budget does not cover this."""


class Ledger:
    """It knows an annex by its name alone, so that a budget holds in every region and under any name of the pool."""

    def __init__(self, db: Database, site: Site) -> None:
        self.db, self._site = db, site

    @classmethod
    def open(cls, site: Site, scratch: bool = False) -> "Ledger":
        """Open this login's ledger, or with `scratch` a copy of it that is never saved."""
        folder = files.own_folder(site)
        return cls(files.open_copy(folder) if scratch else files.open_file(folder), site)

    @classmethod
    def open_or_stand_in(cls, site: Site) -> tuple["Ledger", str]:
        """For what has to work without a ledger. If that cannot be opened, return an empty one and the reason."""
        try:
            return cls.open(site), ""
        except LedgerError as error:
            return cls(files.open_empty(files.own_folder(site)), site), str(error)

    @staticmethod
    def exists(site: Site) -> bool:
        return os.path.exists(files.own_folder(site) / files.FILE_NAME)

    def close(self) -> None:
        self.db.close()

    # Budgets.

    def budgets(self, annex: str) -> list[Budget]:
        rows = self.db.query(
            "SELECT dollars, period, scope, holder FROM budgets WHERE annex = ? ORDER BY 3, 4", [annex]
        )
        return [Budget(dollars, Period(period), Scope(scope), holder) for dollars, period, scope, holder in rows]

    def budget(self, annex: str) -> Budget:
        return next((budget for budget in self.budgets(annex) if budget.scope is Scope.ANNEX), NO_BUDGET)

    def set_budgets(self, annex: str, budgets: Sequence[Budget]) -> None:
        """Those that are not given stay as they were."""
        with self.db.transaction():
            for dollars, period, scope, holder in budgets:
                self.db.query("DELETE FROM budgets WHERE (annex, scope, holder) = (?, ?, ?)", [annex, scope, holder])
                if dollars != NEVER:
                    self.db.query("INSERT INTO budgets VALUES (?, ?, ?, ?, ?)", [annex, scope, holder, dollars, period])
            self.note_user(annex, self._site.user)
            keeper.mark_folder(self.db)

    def claim(self, provider: "Provider", user: str, annex: str) -> Claim:
        neighbours = [files.site_folder(self._site)]
        if os.geteuid() == 0:
            neighbours.append(Path(os.path.expanduser(f"~{login()}"), files.UNDER_HOME))
        return Claim(self.db, neighbours, provider, user, annex)

    def require_claim(self, provider: "Provider", user: str, annex: str) -> None:
        """Raise unless this is the ledger that may spend on the annex. Call it before each reservation."""
        claim, has_budget = self.claim(provider, user, annex), bool(self.budgets(annex))
        if has_budget:
            self.require_saved()
        if not claim.check(has_budget) and has_budget:
            claim.stake(has_budget)

    def require_saved(self) -> None:
        if not self.db.is_saved:
            raise LedgerError(
                f"the ledger {self.db.file} cannot be written, so its budgets cannot be kept: make room on its disk, "
                "and replace any autoscaler of an older release with `condor_cloud install` and `condor_reconfig`"
            )

    # Where the money stands.

    def standing(self, annex: str, now: float, budget: Budget | None = None) -> Standing:
        """Of the annex's budget, or as if it had another."""
        with self.db.transaction(writes=False):
            budget = budget or self.budget(annex)
            span = budget.period.span_at(now)
            charged, unseen = self._charged(annex, span)
            leases, uncharged = self.open_leases(annex), 0.0
            for lease in leases:
                uncharged += (lease.price or 0) * span.overlap_s(lease.charged_until, lease.spent_until(now)) / 3600
            is_bound = unseen > 0 or any(is_unseen(lease, now) for lease in leases)
            return Standing(budget, charged + uncharged, max(0, self._committed(annex, span) - uncharged), is_bound)

    def funds(self, annex: str, now: float, budget: Budget | None = None) -> Funds:
        with self.db.transaction(writes=False):
            budget = budget or self.budget(annex)
            spans = budget.period.spans_to_check(now) if budget.dollars < NEVER else ()
            return Funds(
                {span: budget.dollars - self._charged(annex, span)[0] - self._committed(annex, span) for span in spans}
            )

    def annexes_of(self, user: str, now: float) -> list[str]:
        """List those that have a budget, an autoscaler or money reserved, or that the user has lately run."""
        wanted = """SELECT annex FROM annex_users WHERE user = :user AND (active_at > :since OR annex IN (
            SELECT annex FROM budgets UNION SELECT annex FROM autoscalers UNION SELECT annex FROM launches
            UNION SELECT annex FROM leases WHERE ended_at IS NULL)) ORDER BY annex"""
        return [name for (name,) in self.db.query(wanted, {"user": user, "since": now - SHOWN_AFTER_LAST_USE_S})]

    def annexes_with_budgets(self) -> list[str]:
        return [
            name for (name,) in self.db.query("SELECT annex FROM budgets WHERE scope = ? ORDER BY 1", [Scope.ANNEX])
        ]

    def knows(self, annex: str) -> bool:
        return bool(self.db.value("SELECT 1 FROM annex_users WHERE annex = ?", [annex]))

    def note_user(self, annex: str, user: str) -> None:
        self.db.query("INSERT OR IGNORE INTO annex_users VALUES (?, ?, 0)", [annex, user])

    # Leases.

    def open_leases(self, annex: str | None = None) -> list[Lease]:
        return self.db.select(Lease, "ended_at IS NULL AND annex = coalesce(?, annex)", [annex])

    def leases(self, ids: Collection[str]) -> dict[str, Lease]:
        found = self.db.select(Lease, "id IN (SELECT value FROM json_each(?))", [json.dumps(list(ids))])
        return {lease.id: lease for lease in found}

    def pending_launches(self, annex: str | None = None) -> list[PendingLaunch]:
        return self.db.select(PendingLaunch, "annex = coalesce(?, annex)", [annex])

    def reserve(self, launch: PendingLaunch) -> None:
        with self.db.transaction():
            funds = self.funds(launch.annex, time.time())
            require_funds(
                funds, launch.annex, [(launch.highest_price, launch.started_at, launch.lease_end + SWEEP_LAG_S)]
            )
            self.db.save(PendingLaunch, [launch])
            self.note_user(launch.annex, launch.user)

    def record_launch(self, launch_id: str, started: Sequence[Lease], is_whole: bool) -> None:
        """Enter what a launch is known to have started. If that is the whole of it, the rest of its money is free."""
        with self.charging() as charges:
            known = self.leases([lease.id for lease in started])
            new = [charges.keep(lease) for lease in started if lease.id not in known]
            dollars = sum(lease.highest_price or 0 for lease in new)
            less = "instances = instances - ?, highest_price = max(0, highest_price - ?)"
            self.db.query(f"UPDATE launches SET {less} WHERE id = ?", [len(new), dollars, launch_id])
            self.db.query("DELETE FROM launches WHERE id = ? AND (? OR instances <= 0)", [launch_id, is_whole])

    def reserve_until(self, annex: str, ends: Mapping[str, float]) -> None:
        """Reserve leases up to their new ends, by id. A shortened one stays reserved, as the node may not see it."""
        with self.db.transaction():
            known = self.leases(ends)
            leases = [lease for lease in known.values() if lease.ended_at is None]
            if self.budgets(annex) and (unknown := ends.keys() - known.keys()):
                raise OverBudget(f"{min(unknown)} is not yet in the ledger, so its budget cannot be checked: try again")
            needs = [(each.highest_price, each.reserved_until, ends[each.id] + SWEEP_LAG_S) for each in leases]
            require_funds(self.funds(annex, time.time()), annex, [need for need in needs if need[2] > need[1]])
            self.record_promises(ends)

    def record_promises(self, ends: Mapping[str, float]) -> None:
        """Enter lease ends that were granted already."""
        with self.db.transaction():
            rows = [(end, id) for id, end in ends.items()]
            self.db.for_each("UPDATE leases SET lease_end = max(lease_end, ?) WHERE id = ?", rows)

    @contextlib.contextmanager
    def charging(self) -> Iterator[Charges]:
        with self.db.transaction():
            yield (charges := Charges(self.db))
            charges.save()

    def _charged(self, annex: str, span: Span) -> tuple[float, float]:
        """The dollars charged so far, and the part of them that is for unseen time."""
        sums = "SELECT total(dollars), total(unseen_dollars) FROM"
        if span == ALL_TIME:
            (found,) = self.db.query(f"{sums} annexes WHERE annex = ?", [annex])
        else:
            days = [span.start // DAY_S, span.end // DAY_S]
            (found,) = self.db.query(f"{sums} node_charges WHERE annex = ? AND day >= ? AND day < ?", [annex, *days])
        return found[0], found[1]

    def _committed(self, annex: str, span: Span) -> float:
        """The most that open leases and pending launches can add to the charges."""
        values = {"annex": annex, "lag": SWEEP_LAG_S, **span._asdict()}
        found = [self.db.query(statement, values)[0] for statement in _OPEN_ROWS]
        return NEVER if any(unpriced for _, unpriced in found) else sum(dollars for dollars, _ in found)


def is_unseen(lease: Lease, now: float) -> bool:
    """Whether an open lease's cost so far rests on the guess that its node still runs."""
    return lease.missing_since is not None or now > lease.known_alive_at + FRESH_S


def require_funds(funds: Funds, annex: str, needs: Sequence[tuple[float | None, float, float]]) -> None:
    """Raise unless the funds cover all of these, each an hourly price from one time to another."""
    if not (funds.left and needs):
        return
    if any(hourly is None for hourly, _, _ in needs):
        raise OverBudget(f"the annex {annex} has a budget, and a price is unknown: use types that have one")
    if -NEVER in funds.left.values():
        raise OverBudget(
            f"the annex {annex} has a budget, and a running node's price is unknown or its lease endless: end that node"
        )
    costs = Funds(dict.fromkeys(funds.left, 0))
    for hourly, start, end in needs:
        costs.take(hourly or 0, start, end)
    for span, left in funds.left.items():
        if -costs.left[span] > max(0, left) + ROUNDING:
            when = "" if span == ALL_TIME else f" for the time from {format_time(span.start)[:10]}"
            raise OverBudget(
                f"this needs ${-costs.left[span]:,.2f}{when}, and ${max(0, left):,.2f} is left: "
                f"raise the budget with `condor_cloud budget {annex} --budget`"
            )
