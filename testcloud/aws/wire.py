"""EC2's query protocol, driven by botocore's model of the API."""

import functools
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from xml.sax.saxutils import escape

import botocore.session

ACCOUNT_ID = "123456789012"
REGION = "us-east-1"


class Refusal(Exception):
    def __init__(self, code: str, message: str = "", status: int = 400) -> None:
        self.code, self.message, self.status = code, message or code, status


@functools.cache
def operation(action: str) -> Any:
    return _model().operation_model(action)


@functools.cache
def _model() -> Any:
    return botocore.session.Session().get_service_model("ec2")


def parse(action: str, form: Mapping[str, str]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in form.items():
        *path, leaf = key.split(".")
        functools.reduce(lambda node, step: node.setdefault(step, {}), path, tree)[leaf] = value
    return dict(_parse(operation(action).input_shape, tree))


def render(action: str, reply: Mapping[str, Any]) -> str:
    shape = operation(action).output_shape
    return f"<{action}Response>{_render(shape, reply) if shape else ''}</{action}Response>"


def _parse(shape: Any, node: Any) -> Any:
    if shape.type_name == "structure":
        keys = {name: _query_name(name, member) for name, member in shape.members.items()}
        return {name: _parse(shape.members[name], node[key]) for name, key in keys.items() if key in node}
    if shape.type_name == "list":
        return [_parse(shape.member, node[index]) for index in sorted(node, key=int)]
    convert: Any = {"integer": int, "long": int, "double": float, "boolean": "true".__eq__}.get(shape.type_name, str)
    return convert(node)


def _query_name(name: str, shape: Any) -> str:
    spelled: str = shape.serialization.get("queryName") or shape.serialization.get("name", name)
    return spelled[0].upper() + spelled[1:]


def _render(shape: Any, value: Any) -> str:
    if shape.type_name == "structure":
        members = ((name, shape.members[name]) for name in value if value[name] is not None)
        return "".join(
            _element(member.serialization.get("name", name), member, value[name]) for name, member in members
        )
    if shape.type_name == "list":
        return "".join(_element(shape.member.serialization.get("name", "item"), shape.member, item) for item in value)
    if shape.type_name == "timestamp":
        return datetime.fromtimestamp(value, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    return str(value).lower() if isinstance(value, bool) else escape(str(value))


def _element(tag: str, shape: Any, value: Any) -> str:
    return f"<{tag}>{_render(shape, value)}</{tag}>"
