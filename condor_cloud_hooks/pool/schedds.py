"""The pool's schedds, and the jobs that they say are running. It needs no collector, once their addresses are known."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from .. import condor
from ..condor import CondorError
from . import slots
from .classads import number
from .jobs import IN_A_SLOT_NOW, NOT_IN_A_SLOT, PACING_ATTRIBUTES

_ATTRIBUTES = (
    *"GlobalJobId RemoteHost User AcctGroup AccountingGroup CpusProvisioned ConcurrencyLimits JobUniverse".split(),  # noqa: SIM905
    *("JobCurrentStartDate", "MaxRuntime", *PACING_ATTRIBUTES),
)


class Schedd(NamedTuple):
    name: str
    # Ask it by this, as its name need not resolve. Empty for this machine's.
    address: str
    machine: str = ""
    max_jobs_running: float = math.inf


class RunningJobs(NamedTuple):
    # By the name of each schedd that answered.
    by_schedd: dict[str, list[dict[str, Any]]]
    # Likewise for the others.
    problems: dict[str, str]


def find() -> list[Schedd]:
    ads = slots.query("schedd", "true", ["Name", "MyAddress", "Machine", "MaxJobsRunning"])
    return [
        Schedd(ad["Name"], ad["MyAddress"], ad.get("Machine", ""), number(ad, "MaxJobsRunning", math.inf)) for ad in ads
    ]


def running_jobs(addresses: Mapping[str, str]) -> RunningJobs:
    """Ask the schedds side by side, so that one that hangs costs its time once."""
    running = RunningJobs({}, {})
    with ThreadPoolExecutor() as threads:
        answers = {name: threads.submit(_running_on, address) for name, address in addresses.items()}
    for name, answer in answers.items():
        try:
            running.by_schedd[name] = answer.result()
        except CondorError as error:
            running.problems[name] = unanswered(name, error)
    return running


def unanswered(name: str, error: CondorError) -> str:
    return f"the access point {name} does not answer: {error}"


def _running_on(address: str) -> list[dict[str, Any]]:
    constraint = " || ".join(f"JobStatus == {status}" for status in IN_A_SLOT_NOW)
    asked = ("-allusers", "-json", "-constraint", constraint, "-attributes", ",".join(_ATTRIBUTES))
    ads = condor.parse_json(condor.run("condor_q", *(("-address", address) if address else ()), *asked))
    return [ad for ad in ads if ad.get("JobUniverse") not in NOT_IN_A_SLOT]
