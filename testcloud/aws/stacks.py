"""What moto's CloudFormation leaves out: a template's limits, and updates to a role's policies and to inline code."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from moto.awslambda.models import LambdaFunction
from moto.cloudformation.models import cloudformation_backends
from moto.cloudformation.parsing import clean_json
from moto.s3.models import s3_backends

from . import rules
from .wire import ACCOUNT_ID, REGION, Refusal


def _update_function(original_resource: Any, cloudformation_json: Mapping[str, Any], **_: object) -> Any:
    """moto would read the new code as a zip file in base64. A run takes the code from the template instead."""
    original_resource.update_configuration(cloudformation_json["Properties"])
    return original_resource


LambdaFunction.update_from_cloudformation_json = staticmethod(_update_function)


def check_template(request: Mapping[str, str]) -> None:
    from cfnlint.helpers import LIMITS  # type: ignore[import-untyped]  # Late: it is slow to load.

    if "TemplateURL" in request:
        url = urlsplit(request["TemplateURL"])
        stored = s3_backends[ACCOUNT_ID]["aws"].get_object(url.netloc.partition(".")[0], url.path[1:])
        body, most_bytes = stored.value, LIMITS["template"]["body"]
    else:
        body, most_bytes = request["TemplateBody"].encode(), 51_200
    if len(body) > most_bytes:
        raise Refusal("ValidationError", f"The template must have length less than or equal to {most_bytes}")
    template = json.loads(body)
    for section in ("Resources", "Outputs"):
        if len(template.get(section, ())) > LIMITS[section]["number"]:
            raise Refusal("ValidationError", f"Template format error: too many {section}")


def apply_role_policies(name: str) -> None:
    stack = find(name)
    for key, resource in json.loads(stack.template)["Resources"].items():
        if resource["Type"] == "AWS::IAM::Role":
            for policy in clean_json(resource["Properties"]["Policies"], stack.resource_map):
                rules.check_policy(policy["PolicyDocument"], "role")
                stack.resource_map[key].put_policy(policy["PolicyName"], policy["PolicyDocument"])


def find(name: str) -> Any:
    return cloudformation_backends[ACCOUNT_ID][REGION].get_stack(name)
