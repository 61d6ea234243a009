"""Everything that the page and the metrics show, refreshed on a timer, so that viewers cause no calls."""

import json
import shlex
import sqlite3
import time
from collections import Counter, defaultdict, deque
from typing import Any

from ..annex import AnnexError
from ..clouds.provider import Provider
from ..launcher import status
from ..launcher.consoles import Consoles
from ..launcher.status import Phase, Row
from ..ledger.ledger import Ledger
from ..pool import queue
from ..pool.jobs import IDLE, JobGroup
from ..pool.site import Site

PERIOD_S = 10
HISTORY_POINTS = 6 * 3600 // PERIOD_S
ANY_ANNEX = ""


class Overview:
    def __init__(self, provider: Provider, site: Site, user: str) -> None:
        self._provider, self._site, self._user = provider, site, user
        self._consoles = Consoles(provider)
        self._history: deque[tuple[int, int, int, int]] = deque(maxlen=HISTORY_POINTS)
        # Of the node time since this process started.
        self._paid_s: defaultdict[str, float] = defaultdict(float)
        self._busy_s: defaultdict[str, float] = defaultdict(float)
        where = {"pool": site.pool, "region": provider.region, "user": user}
        self.figures: dict[str, Any] = where | {
            "as_of": None,
            "problems": [],
            "annexes": [],
            "waiting": 0,
            "history": [],
        }
        self.as_json = b""

    def refresh(self) -> None:
        """Ask the cloud and the pool again. After a failure the last figures stay, with their age."""
        try:
            report = status.report(self._provider, self._site.pool, self._user, None, self._consoles)
            problems = [f"The collector is unreachable: {report.collector_problem}"] * bool(report.collector_problem)
            if not problems or self.figures["as_of"] is None:
                jobs = queue.Queue([], []) if problems else queue.read()
                problems += jobs.problems
                self.figures = self.figures | self._figures(report.rows, jobs.groups, time.time())
        except (AnnexError, OSError, sqlite3.Error) as error:
            problems = [str(error)]
        self.figures = self.figures | {"problems": problems}
        self.as_json = json.dumps(self.figures, separators=(",", ":")).encode()

    def _figures(self, rows: list[Row], groups: list[JobGroup], now: float) -> dict[str, Any]:
        waiting: Counter[str] = Counter()
        for group in groups:
            if group.number("JobStatus") == IDLE:
                waiting[str(group.ad.get("TargetAnnexName", ANY_ANNEX))] += group.count
        by_annex = defaultdict(list)
        since_s = min(now - (self.figures["as_of"] or now), 3 * PERIOD_S)
        for row in rows:
            by_annex[row.annex].append(row)
            self._paid_s[row.annex] += since_s * (row.state is not Phase.ENDED)
            self._busy_s[row.annex] += since_s * bool(row.jobs)
        alive = sum(row.state is not Phase.ENDED for row in rows)
        self._history.append((int(now), alive, sum(row.jobs for row in rows), waiting.total()))
        ledgers = Ledger.all_of(self._site, self._provider.region, self._user)
        annexes = [
            self._annex(name, by_annex[name], waiting[name], ledgers.get(name))
            for name in sorted({*by_annex, *ledgers})
        ]
        return {"as_of": now, "annexes": annexes, "waiting": waiting[ANY_ANNEX], "history": list(self._history)}

    def _annex(self, name: str, rows: list[Row], waiting: int, ledger: Ledger | None) -> dict[str, Any]:
        scaler = ledger.summary() if ledger else None
        if ledger and scaler:
            spent, used = scaler["spent"], scaler["spent"] and min(1, sum(ledger.usage().values()) / scaler["spent"])
        else:
            spent, used = status.total(row.cost for row in rows), self._busy_s[name] / (self._paid_s[name] or 1)
        whose = ["--region", self._provider.region, *(["--user", self._user] * (self._user != self._site.user))]
        return {
            "name": name,
            "states": dict.fromkeys(Phase, 0) | Counter(row.state for row in rows),
            "waiting": waiting,
            "running": sum(row.jobs for row in rows),
            "hourly_cost": status.total(row.hourly_price for row in rows if row.state is not Phase.ENDED),
            "spent": spent,
            "spent_is_upper_bound": any(row.cost_is_upper_bound for row in rows) and not scaler,
            "used_share": used if (scaler and spent) or self._paid_s[name] else None,
            "autoscaler": scaler,
            "commands": [
                shlex.join(["condor_cloud", "extend", name, "--duration", "2h", *whose]),
                shlex.join(["condor_cloud", "off", name, *whose]),
            ],
            "nodes": [vars(row) for row in rows],
        }
