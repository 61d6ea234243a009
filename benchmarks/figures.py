"""What every section yields, and how it words a sample."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from testcloud.host import Host

# The figure, this product's value and, where there is one, the peer's.
Rows = Iterator[tuple[str, ...]]
# docs/promises.md: a node powers off, or signals its jobs, this soon after a deadline or a notice.
PROMISED_S = 3


def require_promise(what: str, seconds: Sequence[float]) -> None:
    """The tests share a busy machine and allow more, so the promised time itself is checked here."""
    if max(seconds) > PROMISED_S:
        raise SystemExit(f"{what} took {max(seconds):.1f} s, and {PROMISED_S} s are promised.")


def not_run(behaviour: str) -> str:
    """Mark a peer's entry that is no measurement."""
    return f"not run, but read from the source: {behaviour}"


def spread(seconds: Sequence[float], digits: int = 1) -> str:
    return f"{statistics.mean(seconds):.{digits}f} s ({min(seconds):.{digits}f} to {max(seconds):.{digits}f})"


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{statistics.mean(theirs) / statistics.mean(ours):.1f}x"


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def usage(host: Host, module: str) -> tuple[float, float]:
    """The CPU seconds, with those of its children, and the resident MB of the process that runs a module."""
    fields = host.run(f"cat /proc/$(pgrep -of '[{module[0]}]{module[1:]}')/stat").rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / 100, int(fields[21]) * 4096 / 1e6
