"""The API's one endpoint: it records each call, injects faults, checks IAM, and hands the call on."""

import fnmatch
import io
import json
import logging
import re
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from xml.sax.saxutils import escape

import boto3
from moto.iam.models import iam_backends
from moto.moto_api._internal.models import moto_api_backend
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from . import iam, prices, rules, stacks, wire
from .account import CUSTOMER_KEY, Account
from .ec2 import Ec2
from .functions import Function
from .records import Record
from .wire import ACCOUNT_ID, REGION, Refusal

ROLE_KEY_PREFIX = "ROLE."
# Calls with this session token are not recorded, and meet no injected fault.
UNSEEN = "unseen"
# The body and status for each request. The types never change, and moto takes seconds to list them.
_TYPE_LISTINGS: dict[bytes, tuple[bytes, int]] = {}
_ADMINISTRATOR = {"Statement": [{"Action": "*", "Resource": "*"}]}


@dataclass
class Call:
    address: str
    service: str
    action: str
    key: str
    at: float = field(default_factory=time.time)
    took_s: float = 0


class Aws:
    def __init__(self, address: str, power_on: Callable[[Record], None]) -> None:
        self.account = Account()
        self.ec2 = Ec2(self.account, power_on)
        self.calls: list[Call] = []
        # Each may raise a Refusal: before the call has any effect, or after it had, as when a reply is lost.
        self.before_call: Callable[[Call], object] = lambda call: None
        self.after_call: Callable[[Call], object] = lambda call: None
        # By access key. Any other key is an administrator's.
        self.policies: dict[str, dict[str, Any]] = {}
        self.parameters: dict[str, str] = {}
        self.unpriced: set[str] = set()
        self.group_capacity: dict[str, int] = {}
        self.lock = threading.RLock()
        # Held during each scheduled run, so that an older run never reports after a newer one.
        self.running_functions = threading.Lock()
        moto_api_backend.reset()
        self._moto = DomainDispatcherApplication(create_backend_app)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server(address, 0, self._serve, threaded=True)
        self.endpoint = f"http://{address}:{self._server.port}"
        # The server calls this after every request, and twice a second.
        self._server.service_actions = self.ec2.note_consoles  # type: ignore[method-assign]
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._session = boto3.Session(region_name=REGION)
        self._clients: dict[tuple[str, str], Any] = {}

    def client(self, service: str, key: str = "admin") -> Any:
        with self.lock:
            if (service, key) not in self._clients:
                keys = {"aws_access_key_id": key, "aws_secret_access_key": "secret"}
                self._clients[service, key] = self._session.client(service, endpoint_url=self.endpoint, **keys)
            return self._clients[service, key]

    def environment(self, key: str) -> dict[str, str]:
        keys = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": "secret"}
        return keys | {"AWS_ENDPOINT_URL": self.endpoint, "AWS_DEFAULT_REGION": REGION}

    def fail(
        self,
        wanted: Callable[[Call], object],
        code: str = "InternalError",
        status: int = 500,
        times: int = 10**9,
        after: bool = False,
        message: str = "",
    ) -> None:
        left = iter(range(times))

        def hook(call: Call) -> None:
            if wanted(call) and next(left, None) is not None:
                raise Refusal(code, message, status)

        setattr(self, "after_call" if after else "before_call", hook)

    def attach_policy(self, key: str, policy: dict[str, Any], kind: str = "managed") -> None:
        rules.check_policy(policy, kind)
        self.policies[key] = policy

    def close(self) -> None:
        self._server.shutdown()

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()
        scope = re.search(r"Credential=([^/]*)/\d+/[^/]*/([^/]*)/", request.headers.get("Authorization", ""))
        key, service = scope.groups() if scope else ("", "s3")
        action = request.headers.get("X-Amz-Target", "").rpartition(".")[2] or request.values.get(
            "Action", request.method
        )
        dry_run = service == "ec2" and request.values.get("DryRun") == "true"
        call = Call(request.remote_addr or "", service, f"DryRun{action}" if dry_run else action, key)
        seen = request.headers.get("X-Amz-Security-Token") != UNSEEN
        try:
            if seen:
                self.calls.append(call)
                self.before_call(call)
            if service == "lambda" and request.path.endswith("/invocations"):
                response = self._invoke(call, request)
            else:
                with self.lock:
                    response = self._answer(call, request)
            if seen:
                self.after_call(call)
        except Refusal as refusal:
            response = _error(request, service, refusal)
        call.took_s = time.time() - call.at
        return response(environ, start_response)

    def _answer(self, call: Call, request: Request) -> Response:
        if call.service == "ec2":
            return self._answer_ec2(call, request)
        self._authorize(call, iam.other_needs(call.service, call.action, request))
        if call.service in ("freetier", "servicequotas", "kms"):
            return Response(json.dumps(getattr(self.account, call.action)(request.get_json(force=True))))
        if call.action in ("CreateStack", "UpdateStack"):
            stacks.check_template(request.values)
            response = self._ask_moto(request)
            if response.status_code == 200:
                stacks.apply_role_policies(request.values["StackName"])
            return response
        if call.service == "pricing":
            return Response(json.dumps(prices.get_products(request.get_json(force=True), self.unpriced)))
        if call.action == "GetParameter" and (name := request.get_json(force=True)["Name"]) in self.parameters:
            return Response(json.dumps({"Parameter": {"Value": self.parameters[name]}}))
        if call.action == "TerminateInstanceInAutoScalingGroup":
            record = self.ec2.records[request.values["InstanceId"]]
            lower = request.values["ShouldDecrementDesiredCapacity"] == "true"
            self.group_capacity[record.tags["aws:autoscaling:groupName"]] -= lower
            return Response(f"<Response><{call.action}Result/></Response>")
        return self._ask_moto(request)

    def _answer_ec2(self, call: Call, request: Request) -> Response:
        action = request.values["Action"]
        parsed = wire.parse(action, request.values)
        self.ec2.connect_default_vpc()
        rules.check_request(action, parsed)
        self._authorize(call, iam.ec2_needs(self.ec2, action, parsed))
        if action == "DescribeInstanceTypes":
            return self._describe_instance_types(request)
        if not hasattr(self.ec2, action):
            return self._ask_moto(request)
        uses_customer_key = self.account.disk_key == CUSTOMER_KEY
        self.ec2.caller_may_use_disk_key = not (
            uses_customer_key and self._denial(call, iam.disk_key_needs(CUSTOMER_KEY))
        )
        return Response(wire.render(action, self.ec2.call(action, parsed)))

    def _describe_instance_types(self, request: Request) -> Response:
        if request.get_data() not in _TYPE_LISTINGS:
            response = self._ask_moto(request)
            _TYPE_LISTINGS[request.get_data()] = response.get_data(), response.status_code
        return Response(*_TYPE_LISTINGS[request.get_data()])

    def _invoke(self, call: Call, request: Request) -> Response:
        with self.lock:  # Not for the run itself, which calls the API.
            self._authorize(call, iam.other_needs(call.service, call.action, request))
            function = Function.find(request.path.split("/")[-2])
        if self.account.lambda_throttled:
            raise Refusal("TooManyRequestsException", "Rate Exceeded.", 429)
        run = function.run(self.environment(ROLE_KEY_PREFIX + function.role))
        if not run.returncode:
            return Response("null")
        failure = json.dumps({"errorMessage": run.stderr.splitlines()[-1]})
        return Response(failure, headers={"X-Amz-Function-Error": "Unhandled"})

    def _ask_moto(self, request: Request) -> Response:
        return Response.from_app(self._moto, request.environ | {"wsgi.input": io.BytesIO(request.get_data())}, True)

    def _authorize(self, call: Call, needs: Iterable[iam.Need]) -> None:
        if message := self._denial(call, needs):
            raise Refusal("UnauthorizedOperation" if call.service == "ec2" else "AccessDenied", message, 403)

    def _denial(self, call: Call, needs: Iterable[iam.Need]) -> str:
        """IAM's words for the first need that is not met."""
        if call.key.startswith(ROLE_KEY_PREFIX):
            role = iam_backends[ACCOUNT_ID]["global"].get_role(call.key.removeprefix(ROLE_KEY_PREFIX))
            policies = [json.loads(text) if isinstance(text, str) else text for text in role.policies.values()]
        elif call.key in self.policies:
            policies = [self.policies[call.key]]
        elif self.account.denied_by_organization:
            policies = [_ADMINISTRATOR]
        else:
            return ""
        for need in needs:
            refused = f"User: {call.key} is not authorized to perform: {need[0]} on resource: {need[1]}"
            if any(fnmatch.fnmatchcase(need[0], denied) for denied in self.account.denied_by_organization):
                return f"{refused} with an explicit deny in a service control policy"
            if not any(iam.allows(policy, need) for policy in policies):
                return f"{refused} because no identity-based policy allows the {need[0]} action"
        return ""


def _error(request: Request, service: str, refusal: Refusal) -> Response:
    if "X-Amz-Target" in request.headers or service == "lambda":
        return Response(json.dumps({"__type": refusal.code, "message": refusal.message}), refusal.status)
    error = f"<Error><Code>{refusal.code}</Code><Message>{escape(refusal.message)}</Message></Error>"
    wrappers = {"s3": "{}", "ec2": "<Response><Errors>{}</Errors></Response>"}
    return Response(wrappers.get(service, "<ErrorResponse>{}</ErrorResponse>").format(error), refusal.status)
