"""Runs the stack's Lambda function on its rule's timer."""

import subprocess
import threading
from collections.abc import Callable

from moto.events.models import events_backends

from .front import ROLE_KEY_PREFIX, UNSEEN, Aws
from .functions import Function
from .wire import ACCOUNT_ID, REGION

PERIOD_S = 60


def run_functions(aws: Aws, unseen: bool = False) -> list[subprocess.CompletedProcess[str]]:
    """With `unseen`, their calls are not recorded, and meet no injected fault."""
    with aws.lock:  # A stack is never seen half made.
        rules = events_backends[ACCOUNT_ID][REGION].event_buses["default"].rules.values()
        due = [Function.find(target["Arn"]) for rule in rules if rule.state == "ENABLED" for target in rule.targets]
    token = {"AWS_SESSION_TOKEN": UNSEEN} if unseen else {}
    with aws.running_functions:
        if aws.account.lambda_throttled:
            return []
        return [function.run(aws.environment(ROLE_KEY_PREFIX + function.role) | token) for function in due]


def start(aws: Aws) -> Callable[[], None]:
    """Returns what stops it. That waits for a run under way, which needs the API."""
    stopped = threading.Event()

    def tick() -> None:
        while not stopped.wait(PERIOD_S):
            # The timer fires during any test, and must not use up that test's faults or add to its calls.
            run_functions(aws, unseen=True)

    def stop() -> None:
        stopped.set()
        timer.join()

    (timer := threading.Thread(target=tick, daemon=True)).start()
    return stop
