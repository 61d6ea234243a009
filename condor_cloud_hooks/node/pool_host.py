"""On a pool host: powers it off at its lease's end, which stops the instance and keeps its queue."""

import time

from ..annex import Tag, format_time, parse_time
from ..console import Event
from . import platforms, system
from .log import announce


def main() -> None:
    platform = platforms.detect()
    tags = platform.tags([Tag.LEASE_EXPIRES]) if platform else None
    lease = (tags or {}).get(Tag.LEASE_EXPIRES)
    if not lease or lease == "never":
        return
    end = parse_time(lease)
    if time.time() >= end:
        announce(Event.NOTE, f"stopping: the lease ended at {format_time(end)}")
        system.run("systemctl", "poweroff", "--no-block")


if __name__ == "__main__":
    main()
