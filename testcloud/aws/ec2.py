"""EC2's instances, fleets, templates and images. Each method named like an API action is that action.

Unlike moto it honours client tokens, fills fleets in part, lags and pages its listings, applies a template's
settings, enforces size limits, plans, quotas and offerings, and refuses a whole batch for one bad id.
"""

import base64
import math
import re
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

from moto.ec2.models import ec2_backends
from moto.ec2.models.instance_types import INSTANCE_TYPES

from . import prices, rules, vpc
from .account import Account, quota_code
from .records import Image, Record, Template, new_id, tag_list, tags_for
from .wire import ACCOUNT_ID, REGION, Refusal

Request = dict[str, Any]
Reply = dict[str, Any]
ZONES = [f"{REGION}{letter}" for letter in "abcdef"]
# The clouds of one process share moto's backend, until a new one resets it.
_CONNECTED: weakref.WeakSet[Any] = weakref.WeakSet()
_CONNECTING = threading.Lock()


class Ec2:
    def __init__(self, account: Account, power_on: Callable[[Record], None]) -> None:
        self.account = account
        self.records: dict[str, Record] = {}
        self.templates: dict[str, Template] = {}
        self.images: dict[str, Image] = {}
        # A new launch template is not found for this long.
        self.template_lag_s = 0.0
        self.listing_lag_s = 1.0
        # GetConsoleOutput shows only text that is older than this.
        self.console_lag_s = 0.0
        # This long after its end, a terminated instance loses the tags in `lost_tags`, or all if that is None.
        self.tags_lost_after_s = math.inf
        self.lost_tags: set[str] | None = None
        self.page_size = 1000
        # Instances left of a type; no entry means plenty.
        self.capacity: dict[str, int] = {}
        # Types that no zone offers, although moto lists them.
        self.withdrawn: set[str] = set()
        # Each of the next fleets starts `fleet_errors_after` instances at most, and gives the next of these codes.
        self.fleet_errors: list[str] = []
        self.fleet_errors_after = 0
        # Whether the call under way may use the region's default key for disks.
        self.caller_may_use_disk_key = True
        # From each of these times on, the history's spot prices are so many times the usual ones.
        self.spot_steps = [(1e9, 1.0)]
        self.protected: set[str] = set()
        # Whether two different actions may use one client token.
        self.tokens_by_action = False
        self._power_on = power_on
        self._replies: dict[str, tuple[Request, Reply]] = {}

    @property
    def moto(self) -> Any:
        return ec2_backends[ACCOUNT_ID][REGION]

    def connect_default_vpc(self) -> None:
        """On first use: moto's EC2 takes a while to load, and many clouds never need it."""
        with _CONNECTING:
            if self.moto not in _CONNECTED:
                vpc.connect_default_vpc(self.moto)
                _CONNECTED.add(self.moto)

    def call(self, action: str, request: Request) -> Reply:
        if request.get("DryRun"):
            raise Refusal("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
        token = request.get("ClientToken", "")
        if token and self.tokens_by_action:
            token += action
        if earlier := self._replies.get(token):
            if earlier[0] != request:
                raise Refusal("IdempotentParameterMismatch")
            return earlier[1]
        reply: Reply = getattr(self, action)(request)
        if token:
            self._replies[token] = request, reply
        return reply

    def add(self, record: Record) -> Record:
        self.records[record.id] = record
        self._power_on(record)
        return record

    def end(self, record: Record, state: str, code: str) -> None:
        if record.state == "terminated":
            return
        if record.state == "running":
            record.ended_at, record.end_code = time.time(), code
        record.state = state
        if record.host and record.host.running:
            threading.Thread(target=record.host.press_power_button, daemon=True).start()

    def template(self, template_id: str) -> Template:
        if template_id in self.templates:
            return self.templates[template_id]
        for made_by_cloudformation in self.moto.launch_templates.values():
            if template_id in (made_by_cloudformation.id, made_by_cloudformation.name):
                return Template([dict(made_by_cloudformation.latest_version().data)], {}, template_id)
        raise _no_template(template_id)

    def visible_template(self, template_id: str) -> Template:
        if template_id in self.templates and time.time() < self.templates[template_id].created_at + self.template_lag_s:
            raise _no_template(template_id)
        return self.template(template_id)

    def version(self, specification: dict[str, str]) -> dict[str, Any]:
        return self.visible_template(specification["LaunchTemplateId"]).versions[int(specification["Version"]) - 1]

    def RunInstances(self, request: Request) -> Reply:
        self._check(request)
        zone = self.moto.get_subnet(request["SubnetId"]).availability_zone if "SubnetId" in request else ZONES[0]
        made = [
            Record(request["InstanceType"], zone, request, tags_for("instance", request))
            for _ in range(request["MaxCount"])
        ]
        if error := self._obstacle(made[0], self._cpus_in_use(), math.inf, len(made)):
            raise error
        return {"Instances": [self._start(record).described() for record in made]}

    def CreateFleet(self, request: Request) -> Reply:
        if request.get("Type") != "instant" or "ValidUntil" in request:
            raise Refusal("InvalidParameterValue", "only plain instant fleets are simulated")
        target = request["TargetCapacitySpecification"]
        spot, left = target["DefaultTargetCapacityType"] == "spot", target["TotalTargetCapacity"]
        pools = [
            (self.version(config["LaunchTemplateSpecification"]), override)
            for config in request["LaunchTemplateConfigs"]
            for override in config["Overrides"]
        ]
        if len(request["LaunchTemplateConfigs"]) > 50 or len(pools) > 300:
            raise Refusal("InvalidFleetConfiguration", "too many launch template configurations or overrides")
        pools.sort(key=lambda pool: prices.on_demand(pool[1]["InstanceType"]) / pool[1].get("WeightedCapacity", 1))
        used, groups, errors = self._cpus_in_use(), [], []
        if self.fleet_errors:
            code = self.fleet_errors.pop(0)
            errors.append({"ErrorCode": code, "ErrorMessage": f"EC2's words about {code}."})
            left = min(left, self.fleet_errors_after)
        for settings, override in pools:
            name, ids = override["InstanceType"], []
            zone = self.moto.get_subnet(override["SubnetId"]).availability_zone
            while left > 0:
                record = Record(name, zone, settings, tags_for("instance", settings), spot)
                if error := self._obstacle(record, used, float(override.get("MaxPrice", "inf"))):
                    errors.append({"ErrorCode": error.code, "ErrorMessage": error.message})
                    break
                ids.append(self._start(record).id)
                left -= override.get("WeightedCapacity", 1)
                used[quota_code(name, spot)] += record.cpus
                if name in self.capacity:
                    self.capacity[name] -= 1
            groups += [{"InstanceType": name, "InstanceIds": ids}] * bool(ids)
        return {"FleetId": new_id("fleet"), "Instances": groups, "Errors": errors}

    def DescribeInstances(self, request: Request) -> Reply:
        wanted = self._named(request["InstanceIds"]) if "InstanceIds" in request else list(self.records.values())
        for record in wanted:
            self._lose_tags(record)
        found = [
            record
            for record in wanted
            if time.time() >= record.launched_at + self.listing_lag_s
            and all(record.matches(each["Name"], each["Values"]) for each in request.get("Filters", ()))
        ]
        start, size = int(request.get("NextToken", 0)), min(self.page_size, request.get("MaxResults", 1000))
        page = [{"OwnerId": ACCOUNT_ID, "Instances": [record.described()]} for record in found[start : start + size]]
        return {"Reservations": page, "NextToken": str(start + size) if start + size < len(found) else None}

    def CreateTags(self, request: Request) -> Reply:
        for record in self._named(request["Resources"]):
            record.tags = record.tags | {tag["Key"]: tag["Value"] for tag in request["Tags"]}
        return {}

    def TerminateInstances(self, request: Request) -> Reply:
        if self.protected & set(request["InstanceIds"]):
            raise Refusal("OperationNotPermitted", "The instance has termination protection")
        for record in self._named(request["InstanceIds"]):
            self.end(record, "terminated", "Client.UserInitiatedShutdown")
        return {}

    def StopInstances(self, request: Request) -> Reply:
        for record in self._named(request["InstanceIds"]):
            self.end(record, "stopped", "Client.UserInitiatedShutdown")
        return {}

    def StartInstances(self, request: Request) -> Reply:
        for record in self._named(request["InstanceIds"]):
            if record.state != "stopped" or (record.host and record.host.running):
                raise Refusal("IncorrectInstanceState", "The instance is not in a state from which it can be started")
            record.state, record.launched_at, record.ended_at, record.end_code = "running", time.time(), None, ""
            self._power_on(record)
        return {}

    def GetConsoleOutput(self, request: Request) -> Reply:
        (record,) = self._named([request["InstanceId"]])
        if request.get("Latest") and record.hardware.get("Hypervisor") == "xen":
            raise Refusal("UnsupportedOperation")
        text = record.console_until(time.time() - self.console_lag_s) if self.console_lag_s else record.console
        return {"Output": base64.b64encode(text.encode()[-65536:]).decode()}

    def CreateLaunchTemplate(self, request: Request) -> Reply:
        rules.check_template_data(request["LaunchTemplateData"])
        self._check(request["LaunchTemplateData"])
        template = Template([request["LaunchTemplateData"]], tags_for("launch-template", request))
        self.templates[template.id] = template
        return {"LaunchTemplate": {"LaunchTemplateId": template.id}}

    def CreateLaunchTemplateVersion(self, request: Request) -> Reply:
        rules.check_template_data(request["LaunchTemplateData"])
        self._check(request["LaunchTemplateData"])
        (versions := self.visible_template(request["LaunchTemplateId"]).versions).append(request["LaunchTemplateData"])
        return {"LaunchTemplateVersion": {"VersionNumber": len(versions)}}

    def DescribeLaunchTemplateVersions(self, request: Request) -> Reply:
        latest = self.template(request["LaunchTemplateId"]).versions[-1]
        return {"LaunchTemplateVersions": [{"LaunchTemplateData": latest}]}

    def DescribeLaunchTemplates(self, request: Request) -> Reply:
        return {
            "LaunchTemplates": [
                {"LaunchTemplateId": each.id, "CreateTime": each.created_at, "Tags": tag_list(each.tags)}
                for each in self.templates.values()
            ]
        }

    def DeleteLaunchTemplate(self, request: Request) -> Reply:
        del self.templates[self.template(request["LaunchTemplateId"]).id]
        return {}

    def DescribeImages(self, request: Request) -> Reply:
        (image_id,) = request["ImageIds"]
        if image_id not in self.images:
            raise Refusal("InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
        return {"Images": [self.images[image_id].described()]}

    def DescribeInstanceTypeOfferings(self, request: Request) -> Reply:
        filters = {each["Name"]: each["Values"] for each in request.get("Filters", ())}
        if request.get("LocationType") != "availability-zone" or filters.keys() - {"instance-type"}:
            raise Refusal("InvalidParameterValue", "only offerings by zone and type are simulated")
        wanted = set(filters.get("instance-type", INSTANCE_TYPES)) - self.withdrawn
        found = sorted(offering for offering in rules.offerings() if offering[0] in wanted)
        start = int(request.get("NextToken", 0))
        page = [{"InstanceType": name, "Location": zone} for name, zone in found[start : start + 1000]]
        return {"InstanceTypeOfferings": page, "NextToken": str(start + 1000) if start + 1000 < len(found) else None}

    def GetEbsDefaultKmsKeyId(self, request: Request) -> Reply:
        return {"KmsKeyId": self.account.disk_key}

    def DescribeSpotPriceHistory(self, request: Request) -> Reply:
        return {
            "SpotPriceHistory": [
                {
                    "InstanceType": name,
                    "AvailabilityZone": zone,
                    "SpotPrice": prices.spot(name, zone) * factor,
                    "Timestamp": since,
                }
                for since, factor in reversed(self.spot_steps)
                for name in request.get("InstanceTypes", INSTANCE_TYPES)
                for zone in ZONES[:3]
            ]
        }

    def note_consoles(self) -> None:
        """Note how long each console is by now: its text carries no times."""
        if self.console_lag_s:
            for record in list(self.records.values()):
                record.note_console()

    def _lose_tags(self, record: Record) -> None:
        if record.state == "terminated" and time.time() >= (record.ended_at or 0) + self.tags_lost_after_s:
            lost = record.tags.keys() if self.lost_tags is None else self.lost_tags
            record.tags = {key: value for key, value in record.tags.items() if key not in lost}

    def _start(self, record: Record) -> Record:
        if self.caller_may_use_disk_key and self.account.disk_key_enabled:
            return self.add(record)
        record.state, record.ended_at = "terminated", time.time()
        record.end_code = "Client.InvalidKMSKey.InvalidState"
        record.end_message = "The KMS key provided is in an incorrect state"
        self.records[record.id] = record
        return record

    def _cpus_in_use(self) -> Counter[str]:
        """By the code of their quota."""
        used: Counter[str] = Counter()
        for record in list(self.records.values()):
            used[quota_code(record.type, record.spot)] += record.cpus if record.state == "running" else 0
        return used

    def _obstacle(self, record: Record, used: Counter[str], max_price: float, count: int = 1) -> Refusal | None:
        image, where = self.images.get(record.settings["ImageId"]), f"{record.type} in {record.zone}"
        code = quota_code(record.type, record.spot)
        if not image or image.arch not in record.hardware["ProcessorInfo"]["SupportedArchitectures"]:
            return Refusal("InvalidParameterValue", f"The image's architecture does not match {record.type}.")
        if self.account.plan == "FREE" and not record.hardware["FreeTierEligible"]:
            return Refusal("InvalidParameterCombination", "The specified instance type is not eligible for Free Tier.")
        if (record.type, record.zone) not in rules.offerings() or record.type in self.withdrawn:
            return Refusal("Unsupported", f"Your requested instance type is not supported: {where}.")
        if record.spot and prices.spot(record.type, record.zone) > max_price:
            return Refusal("SpotMaxPriceTooLow", f"Your Spot request price is too low for {where}.")
        if used[code] + record.cpus * count > self.account.quota(code):
            if record.spot:
                return Refusal("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
            return Refusal("VcpuLimitExceeded", f"That is over your current vCPU limit of {self.account.quota(code)}.")
        if self.capacity.get(record.type, 1) <= 0:
            return Refusal("InsufficientInstanceCapacity", f"There is not sufficient capacity of {where}.")
        return None

    def _named(self, ids: list[str]) -> list[Record]:
        if len(ids) > 1000:
            raise Refusal("InvalidParameterValue", "more than 1000 ids")
        if unknown := [id for id in ids if id not in self.records]:
            raise Refusal("InvalidInstanceID.NotFound", f"The instance ID '{unknown[0]}' does not exist")
        return [self.records[id] for id in ids]

    def _check(self, settings: dict[str, Any]) -> None:
        tags = tags_for("instance", settings)
        if len(base64.b64decode(settings.get("UserData", ""), validate=True)) > 16384:
            raise Refusal("InvalidUserData.Malformed", "User data is limited to 16384 bytes")
        if len(tags) > 50 or any(len(key) > 128 or len(value) > 256 for key, value in tags.items()):
            raise Refusal("TagLimitExceeded")
        in_metadata = settings.get("MetadataOptions", {}).get("InstanceMetadataTags") == "enabled"
        if in_metadata and not all(re.fullmatch(r"[\w+=.,:@-]+", key) for key in tags):
            raise Refusal("InvalidParameterValue", "a tag key cannot be shown in the instance metadata")


def _no_template(template_id: str) -> Refusal:
    return Refusal("InvalidLaunchTemplateId.NotFound", f"The launch template {template_id} does not exist.")
