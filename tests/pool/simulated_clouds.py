"""For each cloud: a provider on its simulation, and the means to make things happen there."""

from argparse import ArgumentParser
from types import SimpleNamespace

from botocore.retries.standard import ExponentialBackoff

from condor_cloud_hooks.clouds import errors
from condor_cloud_hooks.clouds.aws.description import AWS
from testcloud.aws import schedule
from testcloud.aws.front import Aws
from testcloud.aws.records import Image, Record


def setup_options(cloud):
    parser = ArgumentParser()
    cloud.add_setup_options(parser)
    return parser.parse_args([])


class SimulatedAws:
    cloud = AWS
    small_type, large_type = "m6i.large", "m6i.xlarge"
    unknown_id = "i-00000000000000000"

    def __init__(self, monkeypatch):
        self._aws = Aws("127.0.0.1", lambda record: None)
        self._ec2 = self._aws.ec2
        for arch, debian_arch in (("x86_64", "amd64"), ("arm64", "arm64")):
            image = Image(arch)
            self._ec2.images[image.id] = image
            self._aws.parameters[f"/aws/service/debian/release/13/latest/{debian_arch}"] = image.id
        for name, value in self._aws.environment("admin").items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)

    def close(self):
        self._aws.close()

    def reset(self):
        self._ec2.records.clear()
        self._ec2.capacity, self._ec2.listing_lag_s, self._ec2.page_size = {}, 0, 2
        self._ec2.tags_lost_after_s, self._aws.account.quotas = float("inf"), {}
        self._aws.before_call = self._aws.after_call = lambda call: None

    def count_instances(self):
        return len(self._ec2.records)

    def add_strangers_instance(self):
        return self._ec2.add(Record(self.small_type, "us-east-1a", {"ImageId": "ami-0"}, {})).id

    def leave_capacity_for(self, count):
        self._ec2.capacity = {self.small_type: count}

    def set_cpu_quota(self, cpus):
        self._aws.account.quotas = {"L-1216C47A": cpus}

    def fail_every_call(self, kind):
        code, status = {
            errors.Throttled: ("RequestLimitExceeded", 503),
            errors.Denied: ("UnauthorizedOperation", 403),
            errors.Broken: ("InternalError", 500),
        }[kind]
        self._aws.fail(lambda call: True, code, status, message="The cloud's own words.")

    def lose_the_launchs_reply(self):
        self._aws.fail(lambda call: call.action == "CreateFleet", times=1, after=True)

    def refuse_launches(self, after_count=0):
        def is_refused(call):
            return call.action == "CreateFleet" and len(self._ec2.records) >= after_count

        self._aws.fail(is_refused, "UnauthorizedOperation", 403)

    def sweep(self):
        (run,) = schedule.run_functions(self._aws)
        assert run.returncode == 0, run.stderr

    def power_off(self, id):
        self._ec2.end(self._ec2.records[id], "terminated", "Client.InstanceInitiatedShutdown")

    def interrupt(self, id):
        self._ec2.end(self._ec2.records[id], "terminated", "Server.SpotInstanceTermination")

    def drop_tags_of_ended_instances(self):
        self._ec2.tags_lost_after_s = 0

    def write_to_console(self, id, text):
        self._ec2.records[id].host = SimpleNamespace(console=text, running=False)


SIMULATIONS = {simulation.cloud.name: simulation for simulation in (SimulatedAws,)}
