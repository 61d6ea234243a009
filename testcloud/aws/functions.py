"""Runs the stack's Lambda function, from the code and with the role that the stack gave it."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from moto.awslambda.models import lambda_backends

from . import stacks
from .wire import ACCOUNT_ID, REGION


@dataclass(frozen=True)
class Function:
    script: str
    role: str
    environment: dict[str, str]

    @classmethod
    def find(cls, name_or_arn: str) -> Function:
        function = lambda_backends[ACCOUNT_ID][REGION].get_function(name_or_arn)
        template = json.loads(stacks.find("condor-cloud").template)
        code = template["Resources"]["Sweeper"]["Properties"]["Code"]["ZipFile"]
        script = f"{code}\n{function.handler.removeprefix('index.')}({{}}, None)\n"
        return cls(script, function.role.rpartition("/")[2], function.environment_vars)

    def run(self, credentials: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
        env = {**credentials, **self.environment}
        return subprocess.run([sys.executable, "-I", "-"], input=self.script, env=env, capture_output=True, text=True)
