"""The cloud: launching an instance through its API boots a host, and the host's power-off ends the instance."""

import json
import re
import secrets
import subprocess
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from condor_cloud_hooks import bundle

from .aws import records, schedule
from .aws.ec2 import ZONES
from .aws.front import Aws
from .aws.records import Record
from .aws.wire import ACCOUNT_ID
from .host import Host
from .images import VENV
from .instance import Instance
from .network import Network
from .pool import USERS, Pool
from .waiting import wait_for

BUCKET = "annex-bundles"
# Every starter runs each plug-in once. The three for Box, Drive and OneDrive cost it most of its CPU time.
_ONLY_COMPILED_PLUGINS = "FILETRANSFER_PLUGINS = $(LIBEXEC)/curl_plugin, $(LIBEXEC)/data_plugin"
# Runs a condor_cloud command for each line of input. One process saves most of their CPU time.
_RUN_COMMANDS = """
import shlex, sys
from condor_cloud_hooks.cli.main import main
for line in sys.stdin:
    if main(shlex.split(line)):
        sys.exit(1)
    print(end=chr(0))
"""
# Runs on an instance's disk before its first boot.
Prepare = Callable[[Instance], object]


@dataclass(frozen=True)
class Image:
    name: str
    prepare: Prepare


class Cloud:
    def __init__(self, version: str = "23", config: str = "", quick: bool = True, hooks: bool = True) -> None:
        """`quick` shortens HTCondor's timers and job starts. Without `hooks` the pool has none of our drop-ins."""
        self.version = version
        self._config_of_every_host = _ONLY_COMPILED_PLUGINS if quick else ""
        self.hosts: list[Host] = []
        self._images: dict[str, Image] = {}
        self._booting: dict[str, Future[Instance]] = {}
        self._boots = ThreadPoolExecutor(3)
        self._network = Network()
        self.pool = Pool(self.add_host("head"), config, quick, hooks)
        self.aws = Aws(self._network.gateway, self._power_on)
        for arch, debian_arch in (("x86_64", "amd64"), ("arm64", "arm64")):
            stock = self.register_image(lambda instance: None, "stock", arch)
            self.aws.parameters[f"/aws/service/debian/release/13/latest/{debian_arch}"] = stock
        self._stop_schedule = schedule.start(self.aws)

    def __enter__(self) -> Self:
        self.pool.wait_until_up()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_schedule()
        self.aws.close()
        self._boots.shutdown(cancel_futures=True)
        self.remove(*self.hosts)

    def add_host(self, name: str, image: str = "") -> Host:
        """A machine that is not on EC2, and not yet booted."""
        self.hosts.append(host := Host(name, image or self.version, self._network.add_port()))
        host.configure(self._config_of_every_host, "01-quick")
        return host

    def add_worker(self, config: str = "") -> Host:
        return self.pool.add(self.add_host("worker"), "Execute", config)

    def remove(self, *hosts: Host) -> None:
        for host in hosts:
            host.destroy()
            self.hosts.remove(host)

    def instances(self, annex: str | None = None) -> list[Instance]:
        """Those that were launched from an image that boots, oldest first."""
        found = [booting.result() for booting in list(self._booting.values())]
        return [each for each in found if annex is None or each.tags.get("htcondor:AnnexName") == annex]

    def forget_instances(self) -> None:
        """For scenarios that share a cloud. The ledgers go too, or they would still count those instances."""
        self.aws.ec2.records.clear()
        self.pool.head.run("rm -rf /home/*/.local/state/condor-cloud /var/lib/condor-cloud-ledger")

    def register_image(
        self, prepare: Prepare | None, name: str = "", arch: str = "x86_64", private: bool = False
    ) -> str:
        """Without `prepare`, its instances exist in the API alone."""
        listed = records.Image(arch, ACCOUNT_ID, public=False) if private else records.Image(arch)
        self.aws.ec2.images[listed.id] = listed
        if prepare:
            self._images[listed.id] = Image(name or self.version, prepare)
        return listed.id

    def baked_image(
        self, config: str = "", prepare: Prepare = lambda instance: None, version: str = "", arch: str = "x86_64"
    ) -> str:
        """An image with the node role installed."""

        def bake(instance: Instance) -> None:
            instance.configure(config)
            instance.install("node")
            prepare(instance)

        return self.register_image(bake, version, arch)

    def cli(
        self, arguments: str, user: str = "root", stdin: str = "", timeout_s: float = 240
    ) -> subprocess.CompletedProcess[str]:
        """Run condor_cloud on the head, with the user's own AWS key."""
        return self.pool.head.attempt(f"{self.keys_of(user)} condor_cloud {arguments}", user, stdin, timeout_s)

    def run_cli(self, arguments: str, user: str = "root", stdin: str = "") -> str:
        done = self.cli(arguments, user, stdin)
        if done.returncode:
            raise RuntimeError(f"`condor_cloud {arguments}` ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def start_web(self, user: str) -> str:
        """The page's address, on the head's loopback."""
        self.pool.head.run(f"{self.keys_of(user)} setsid condor_cloud web > web.log 2>&1 &", user)
        printed = wait_for(
            "the page", lambda: re.search(r"http://\S+", self.pool.head.attempt("cat web.log", user).stdout)
        )
        return printed[0]

    def keys_of(self, user: str) -> str:
        """A prefix for a shell command."""
        return " ".join(f"{name}={value}" for name, value in self.aws.environment(user).items())

    def give_root_aws_settings(self) -> None:
        """For the autoscalers that condor_master runs."""
        head = self.pool.head
        head.write("/root/.aws/config", f"[default]\nregion = us-east-1\nendpoint_url = {self.aws.endpoint}\n")
        head.write("/root/.aws/credentials", "[default]\naws_access_key_id = root\naws_secret_access_key = secret\n")

    def set_up_account(self, options: str = "") -> None:
        """Run setup as the account's owner. From then on each user has the printed policy, and no more."""
        users = ("root", *USERS)
        self.aws.policies = {}
        commands = [f"setup {options} " + " ".join(f"--user {user}" for user in users)]
        commands += [f"setup --print-policy --user {user}" for user in users]
        script = f"{self.keys_of('root')} {VENV}/bin/python -c '{_RUN_COMMANDS}'"
        _, *policies = self.pool.head.run(script, stdin="\n".join(commands), timeout_s=240).split("\0")[:-1]
        for user, policy in zip(users, policies, strict=True):
            self.aws.attach_policy(user, json.loads(policy))

    def upload(self, content: bytes) -> str:
        s3, key = self.aws.client("s3"), secrets.token_hex(6)
        s3.create_bucket(Bucket=BUCKET)
        s3.put_object(Bucket=BUCKET, Key=key, Body=content)
        return f"s3://{BUCKET}/{key}"

    @cached_property
    def bundle_url(self) -> str:
        return self.upload(bundle.pack(bundle.Bundle({"pool": self.pool.node_token()}, {})))

    def launch(
        self,
        name: str | None,
        config: str = "",
        prepare: Prepare = lambda instance: None,
        version: str = "",
        **tags: object,
    ) -> Instance:
        """Launch as a site's own tools would, from a baked image. `tags` are htcondor: tags."""

        def with_role(instance: Instance) -> None:
            instance.metadata.give_role("annex-node")
            prepare(instance)

        tags = {"AnnexName": name, "Collector": self.pool.head.address, "Bundle": self.bundle_url} | tags
        settings = {
            "ImageId": self.baked_image(config, with_role, version),
            "InstanceInitiatedShutdownBehavior": "terminate",
            "MetadataOptions": {"InstanceMetadataTags": "enabled"},
        }
        listed = {"Name": "node"} | {f"htcondor:{key}": str(value) for key, value in tags.items() if value is not None}
        return self.run_instance(settings, listed)

    def run_instance(self, settings: dict[str, Any], tags: dict[str, str]) -> Instance:
        return self._booting[self.aws.ec2.add(Record("m5.large", ZONES[0], settings, tags)).id].result()

    def _power_on(self, record: Record) -> None:
        if record.host:
            record.host.boot()
        elif image := self._images.get(record.settings["ImageId"]):
            self._booting[record.id] = self._boots.submit(self._first_boot, record, image)

    def _first_boot(self, record: Record, image: Image) -> Instance:
        self.hosts.append(instance := Instance(self.aws, record, image.name, self._network.add_port()))
        instance.configure(self._config_of_every_host, "01-quick")
        # In a container cloud-init cannot tell that it is on EC2, and so asks without a token.
        instance.metadata.tokens_required = image.name != "stock"
        image.prepare(instance)
        if record.state == "running":
            instance.boot()
        return instance
