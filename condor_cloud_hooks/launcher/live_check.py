"""`check --live`: runs one job on one node."""

import secrets
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

from .. import condor
from ..annex import AnnexError, Finding
from ..clouds.provider import Provider
from ..clouds.request import Request
from ..ledger.ledger import Ledger
from ..pool import event_log
from ..pool.site import Site
from . import arrival, create, lease

LEASE_S = 20 * 60
JOB_WAIT_S = 300


def run_one_job(provider: Provider, site: Site, request: Request, progress: Callable[[str], None]) -> Finding:
    name = f"check-{secrets.token_hex(3)}"
    request = replace(request, name=name, duration_s=LEASE_S, max_duration_s=LEASE_S, idle_s=JOB_WAIT_S)
    annex = lease.Annex(provider, site.pool, site.user, name)
    plan, ledger = create.plan(provider, site, request), Ledger.open(site)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "job.log")
        cluster = _submit(name, log)
        outcome = None
        try:
            outcome = create.launch(provider, site, plan, ledger)
            return Finding(
                "live job", outcome.shortfall or _join_problem(annex, outcome, progress) or _job_problem(log)
            )
        except AnnexError as error:
            return Finding("live job", str(error))
        finally:
            if outcome and outcome.started.types:
                lease.turn_off(annex, None, ledger, progress)
            if event_log.wait_for_end(log, timeout_s=0) is None:
                condor.run("condor_rm", cluster)


def _join_problem(annex: lease.Annex, outcome: create.Outcome, progress: Callable[[str], None]) -> str:
    for news in arrival.follow(annex, outcome.started.types):
        progress(f"{news.id} {news.text}")
        if news.joined is False:
            return news.text
    return ""


def _job_problem(log: Path) -> str:
    end = event_log.wait_for_end(log, JOB_WAIT_S)
    if end is None:
        return "the node joined, but the job did not finish: can nodes reach this access point?"
    return "" if end.get("ReturnValue") == 0 else f"the job failed: {' '.join(str(end).split())[:300]}"


def _submit(name: str, log: Path) -> str:
    """Queue the job, and return its cluster's id."""
    description = f"""
        executable = /bin/true
        transfer_executable = false
        should_transfer_files = YES
        requirements = Arch =!= undefined
        initialdir = {log.parent}
        log = {log}
        +TargetAnnexName = "{name}"
        queue
    """
    job_ids = condor.run(*condor.as_submitter(log.parent), "condor_submit", "-terse", stdin=dedent(description))
    return job_ids.partition(".")[0]
