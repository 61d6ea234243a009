"""HTCondor's own caps on running jobs. A node that is bought for jobs beyond them would stand idle."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import classad2

from .. import condor
from ..condor import CondorError
from .classads import number, text
from .jobs import accounting_group, concurrency_limits, group_and_parents
from .schedds import Schedd

_WAIT_S = 10
# Where the waiting groups' dynamic quotas add up to this, nearly all of a new node is theirs.
_MOST_OF_THE_POOL = 0.75
_OF_A_RUNNING_JOB = ("User", "AcctGroup", "AccountingGroup", "ConcurrencyLimits", "CpusProvisioned")


class CapSettings:
    """What the admins have set. Each part is read when it is first needed, and then kept."""

    def __init__(self) -> None:
        self.concurrency_limit = functools.cache(_concurrency_limit)
        self.user_limits = functools.cache(_user_limits)
        self.is_static = functools.cache(_has_static_quota)

    @functools.cached_property
    def accounts(self) -> dict[str, Any]:
        """The negotiator's groups and submitters, by lower-case name. Without a negotiator, back-off stands in."""
        with contextlib.suppress(CondorError):
            listed = condor.run("condor_userprio", "-negotiator", "-allusers", "-modular", "-long", timeout_s=_WAIT_S)
            return {text(ad, "Name").lower(): ad for ad in classad2.parseAds(listed)}
        return {}


class Caps:
    """Each cap goes by a name that is fit to show."""

    def __init__(self, settings: CapSettings, schedds: Sequence[Schedd]) -> None:
        self._settings, self._schedds = settings, {each.name: each for each in schedds}
        self._limits: dict[str, float] = {}
        # The share of the pool that each dynamic quota gives, and the CPUs of its smallest waiting job.
        self._dynamic: dict[str, tuple[float, float]] = {}

    def taken_by(self, schedd: str, job: Any, cpus: float) -> dict[str, float]:
        """How much of each cap one such job takes. Quotas and ceilings count CPUs, as SLOT_WEIGHT does by default."""
        where, user = self._schedds[schedd], text(job, "User")
        submitter = f"{group}@{user.partition('@')[2]}" if (group := text(job, "AccountingGroup")) else user
        ceiling = number(self._settings.accounts.get(submitter.lower(), {}), "Ceiling", -1.0)
        own_limit = self._settings.user_limits(where.address).get(user, math.inf)
        caps = {
            f"MAX_JOBS_RUNNING of the access point {schedd}": (1, where.max_jobs_running),
            f"MaxJobsRunning of the user {user} on {schedd}": (1, own_limit),
            f"the ceiling of the submitter {submitter}": (cpus, ceiling if ceiling >= 0 else math.inf),
            **{name: (cpus, limit) for name, limit in self._quotas(accounting_group(job), cpus).items()},
        }
        for name, amount in concurrency_limits(job).items():
            caps[f"the concurrency limit {name}"] = (amount, self._settings.concurrency_limit(name))
        self._limits |= {name: limit for name, (_, limit) in caps.items() if limit < math.inf}
        return {name: amount for name, (amount, limit) in caps.items() if limit < math.inf}

    def headroom(self, running: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, float]:
        """What the running jobs leave of the caps that `taken_by` has named so far."""
        limits, dynamic, used = dict(self._limits), dict(self._dynamic), dict.fromkeys(self._limits, 0.0)
        for schedd in running.keys() & self._schedds.keys() if limits else ():
            alike = Counter(tuple(str(job.get(name, "")) for name in _OF_A_RUNNING_JOB) for job in running[schedd])
            for values, count in alike.items():
                cpus = int(values[-1]) if values[-1].isdecimal() else 1
                for name, amount in self.taken_by(
                    schedd, dict(zip(_OF_A_RUNNING_JOB, values, strict=True)), cpus
                ).items():
                    used[name] = used.get(name, 0) + count * amount
        left = {name: limit - used[name] for name, limit in limits.items()}
        shares = sum(share for share, _ in dynamic.values())
        for name, (_, smallest_job) in dynamic.items():
            # Each new CPU adds to the quota. An empty pool has none, so a first job is always bought for.
            grown = left[name] / (1 - shares) if shares < _MOST_OF_THE_POOL else math.inf
            left[name] = max(grown, 0 if used[name] else smallest_job)
        return left

    def _quotas(self, group: str, cpus: float) -> dict[str, float]:
        """The quotas of the group, and of those above it, that take no surplus."""
        accounts = self._settings.accounts
        chain = [name for name in group_and_parents(group) if accounts.get(name, {}).get("IsAccountingGroup") is True]
        if chain and text(accounts[chain[-1]], "SurplusPolicy") == "regroup":
            return {}
        quotas, fixed, share = {}, math.inf, 1.0
        for name in chain:
            configured, cap = number(accounts[name], "ConfigQuota", 0.0), f"the quota of the group {name}"
            if not configured or configured > 1 or (configured == 1 and self._settings.is_static(name)):
                fixed = configured
            else:
                fixed, share = fixed * configured, share * configured
            if text(accounts[name], "SurplusPolicy") == "no":
                quotas[cap] = fixed if fixed < math.inf else number(accounts[name], "SubtreeQuota", 0.0)
                if fixed == math.inf:
                    self._dynamic[cap] = share, min(cpus, self._dynamic.get(cap, (share, cpus))[1])
        return quotas


def _negotiators_knob(*names: str) -> float | None:
    for name in names:
        with contextlib.suppress(CondorError, ValueError):
            return float(condor.run("condor_config_val", "-negotiator", name, timeout_s=_WAIT_S))
    return None


def _concurrency_limit(name: str) -> float:
    knobs = (f"{name}_LIMIT", f"CONCURRENCY_LIMIT_DEFAULT_{name.partition('.')[0]}", "CONCURRENCY_LIMIT_DEFAULT")
    return _negotiators_knob(*knobs) or 0


def _has_static_quota(group: str) -> bool:
    return _negotiators_knob(f"GROUP_QUOTA_{group}") is not None


def _user_limits(address: str) -> dict[str, float]:
    """Newer schedds keep a limit in each user's record."""
    with contextlib.suppress(CondorError):
        listed = condor.run("condor_qusers", "-name", address, "-long", timeout_s=_WAIT_S)
        limits = {text(ad, "User"): number(ad, "MaxJobsRunning", -1.0) for ad in classad2.parseAds(listed)}
        return {user: limit for user, limit in limits.items() if limit >= 0}
    return {}
