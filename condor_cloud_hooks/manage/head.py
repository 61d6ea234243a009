"""A pool's head on an instance: central manager and access point, for someone with no pool."""

import secrets
import time
from dataclasses import dataclass

from ..annex import NEVER, AnnexError, Knob, Tag, format_time
from ..aws import fleet, instances, storage, user_data
from ..aws.account import Account
from ..aws.instances import Instance
from . import create
from .preflight import Preflight, head_settings

# The login of Debian's images.
LOGIN = "admin"
ADDRESS_WAIT_S = 120


@dataclass(frozen=True)
class Head:
    account: Account
    user: str
    name: str

    def find(self) -> Instance | None:
        found = instances.with_tags(self.account, {Tag.POOL_HEAD: self.name, Tag.LAUNCHED_BY: self.user})
        return next((instance for instance in found if instance.exists), None)

    def plan(self, request: create.Request) -> create.Plan:
        with Preflight(self.account, self.user, request, site=None) as checks:
            head_settings(checks.stack.result(), self.user)
            if not request.key_name:
                raise AnnexError("the head is reached by SSH: name an EC2 key pair with --key-name")
            checks.require_all()
        build = create.own_build(self.account, checks.stack.result(), self.user)
        return create.plan_from(checks, request, build, user_data.for_head(build, self._config()))

    def launch(self, plan: create.Plan) -> None:
        storage.put(self.account, plan.stack.bucket, plan.build.key, plan.build.content)
        tags: dict[str, str] = {"Name": f"pool-{self.name}", Tag.POOL_HEAD: self.name, Tag.POOL: self.name}
        tags |= {Tag.LAUNCHED_BY: self.user, Tag.LEASE_EXPIRES: _lease(plan.request.duration_s)}
        order = fleet.Order(
            launch_id=secrets.token_hex(12),
            shapes=plan.shapes,
            subnets=plan.subnets,
            amount=1,
            by_cpus=False,
            spot=False,
            role=plan.stack.names.role("head", self.user),
            tags=tags,
            user_data=plan.user_data,
            key_name=plan.request.key_name,
            settings=head_settings(plan.stack, self.user),
        )
        if not (started := fleet.launch(self.account, plan.stack, order)).types:
            raise AnnexError(create.why_not_more(started))

    def resume(self, instance: Instance, duration_s: float) -> None:
        instances.tag(self.account, [instance], Tag.LEASE_EXPIRES, _lease(duration_s))
        if not instance.alive:
            self.account.client("ec2").start_instances(InstanceIds=[instance.id])

    def stop(self, instance: Instance) -> None:
        self.account.client("ec2").stop_instances(InstanceIds=[instance.id])

    def address(self) -> str:
        give_up_at = time.monotonic() + ADDRESS_WAIT_S
        while not ((found := self.find()) and found.state == "running"):
            if time.monotonic() > give_up_at:
                raise AnnexError("the head is not running yet: run this again in a minute to see its address")
            time.sleep(2)
        return found.address

    def _config(self) -> str:
        return f"""use role: CentralManager, Submit
CONDOR_HOST = $(IP_ADDRESS)
TRUST_DOMAIN = {self.name}.condor-cloud
UID_DOMAIN = $(TRUST_DOMAIN)
{Knob.LAUNCHERS} = {LOGIN}
{Knob.USER} = {self.user}
{Knob.REGION} = {self.account.region}"""


def _lease(duration_s: float) -> str:
    return format_time(NEVER if duration_s == NEVER else time.time() + duration_s)
