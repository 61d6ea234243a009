"""Waiting for something to become true."""

import time
from collections.abc import Callable


def wait_for[T](what: str, check: Callable[[], T | None], timeout_s: float = 90, period_s: float = 0.3) -> T:
    give_up_at = time.monotonic() + timeout_s
    while not (result := check()):
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(period_s)
    return result
