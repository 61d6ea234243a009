"""The journal, and the console: all that is left to read once an instance has ended."""

import contextlib
import os
import syslog

from ..console import PREFIX, Event, Message, printable


def log(message: str) -> None:
    syslog.openlog(PREFIX, syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(syslog.LOG_NOTICE, printable(message))


def announce(event: Event, detail: str = "") -> None:
    """Log, and write to the console, where the cloud keeps it. Needs root."""
    message = Message(event, detail)
    log(str(message))
    with contextlib.suppress(OSError):  # A stuck console must not keep an instance alive.
        console = os.open("/dev/console", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
        with open(console, "w") as file:
            file.write(f"\n{message.line}\n")
