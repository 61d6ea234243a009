"""Jobs from the output of `condor_q -json` or `condor_history -json`."""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import classad2
import htcondor2  # noqa: F401  It adds split(), stringListMember() and the like to ClassAds.

from ..annex import AnnexError
from ..pool.jobs import IDLE, JobGroup

MAX_FILE_BYTES = 2**30
NEEDS = ("RequestCpus", "RequestMemory", "RequestGpus", "RequestDisk", "Requirements")
_WANTED = (*NEEDS, "JobStatus", "JobUniverse", "User", "Owner", "Cmd", "JobBatchName", "MaxRuntime")
# What an attribute counts as where the file leaves it out.
_LEFT_OUT = {"JobStatus": IDLE, "RequestCpus": 1, "RequestMemory": 0, "RequestDisk": 0}
_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.DOTALL)


def read(file: Path) -> list[JobGroup]:
    alike = Counter(map(significant, ads(file, "condor_q", _WANTED)))
    return [JobGroup(ad_of(attributes, file), count) for attributes, count in alike.items()]


def ads(file: Path, tool: str, wanted: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Read what the tool printed with -json, one ad at a time. The attributes' names are put in lower case."""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise AnnexError(
            f"{file} is over 1 GiB: add `-attributes {','.join(wanted)},MemoryUsage,ImageSize,DiskUsage` to {tool}"
        )
    # HTCondor passes a job's text on in whatever encoding it was submitted.
    text, decoder = file.read_text(encoding="utf-8-sig", errors="replace"), json.JSONDecoder(strict=False)
    position = 0
    try:
        # Each access point of `condor_q -global` has a list of its own.
        while found := re.compile(r"[^\s,\[\]]").search(text, position):
            ad, position = decoder.raw_decode(text, found.start())
            if not isinstance(ad, dict):
                raise json.JSONDecodeError("Expecting a job's ad", text, found.start())
            yield {name.lower(): value for name, value in ad.items()}
        if text.lstrip().startswith("[") and not text[position:].strip().endswith("]"):
            raise json.JSONDecodeError("It is cut off", text, len(text))
    except json.JSONDecodeError as error:
        raise AnnexError(f"{file}, line {error.lineno}: {error.msg}; write it again with `{tool} -json`") from None
    except RecursionError:
        raise AnnexError(f"{file} is not the output of `{tool} -json`") from None


def significant(ad: dict[str, Any], wanted: Sequence[str] = _WANTED) -> tuple[tuple[str, Any], ...]:
    """The wanted attributes, and whatever they refer to."""
    names, kept = [name.lower() for name in wanted], {}
    while names:
        if (name := names.pop()) not in kept and isinstance(value := ad.get(name), str | int | float):
            kept[name] = value
            if isinstance(value, str):
                names += _references(value)
    return tuple(kept.items())


@functools.lru_cache(maxsize=10_000)
def _references(value: str) -> tuple[str, ...]:
    if not (expression := _EXPRESSION.fullmatch(value)):
        return ()
    try:
        names = classad2.ClassAd().externalRefs(classad2.ExprTree(expression[1]))
    except (classad2.ClassAdException, ValueError):  # It is named as damaged once its ad is made.
        return ()
    return tuple(name.lower().removeprefix("my.") for name in names)


def ad_of(attributes: tuple[tuple[str, Any], ...], file: Path, tool: str = "condor_q") -> Any:
    ad = classad2.ClassAd(_LEFT_OUT)
    for name, value in attributes:
        try:
            if name == "jobstatus" and type(value) is not int:  # The job would be passed over in silence.
                raise ValueError(value)
            expression = isinstance(value, str) and _EXPRESSION.fullmatch(value)
            ad[name] = classad2.ExprTree(expression[1]) if expression else value
        except (classad2.ClassAdException, OverflowError, ValueError):
            raise AnnexError(
                f"{file}: a job's {name} is damaged ({str(value)[:60]!a}); write it again with `{tool} -json`"
            ) from None
    return ad
