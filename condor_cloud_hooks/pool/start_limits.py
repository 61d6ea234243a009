"""Limits on the jobs that a schedd starts on an annex. The schedd applies them itself, by START_VANILLA_UNIVERSE.

The access point with the ledger publishes its limits in its schedd's ad, and the others take them from there.
"""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .. import atomic, condor
from . import slots

CONFIG = Path("/run/condor-cloud-accountant/start-limits.conf")
_ATTRIBUTE = "AnnexStartLimits"


class StartLimit(NamedTuple):
    annex: str
    # One of these is empty. An owner without a domain stands for any, and a group for those below it too.
    owner: str
    acct_group: str
    # By access point, then by user: none starts there while the user runs this many jobs anywhere. Others start none.
    most_running: dict[str, dict[str, int]]

    def applies_to(self, owner: str, acct_group: str) -> bool:
        if self.acct_group:
            return f"{acct_group}.".startswith(f"{self.acct_group}.")
        return f"{owner}@".startswith(f"{self.owner}@")


def apply(own: Sequence[StartLimit], others: Sequence[StartLimit], machine: str) -> None:
    """Put the limits in force on this machine's schedd, if they have changed."""
    text = render(own, others, machine)
    if text == (CONFIG.read_text() if CONFIG.exists() else ""):
        return
    CONFIG.parent.mkdir(exist_ok=True)
    CONFIG.parent.chmod(0o755)
    atomic.write(CONFIG, text)
    try:
        condor.run("condor_reconfig", "-schedd")
    except condor.CondorError:
        atomic.write(CONFIG, f"{text}# Not yet in force.\n")
        raise


def of_other_access_points(machine: str) -> list[StartLimit]:
    ads = slots.query("schedd", f"isString({_ATTRIBUTE}) && Machine =!= {condor.literal(machine)}", [_ATTRIBUTE])
    return [StartLimit(*fields) for ad in ads for fields in json.loads(base64.b64decode(ad[_ATTRIBUTE]))]


def render(own: Sequence[StartLimit], others: Sequence[StartLimit], machine: str) -> str:
    if not (own or others):
        return ""
    # The schedd first tries the rule without a job, and would take a definite answer for all jobs.
    clauses = ["JOB.ClusterId >= 0", *(f"!({_bars(limit, machine)})" for limit in (*own, *others))]
    published = base64.b64encode(json.dumps(own).encode()).decode()
    return f'CLOUD_ANNEX_WITHIN_BUDGETS = {" && ".join(clauses)}\n{_ATTRIBUTE} = "{published}"\n'


def _bars(limit: StartLimit, machine: str) -> str:
    if limit.acct_group:
        name, prefix = "JOB.AcctGroup ?: JOB.AccountingGroup", f"{limit.acct_group}."
    else:
        name, prefix = "JOB.User", f"{limit.owner}@"
    # Both kinds of name are matched up to a separator. A group's name has no case.
    equals = "==" if limit.acct_group else "=?="
    start = f'substr(strcat({name}, "{prefix[-1]}"), 0, {len(prefix)})'
    clauses = [
        f"SLOT.AnnexName =?= {condor.literal(limit.annex)}",
        f"({start} {equals} {condor.literal(prefix)}) =?= true",
    ]
    for user, most in sorted(limit.most_running.get(machine, {}).items()):
        clauses.append(f"(JOB.User =!= {condor.literal(user)} || OWNER.JobsRunning >= {int(most)})")
    return " && ".join(clauses)
