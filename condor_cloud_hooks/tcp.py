"""A process's TCP connections, from /proc."""

import contextlib
import os
from pathlib import Path

_ESTABLISHED = "01"


def connections(pid: int) -> frozenset[str]:
    """The inodes of its established connections. Raises OSError once the process is gone."""
    opened = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It was closed meanwhile.
            opened.add(os.readlink(descriptor))
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = (line.split() for table in tables if table.exists() for line in table.read_text().splitlines())
    return frozenset(row[9] for row in rows if row[3] == _ESTABLISHED and f"socket:[{row[9]}]" in opened)
