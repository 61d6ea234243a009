"""Everything that the page and the metrics show, refreshed on a timer, so that viewers cause no calls."""

import contextlib
import json
import shlex
import time
from collections import Counter, defaultdict, deque
from typing import Any

from ..annex import AnnexError
from ..clouds.provider import Provider
from ..launcher import status
from ..launcher.consoles import Consoles
from ..launcher.status import AnnexMoney, Phase, Report, Row
from ..ledger import runs, statement
from ..ledger.autoscaler_state import AutoscalerState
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
            problems = self._ask()
        except (AnnexError, OSError) as error:
            problems = [str(error)]
        self.figures = self.figures | {"problems": problems}
        self.as_json = json.dumps(self.figures, separators=(",", ":")).encode()

    def _ask(self) -> list[str]:
        ledger, ledger_problem = Ledger.open_or_stand_in(self._site)
        with contextlib.closing(ledger):
            report = status.report(self._provider, ledger, self._site.pool, self._user, None, self._consoles)
            problems = [f"The collector is unreachable: {report.collector_problem}"] * bool(report.collector_problem)
            if not problems or self.figures["as_of"] is None:
                jobs = queue.Queue([], []) if problems else queue.read()
                problems += jobs.problems
                runs.refresh(ledger, self._site, unless_within_s=PERIOD_S)
                self.figures = self.figures | self._figures(report, ledger, jobs.groups, time.time())
        return [*problems, *filter(None, [ledger_problem, *report.ledger_problems])]

    def _figures(self, report: Report, ledger: Ledger, groups: list[JobGroup], now: float) -> dict[str, Any]:
        waiting: Counter[str] = Counter()
        for group in groups:
            if group.number("JobStatus") == IDLE:
                waiting[str(group.ad.get("TargetAnnexName", ANY_ANNEX))] += group.count
        rows, by_annex = report.rows, defaultdict(list)
        for row in rows:
            by_annex[row.annex].append(row)
        alive = sum(row.state is not Phase.ENDED for row in rows)
        self._history.append((int(now), alive, sum(row.jobs for row in rows), waiting.total()))
        lines = statement.draw_up(ledger, statement.SpendQuery("annex"), now).lines
        used = {line.names[0]: 1 - line.no_job_dollars / line.dollars for line in lines if line.dollars > 0}
        annexes = [
            self._annex(name, by_annex[name], money, ledger) | {"waiting": waiting[name], "used_share": used.get(name)}
            for name, money in report.money.items()
        ]
        return {"as_of": now, "annexes": annexes, "waiting": waiting[ANY_ANNEX], "history": list(self._history)}

    def _annex(self, name: str, rows: list[Row], money: AnnexMoney, ledger: Ledger) -> dict[str, Any]:
        scaler = AutoscalerState(ledger.db, name, self._provider.region).summary()
        whose = ["--region", self._provider.region, *(["--user", self._user] * (self._user != self._site.user))]
        return {
            "name": name,
            "states": dict.fromkeys(Phase, 0) | Counter(row.state for row in rows),
            "running": sum(row.jobs for row in rows),
            "hourly_cost": status.total(row.hourly_price for row in rows if row.state is not Phase.ENDED),
            "spent": money.cost,
            "spent_is_upper_bound": money.cost_is_upper_bound,
            "standing": money.standing.as_json(),
            "autoscaler": scaler,
            "commands": [
                shlex.join(["condor_cloud", "extend", name, "--duration", "2h", *whose]),
                shlex.join(["condor_cloud", "off", name, *whose]),
            ],
            "nodes": [vars(row) for row in rows],
        }
