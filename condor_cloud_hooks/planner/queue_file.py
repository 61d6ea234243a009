"""Waiting jobs from the output of `condor_q -json`."""

import functools
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import classad2
import htcondor2  # noqa: F401  It adds split(), stringListMember() and the like to ClassAds.

from ..annex import AnnexError
from ..pool.jobs import IDLE, JobGroup

MAX_FILE_BYTES = 2**30
_WANTED = ("RequestCpus", "RequestMemory", "RequestGpus", "RequestDisk", "Requirements", "JobStatus", "JobUniverse")
# What an attribute counts as where the file leaves it out.
_LEFT_OUT = {"JobStatus": IDLE, "RequestCpus": 1, "RequestMemory": 0, "RequestDisk": 0}
_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.DOTALL)


def read(file: Path) -> list[JobGroup]:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise AnnexError(
            f"{file} is over 1 GiB: add `-attributes {','.join(_WANTED)},MemoryUsage,ImageSize,DiskUsage` to condor_q"
        )
    # HTCondor passes a job's text on in whatever encoding it was submitted.
    text, decoder = file.read_text(encoding="utf-8-sig", errors="replace"), json.JSONDecoder(strict=False)
    alike: Counter[tuple[tuple[str, Any], ...]] = Counter()
    position = 0
    try:
        # Ads are read one at a time, and each access point of `condor_q -global` has a list of its own.
        while found := re.compile(r"[^\s,\[\]]").search(text, position):
            ad, position = decoder.raw_decode(text, found.start())
            if not isinstance(ad, dict):
                raise json.JSONDecodeError("Expecting a job's ad", text, found.start())
            alike[_significant({name.lower(): value for name, value in ad.items()})] += 1
        if text.lstrip().startswith("[") and not text[position:].strip().endswith("]"):
            raise json.JSONDecodeError("It is cut off", text, len(text))
    except json.JSONDecodeError as error:
        raise AnnexError(f"{file}, line {error.lineno}: {error.msg}; write it again with `condor_q -json`") from None
    except RecursionError:
        raise AnnexError(f"{file} is not the output of `condor_q -json`") from None
    return [JobGroup(_ad(attributes, file), count) for attributes, count in alike.items()]


def _significant(ad: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The requests and requirements, and whatever they refer to."""
    names, kept = [name.lower() for name in _WANTED], {}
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


def _ad(attributes: tuple[tuple[str, Any], ...], file: Path) -> Any:
    ad = classad2.ClassAd(_LEFT_OUT)
    for name, value in attributes:
        try:
            if name == "jobstatus" and type(value) is not int:  # The job would be passed over in silence.
                raise ValueError(value)
            expression = isinstance(value, str) and _EXPRESSION.fullmatch(value)
            ad[name] = classad2.ExprTree(expression[1]) if expression else value
        except (classad2.ClassAdException, OverflowError, ValueError):
            raise AnnexError(
                f"{file}: a job's {name} is damaged ({str(value)[:60]!a}); write it again with `condor_q -json`"
            ) from None
    return ad
