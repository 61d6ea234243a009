"""Runs the stack's Lambda function, from the code and with the role that the stack gave it, on its rule's timer."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable

from moto.awslambda.models import lambda_backends
from moto.cloudformation.models import cloudformation_backends
from moto.events.models import events_backends

from .front import ROLE_KEY_PREFIX, Aws
from .wire import ACCOUNT_ID, REGION

PERIOD_S = 60


def run_functions(aws: Aws) -> list[subprocess.CompletedProcess[str]]:
    return [
        subprocess.run([sys.executable, "-I", "-"], input=script, env=env, capture_output=True, text=True)
        for script, env in _scheduled(aws)
    ]


def _scheduled(aws: Aws) -> list[tuple[str, dict[str, str]]]:
    """Each scheduled function's script and environment. Read behind the API, where no injected fault reaches."""
    found = []
    with aws.lock:  # A stack is never seen half made.
        rules = events_backends[ACCOUNT_ID][REGION].event_buses["default"].rules.values()
        for arn in [target["Arn"] for rule in rules if rule.state == "ENABLED" for target in rule.targets]:
            function = lambda_backends[ACCOUNT_ID][REGION].get_function(arn)
            template = json.loads(cloudformation_backends[ACCOUNT_ID][REGION].get_stack("condor-cloud").template)
            code = template["Resources"]["Sweeper"]["Properties"]["Code"]["ZipFile"]
            env = aws.environment(ROLE_KEY_PREFIX + function.role.rpartition("/")[2]) | function.environment_vars
            found.append((f"{code}\n{function.handler.removeprefix('index.')}({{}}, None)\n", env))
    return found


def start(aws: Aws) -> Callable[[], None]:
    """Returns what stops it. That waits for a run under way, which needs the API."""
    stopped = threading.Event()

    def tick() -> None:
        while not stopped.wait(PERIOD_S):
            run_functions(aws)

    def stop() -> None:
        stopped.set()
        timer.join()

    (timer := threading.Thread(target=tick, daemon=True)).start()
    return stop
