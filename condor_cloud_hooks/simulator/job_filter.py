"""--owner and --constraint, on the jobs of a trace."""

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import classad2

from ..planner import queue_file
from ..pool.slot_ads import admits_owner


class JobFilter:
    def __init__(self, constraint: str, owners: Collection[str], file: Path) -> None:
        self._constraint, self._owners, self._file = classad2.ExprTree(constraint or "true"), ",".join(owners), file
        names = (name.lower().removeprefix("my.") for name in classad2.ClassAd().externalRefs(self._constraint))
        self._wanted = [*names, "Owner", "User"] if constraint or owners else []
        self._judge = functools.lru_cache(10_000)(self._why_not)

    def why_not(self, ad: dict[str, Any]) -> str:
        """Empty if the job is served. The ad's names are in lower case."""
        return self._judge(queue_file.significant(ad, self._wanted))

    def _why_not(self, attributes: tuple[tuple[str, Any], ...]) -> str:
        ad = queue_file.ad_of(attributes, self._file, "condor_history")
        if not admits_owner(self._owners, ad):
            return "the annex does not admit their owner"
        return "" if self._constraint.eval(ad) is True else "they do not meet --constraint"
