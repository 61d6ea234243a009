"""Checks that an account and a pool are ready for each other."""

import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from textwrap import dedent

from .. import condor
from ..annex import AnnexError, Finding
from ..aws import storage
from ..aws.account import Account
from ..aws.errors import AWS_ERRORS, explain
from ..aws.permissions import user_prefix
from ..pool import tokens
from ..pool.site import Site
from . import arrival, create, lease, reach
from .preflight import Preflight
from .request import DEFAULT_MAX_DURATION_S

LIVE_LEASE_S = 20 * 60
LIVE_JOB_WAIT_S = 300


def examine(account: Account, site: Site, checks: Preflight) -> Iterator[Finding]:
    """One cause fails every step that needs it, and is reported for the first of them only."""
    problems: set[str] = set()
    for finding in _findings(account, site, checks):
        if finding.problem not in problems:
            yield finding
        problems.update(filter(None, [finding.problem]))


def firewall_rules(account: Account, site: Site, checks: Preflight) -> Iterator[str]:
    for endpoint in (*reach.collectors(site), *reach.access_points()):
        sources = ", ".join(reach.sources(account, checks.subnets.result(), endpoint))
        yield f"TCP {endpoint.host} port {endpoint.port}: {endpoint.what}, from {sources}"


def _findings(account: Account, site: Site, checks: Preflight) -> Iterator[Finding]:
    steps = checks.steps()
    yield (credentials := _finding("AWS credentials", lambda: account.identity))
    if not credentials.problem:
        for subject, step in steps.items():
            yield _finding(subject, step.result)
        yield _finding("bucket", lambda: _try_bucket(account, checks.stack.result().bucket, site.user))
    yield (collector := _finding("collector", lambda: (reach.collectors(site), reach.access_points())))
    if collector.problem:
        return
    yield _finding("token", lambda: tokens.issue(site, time.time() + DEFAULT_MAX_DURATION_S))
    if checks.subnets.exception() is None:
        for endpoint in (*reach.collectors(site), *reach.access_points()):
            yield _finding(f"address of {endpoint.what}", partial(_require_route, account, checks, endpoint))


def run_one_job(account: Account, site: Site, request: create.Request, progress: Callable[[str], None]) -> Finding:
    name = f"check-{secrets.token_hex(3)}"
    request = replace(request, name=name, duration_s=LIVE_LEASE_S, max_duration_s=LIVE_LEASE_S, idle_s=LIVE_JOB_WAIT_S)
    annex, plan = lease.Annex(account, site.pool, site.user, name), create.plan(account, site, request)
    with tempfile.TemporaryDirectory() as folder:
        log, cluster = _submit(name, Path(folder))
        outcome = None
        try:
            outcome = create.launch(account, site, plan)
            _raise(outcome.shortfall)
            for id, message, joined in arrival.follow(annex, outcome.started.types):
                progress(f"{id} {message}")
                _raise(message if joined is False else "")
            condor.run("condor_wait", "-wait", str(LIVE_JOB_WAIT_S), str(log), timeout_s=LIVE_JOB_WAIT_S + 30)
            _raise("" if "return value 0" in log.read_text() else f"the job failed: {log.read_text()[-300:]}")
        except condor.CondorError:
            return Finding(
                "live job", "the node joined, but the job did not finish: can nodes reach this access point?"
            )
        except AnnexError as error:
            return Finding("live job", str(error))
        finally:
            if outcome and outcome.started.types:
                lease.turn_off(annex, None, progress)
            if "Job terminated" not in log.read_text():
                condor.run("condor_rm", cluster)
    return Finding("live job")


def _submit(name: str, folder: Path) -> tuple[Path, str]:
    log = folder / "job.log"
    description = f"""
        executable = /bin/true
        transfer_executable = false
        should_transfer_files = YES
        requirements = Arch =!= undefined
        initialdir = {folder}
        log = {log}
        +TargetAnnexName = "{name}"
        queue
    """
    return log, condor.run(
        *condor.as_submitter(folder), "condor_submit", "-terse", stdin=dedent(description)
    ).partition(".")[0]


def _require_route(account: Account, checks: Preflight, endpoint: reach.Endpoint) -> None:
    reach.reaching(account, checks.subnets.result(), [endpoint]).require_any()


def _try_bucket(account: Account, bucket: str, user: str) -> None:
    storage.put(account, bucket, key := f"{user_prefix(user)}check", b"")
    storage.delete(account, bucket, [key])


def _raise(problem: str) -> None:
    if problem:
        raise AnnexError(problem)


def _finding(subject: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except AnnexError as error:
        return Finding(subject, str(error))
    except AWS_ERRORS as error:
        return Finding(subject, explain(error))
    return Finding(subject)
