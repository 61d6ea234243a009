"""On which types a job would run, by the ads that their nodes are expected to have."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import classad2
import numpy as np

from ..annex import CONDOR_ARCH, MEMORY_STEP_MIB, Tag
from ..ledger.autoscaler_rows import Prospect
from ..planner import fit, planner
from ..planner.model import Size
from ..pool import clauses
from ..pool.jobs import JobGroup
from ..pool.slot_ads import admits_owner, matches
from .expected_ads import ExpectedAds
from .snapshot import Match, Mismatch

# condor_submit adds these. The sizes answer them, without an evaluation for each type.
_REQUEST_CLAUSE = re.compile(r"(?i)TARGET\.(Cpus|Memory|Disk|GPUs) >= (MY\.)?Request\1")
_OF_A_SIZE = re.compile(r"(total(slot)?|detected)?(cpus|memory|gpus)|availablegpus")
_DISKS = ("Disk", "TotalDisk", "TotalSlotDisk")
_LONGEST_DOUBT = 200
_KEPT_ANSWERS = 20_000
NO_MATCH = Mismatch("their requirements match no node of this annex")


class Matcher:
    def __init__(self, expected: ExpectedAds, constraint: str = "") -> None:
        self.expected, self._catalog = expected, expected.catalog
        self._constraint = classad2.ExprTree(constraint or "true")
        self._start_goes_by, of_job = expected.start_references()
        of_job |= {name.lower().removeprefix("my.") for name in classad2.ClassAd().externalRefs(self._constraint)}
        # The queue's reader has to tell jobs apart by these too.
        self.job_attributes = sorted(filter(str.isidentifier, of_job))
        self._names = np.array([each.type for each in self._catalog.candidates])
        self._slot_sizes = np.array([expected.slots[name][0][:3] for name in self._names]).reshape(-1, 3)
        self._classes: dict[tuple[bool, bool], list[list[str]]] = {}
        self._answers: dict[str, Match | Mismatch] = {}

    def match(self, group: JobGroup) -> Match | Mismatch:
        if group.signature not in self._answers or "time" in group.signature.lower().replace("runtime", ""):
            if len(self._answers) > _KEPT_ANSWERS:
                self._answers.clear()
            self._answers[group.signature] = self._match(group)
        return self._answers[group.signature]

    def not_ours(self, job: Any) -> Mismatch | None:
        tags = self.expected.tags
        if job.get("TargetAnnexName") not in (None, tags[Tag.NAME]):
            return Mismatch("they name another annex", Prospect.NOT_ITS_OWN)
        if not admits_owner(tags.get(Tag.OWNERS, ""), job):
            return Mismatch("the annex does not admit their owner", Prospect.NOT_ITS_OWN)
        if self._constraint.eval(job) is not True:
            return Mismatch("they do not meet the autoscaler's --constraint", Prospect.NOT_ITS_OWN)
        return None

    def _match(self, group: JobGroup) -> Match | Mismatch:
        if problem := fit.request_problem(group):
            return Mismatch(problem)
        own_size = fit.size_of(group)
        size = own_size or fit.least_size_of(group)
        enough = np.column_stack([self._slot_sizes >= size[:3], self._catalog.has_enough(size)[:, 3]])
        if not enough.all(axis=1).any():
            return Mismatch(planner.why_nothing_fits(enough))
        job = _Side(group.ad, drops_requests=own_size is not None)
        sure, untried, doubts = self._types_for(job, frozenset(self._names[enough.all(axis=1)].tolist()))
        if not sure | untried:
            return NO_MATCH
        if not size.gpus and not self._catalog.without_gpus(sure | untried):
            return Mismatch("only GPU types fit them, and those are bought only for jobs with request_gpus")
        alone = own_size is None or self.expected.is_static
        packed = Size(1, MEMORY_STEP_MIB, size.gpus, size.disk_mib) if alone else size
        doubt = " && ".join(doubts)[:_LONGEST_DOUBT]
        return Match(
            size, packed, sure, untried, doubt, self._least_disk_mib(job, min(sure or untried), size), own_size is None
        )

    def _types_for(self, job: "_Side", fitting: frozenset[str]) -> tuple[frozenset[str], frozenset[str], list[str]]:
        """Those that match, those that may, and the clauses that leave it open."""
        sure, untried, doubts = set(), set(), set()
        for alike in self._alike_for(job.references | self._start_goes_by):
            if names := [name for name in alike if name in fitting]:
                if matches(job.ad, self.expected.own_ad(names[0])):
                    sure.update(names)
                elif open_clauses := self._open_clauses(job, names[0]):
                    untried.update(names)
                    doubts.update(open_clauses)
        return frozenset(sure), frozenset(untried), sorted(doubts)

    def _alike_for(self, references: set[str]) -> list[list[str]]:
        """Group the types whose ads agree in these attributes, so that one of each group answers for all."""
        key = by_size, by_name = any(map(_OF_A_SIZE.fullmatch, references)), "cloudvmtype" in references
        if key not in self._classes:
            classes = defaultdict(list)
            for each in self._catalog.candidates:
                size = (each.cpus, self.expected.slots[each.type][0][:3])
                alike = (
                    CONDOR_ARCH[each.arch],
                    self.expected.source_of(each.type),
                    by_size and size,
                    by_name and each.type,
                )
                classes[alike].append(each.type)
            self._classes[key] = list(classes.values())
        return self._classes[key]

    def _open_clauses(self, job: "_Side", name: str) -> list[str]:
        """The clauses about what is unknown of the type, if all the others hold."""

        def is_unknown(attribute: str) -> bool:
            return self.expected.is_unknown(name, attribute)

        machine = classad2.ClassAd(str(self.expected.own_ad(name)))
        start = _Side(machine, expression="Start")
        of_job = job.about(is_unknown)
        of_start = [
            each for each in start.about(lambda each: each not in job.ad and is_unknown(each)) if "MY.Annex" not in each
        ]
        relaxed = classad2.ClassAd(str(job.ad))
        relaxed["Requirements"], machine["Start"] = job.without(of_job), start.without(of_start)
        return [*of_job, *of_start] if (of_job or of_start) and matches(relaxed, machine) else []

    def _least_disk_mib(self, job: "_Side", name: str, size: Size) -> int:
        """For requirements that ask for more disk than the job's request."""
        if not job.references & {each.lower() for each in _DISKS}:
            return 0
        machine = classad2.ClassAd(str(self.expected.own_ad(name)))
        about_disk = classad2.ClassAd(str(job.ad))
        about_disk["Requirements"] = classad2.ExprTree(clauses.join(job.about(lambda each: each.endswith("disk"))))

        def is_enough(mib: int) -> bool:
            machine.update({**dict.fromkeys(_DISKS, mib * 1024), "Requirements": True})
            return matches(about_disk, machine)

        steps = range(size.disk_mib, self._catalog.by_type[name].size.disk_mib + 1, 1024)
        found = 0 if is_enough(size.disk_mib) else bisect.bisect_left(steps, True, key=is_enough)
        return steps[found] - size.disk_mib if found < len(steps) else 0


class _Side:
    """An ad, with the clauses of its requirements and what each asks of the other side, in lower case."""

    def __init__(self, ad: Any, drops_requests: bool = False, expression: str = "Requirements") -> None:
        written = clauses.split(repr(ad.lookup(expression))) if expression in ad else ()
        kept = [clause for clause in written if not (drops_requests and _REQUEST_CLAUSE.fullmatch(clause))]
        self._asks = {clause: _references(ad, clause) for clause in kept}
        self.references = set().union(*self._asks.values())
        self.ad = classad2.ClassAd(str(ad))
        if expression in ad:
            self.ad[expression] = self.without(())

    def about(self, is_wanted: Callable[[str], bool]) -> list[str]:
        return [clause for clause, names in self._asks.items() if any(map(is_wanted, names))]

    def without(self, dropped: Sequence[str]) -> Any:
        return classad2.ExprTree(clauses.join([clause for clause in self._asks if clause not in dropped]))


def _references(ad: Any, clause: str) -> set[str]:
    own = {name.lower() for name in re.findall(r"(?i)\bMY\.(\w+)", clause)}
    names = {name.lower() for name in ad.externalRefs(classad2.ExprTree(clause))} - own
    return {name.removeprefix("target.") for name in names}
