"""Whether the sweeper runs: by its schedule, and by the report that each run leaves."""

import json
import time

import tenacity
from botocore.exceptions import ClientError

from ...annex import AnnexError, format_duration
from ..errors import NoSweeper
from .account import Account
from .errors import code_of, quote
from .permissions import SWEEPER
from .sweeper import REPORT_PARAMETER

# It runs every minute, so this is several missed runs.
SEEN_WITHIN_S = 5 * 60
_ROLE_DELAY_S = 20
_LOG = f"/aws/lambda/{SWEEPER}"


def require(account: Account) -> None:
    if found := problem(account):
        raise NoSweeper(f"nothing is launched without the sweeper, and {found}")


def problem(account: Account) -> str:
    """Why the sweeper cannot be counted on, and the mend. Empty if it can."""
    events = account.client("events")
    try:
        function = account.client("lambda").get_function_configuration(FunctionName=SWEEPER)
        enabled = events.describe_rule(Name=SWEEPER)["State"] == "ENABLED"
        targets = [target["Arn"] for target in events.list_targets_by_rule(Rule=SWEEPER)["Targets"]]
        report = json.loads(account.client("ssm").get_parameter(Name=REPORT_PARAMETER)["Parameter"]["Value"])
    except ClientError as error:
        if code_of(error) == "ParameterNotFound":
            return f"the sweeper has left no report: run `condor_cloud setup` {quote(error)}"
        if code_of(error) == "ResourceNotFoundException":
            return f"the sweeper is missing: run `condor_cloud teardown`, then `condor_cloud setup` {quote(error)}"
        raise
    if not enabled:
        return "the sweeper's schedule is disabled: run `condor_cloud setup`"
    if function["FunctionArn"] not in targets or function.get("State") == "Failed":
        reason = function.get("StateReason") or "its schedule does not name it"
        return f"the sweeper is broken ({reason}): run `condor_cloud teardown`, then `condor_cloud setup`"
    if not report:
        return "the sweeper has never run: run `condor_cloud setup`"
    if (age_s := time.time() - report["at"]) > SEEN_WITHIN_S:
        return (
            f"the sweeper last ran {format_duration(age_s)} ago, and may be throttled or denied: "
            f"`condor_cloud setup` runs it and says why not, as may its log {_LOG}"
        )
    if report["problem"]:
        return f"the sweeper's last run failed ({report['problem']}): mend that, then run `condor_cloud setup`"
    return ""


# A role's new rights take some seconds to arrive.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(AnnexError),
    stop=tenacity.stop_after_delay(_ROLE_DELAY_S),
    wait=tenacity.wait_exponential(max=8),
    reraise=True,
)
def run_now(account: Account) -> None:
    """Run the sweeper once, so that a launch need not wait for its schedule."""
    reply = account.client("lambda").invoke(FunctionName=SWEEPER)
    if failure := problem(account):
        said = json.load(reply["Payload"]).get("errorMessage") if "FunctionError" in reply else None
        raise AnnexError(
            f"the stack is made, but the sweeper failed ({said or failure}): mend that, and run this again"
        )
