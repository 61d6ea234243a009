"""A pool host: one instance as central manager and access point, for someone with no pool."""

import secrets
import time
from dataclasses import dataclass

from ..annex import NEVER, AnnexError, Knob, Tag, format_time
from ..boot import user_data
from ..clouds.instance import Instance, InstanceState
from ..clouds.order import Order
from ..clouds.provider import Provider
from ..clouds.request import Request
from . import create

# The login of Debian's images.
LOGIN = "admin"
ADDRESS_WAIT_S = 120


@dataclass(frozen=True)
class PoolHost:
    provider: Provider
    user: str
    name: str

    def find(self) -> Instance | None:
        found = self.provider.instances({Tag.POOL_HOST: self.name, Tag.LAUNCHED_BY: self.user})
        return next((instance for instance in found if instance.exists), None)

    def plan(self, request: Request) -> create.LaunchPlan:
        with self.provider.validate(request, self.user, find_pool=None) as checks:
            checks.require_all()
        build = create.own_build(self.provider, checks.placement())
        return create.plan_from(checks, request, build, user_data.for_pool_host(build, self._config()))

    def launch(self, plan: create.LaunchPlan) -> None:
        self.provider.upload(plan.build.url, plan.build.content)
        order = Order(
            launch_id=secrets.token_hex(12),
            offers=plan.offers,
            placement=plan.placement,
            amount=1,
            by_cpus=False,
            spot=False,
            tags={
                "Name": f"pool-{self.name}",
                Tag.POOL_HOST: self.name,
                Tag.POOL: self.name,
                Tag.LAUNCHED_BY: self.user,
                Tag.LEASE_EXPIRES: _lease(plan.request.duration_s),
            },
            user_data=plan.user_data,
            key_name=plan.request.key_name,
        )
        started = self.provider.launch(order)
        if not started.types:
            raise AnnexError(create.why_not_more(self.provider, started))

    def resume(self, instance: Instance, duration_s: float) -> None:
        self.provider.set_tag([instance.id], Tag.LEASE_EXPIRES, _lease(duration_s))
        if not instance.alive:
            self.provider.start(instance.id)

    def wait_for_address(self) -> str:
        give_up_at = time.monotonic() + ADDRESS_WAIT_S
        while True:
            found = self.find()
            if found and found.state is InstanceState.RUNNING:
                return found.address
            if time.monotonic() > give_up_at:
                raise AnnexError("the pool host is not running yet: run this again in a minute to see its address")
            time.sleep(2)

    def _config(self) -> str:
        return f"""use role: CentralManager, Submit
CONDOR_HOST = $(IP_ADDRESS)
TRUST_DOMAIN = {self.name}.condor-cloud
UID_DOMAIN = $(TRUST_DOMAIN)
{Knob.LAUNCHERS} = {LOGIN}
{Knob.USER} = {self.user}
{Knob.REGION} = {self.provider.region}"""


def _lease(duration_s: float) -> str:
    return format_time(NEVER if duration_s == NEVER else time.time() + duration_s)
