"""This product and Debian's condor-annex-ec2, behind one way to launch a node and time its boot hook."""

import io
import json
import secrets
import tarfile
from typing import Protocol

from testcloud.cloud import BUCKET, Cloud
from testcloud.instance import Instance

_PEER_SCRIPTS = ("/usr/libexec/condor/condor-annex-ec2", "/etc/condor/master_shutdown_script.sh")


class Product(Protocol):
    cloud: Cloud

    def launch(self, idle_s: int) -> Instance: ...

    def hook_times(self, node: Instance) -> tuple[float, float]:
        """When the boot hook started and ended."""


def _unit_time(node: Instance, unit: str, moment: str) -> float:
    stamp = node.run(f"systemctl show --timestamp=us+utc --value -p {moment} {unit}").strip()
    return float(node.run(f"date -d '{stamp}' +%s.%N"))


class Ours:
    def __init__(self, version: str = "23") -> None:
        self.cloud = Cloud(version, quick=False)

    def launch(self, idle_s: int) -> Instance:
        return self.cloud.launch("bench", IdleTimeout=idle_s)

    def hook_times(self, node: Instance) -> tuple[float, float]:
        ended = float(node.run("date -r /run/condor-cloud/named +%s.%N"))
        return _unit_time(node, "condor", "ExecMainStartTimestamp"), ended


class Upstream:
    """Configured as condor_annex did, with a token for its pool password, in a pool without this product."""

    def __init__(self, version: str = "23", direct_attach: bool = False) -> None:
        self.cloud = Cloud(version, quick=False, hooks=False)
        self._direct_attach = direct_attach
        self._role = f"annex-{secrets.token_hex(4)}"
        self._token = ""
        self.cloud.aws.ec2.listing_lag_s = 0  # Its script would back off for seconds.

    def launch(self, idle_s: int) -> Instance:
        cloud, annex_id = self.cloud, f"idle{idle_s}{self._role}"
        self._token = self._token or self._prepare_account()
        schedd = cloud.pool.head.run("head -n 1 $(condor_config_val SCHEDD_ADDRESS_FILE)").strip()
        config = f"""
            COLLECTOR_HOST = {cloud.pool.head.address}
            AnnexName = "bench"
            IsAnnex = TRUE
            STARTD_ATTRS = $(STARTD_ATTRS) AnnexName IsAnnex
            MASTER_ATTRS = $(MASTER_ATTRS) AnnexName IsAnnex
            STARTD_NOCLAIM_SHUTDOWN = {idle_s}
            START = MayUseAWS == TRUE
            {f"STARTD_DIRECT_ATTACH_SCHEDD_NAME = {schedd}" * self._direct_attach}
        """.encode()
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            # 23.9 unpacks it in config.d, and 25.x one folder up.
            member = tarfile.TarInfo("config.d/" * (cloud.version == "25") + "00ec2-dynamic.config")
            member.size = len(config)
            archive.addfile(member, io.BytesIO(config))
        cloud.aws.client("s3").put_object(Bucket=BUCKET, Key=f"config-{annex_id}.tar.gz", Body=packed.getvalue())
        settings = {
            "ImageId": cloud.register_image(self._adapt, f"peer{cloud.version}"),
            "ClientToken": f"{annex_id}_1",
        }
        return cloud.run_instance(settings | {"InstanceInitiatedShutdownBehavior": "terminate"}, {})

    def hook_times(self, node: Instance) -> tuple[float, float]:
        unit = "condor-annex-ec2"
        return _unit_time(node, unit, "ExecMainStartTimestamp"), _unit_time(node, unit, "ExecMainExitTimestamp")

    def _prepare_account(self) -> str:
        self.cloud.upload(b"")
        iam, role = self.cloud.aws.client("iam"), {"RoleName": self._role}
        statement = {
            "Effect": "Allow",
            "Action": ["s3:GetObject"],
            "Resource": [f"arn:aws:s3:::{BUCKET}/config-*.tar.gz"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        iam.create_role(AssumeRolePolicyDocument="{}", **role)
        iam.put_role_policy(PolicyName="config", PolicyDocument=policy, **role)
        iam.create_instance_profile(InstanceProfileName=self._role)
        iam.add_role_to_instance_profile(InstanceProfileName=self._role, **role)
        return self.cloud.pool.head.run("condor_token_create -identity condor@pool.test")

    def _adapt(self, node: Instance) -> None:
        """It needs IMDSv1 and an inbound port, and must ask the node's own mock, never the link-local address."""
        endpoint = node.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"]
        for script in _PEER_SCRIPTS:
            text = node.path(script).read_text().replace("http://169.254.169.254", endpoint)
            node.write(script, text.replace("169.254.169.254", "127.0.0.1"), 0o755)
        node.environment |= {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{endpoint}/", "AWS_DEFAULT_REGION": "us-east-1"}
        node.port.filter_packets("flush ruleset")
        node.metadata.tokens_required = False
        node.metadata.give_role(self._role)
        profile = {"InstanceProfileArn": f"arn:aws:iam::123456789012:instance-profile/{self._role}", "Code": "Success"}
        node.metadata.items |= {
            "public-ipv4": node.address,
            "iam/info": json.dumps(profile, indent=2, separators=(",", " : ")),
        }
        node.write("/etc/condor/tokens.d/pool", self._token, 0o600)
        node.configure("ENCRYPT_EXECUTE_DIRECTORY = false")  # The hosts have no device mapper.
        node.run("systemctl enable condor-annex-ec2")
