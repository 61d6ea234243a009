"""A real S3 server, SeaweedFS, that checks signatures and speaks TLS. It is a host of the cloud."""

import json
import shutil
from typing import Any

import boto3

from condor_cloud_hooks.checkpoints.ticket import SOCKET_NAME

from .cloud import Cloud
from .host import Host
from .pool import USERS
from .waiting import wait_for

BUCKET, PREFIX, PORT = "checkpoints", "pool", 8443
_UNIT = f"""[Service]
ExecStart=/opt/seaweedfs/bin/weed server -dir=/srv/data -ip=127.0.0.1 -master.telemetry=false -volume.max=200 \\
  -master.volumeSizeLimitMB=1000 -volume.preStopSeconds=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port.https={PORT} \\
  -s3.config=/srv/s3.json -s3.cert.file=/srv/cert.pem -s3.key.file=/srv/key.pem
KillSignal=SIGKILL
[Install]
WantedBy=multi-user.target
"""


class S3Server:
    def __init__(self, cloud: Cloud) -> None:
        self.host = host = cloud.add_host("store", "store")
        self.url = f"s3://{host.address}:{PORT}/{BUCKET}/{PREFIX}"
        rights = {"admin": ["Admin", "Read", "Write", "List"]}
        rights |= {user: [f"{verb}:{BUCKET}/{PREFIX}/{user}/*" for verb in ("Read", "Write", "List")] for user in USERS}
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": f"{name}-secret"}], "actions": actions}
            for name, actions in rights.items()
        ]
        host.write("/srv/s3.json", json.dumps({"identities": identities}))
        host.write("/etc/systemd/system/store.service", _UNIT)
        host.run(
            "mkdir /srv/data && systemctl disable condor && systemctl enable store && openssl req -x509 -nodes -days 2"
            f" -newkey rsa:2048 -subj /CN=store -addext subjectAltName=IP:{host.address}"
            " -keyout /srv/key.pem -out /srv/cert.pem"
        )
        host.boot()
        self._wait_until_up()
        self.client().create_bucket(Bucket=BUCKET)

    def replace_key(self, user: str, name: str) -> None:
        """Revoke the user's key, and give the user the key NAME with the secret NAME-secret."""
        settings = json.loads(self.host.path("/srv/s3.json").read_text())
        (identity,) = (identity for identity in settings["identities"] if identity["name"] == user)
        identity["credentials"] = [{"accessKey": name, "secretKey": f"{name}-secret"}]
        self.host.write("/srv/s3.json", json.dumps(settings))
        self.host.run("systemctl restart store")  # A reload would keep the old key too.
        self._wait_until_up()

    def _wait_until_up(self) -> None:
        wait_for("the store", lambda: self.host.attempt(f"curl -sk https://127.0.0.1:{PORT}").returncode == 0)

    def client(self, name: str = "admin") -> Any:
        keys = {"aws_access_key_id": name, "aws_secret_access_key": f"{name}-secret"}
        endpoint, certificate = f"https://{self.host.address}:{PORT}", str(self.host.path("/srv/cert.pem"))
        return boto3.Session().client("s3", "us-east-1", endpoint_url=endpoint, verify=certificate, **keys)

    def objects(self) -> list[str]:
        pages = self.client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET)
        return [key for key in pages.search("Contents[].Key") if key and not key.endswith("/")]

    def make_trusted(self, host: Host) -> None:
        with (
            open(self.host.path("/srv/cert.pem")) as ours,
            open(host.path("/etc/ssl/certs/ca-certificates.crt"), "a") as theirs,
        ):
            shutil.copyfileobj(ours, theirs)

    def serve(self, access_point: Host, *users: str, with_signer: bool = True) -> None:
        """Set the knob, and grant the users their keys."""
        self.make_trusted(access_point)
        access_point.configure(f"CLOUD_ANNEX_CHECKPOINT_URL = {self.url}", "92-store")
        for user in users:
            access_point.write(
                "/root/key", f"[default]\naws_access_key_id = {user}\naws_secret_access_key = {user}-secret\n"
            )
            access_point.run(f"condor_cloud checkpoints grant {user} --key-file /root/key")
        in_force = "condor_config_val -schedd CHECKPOINT_DESTINATION_MAPFILE | grep -q cloud-annex"
        wait_for("the schedd's reconfig", lambda: access_point.attempt(in_force).returncode == 0)
        if with_signer:  # Release 0.1.0 has none.
            wait_for("the signer", lambda: SOCKET_NAME in access_point.run("cat /proc/net/unix"))
