"""Under sudo, the AWS settings of the person behind it. sudo resets HOME and drops variables, and sudo-rs ignores -E.

They are read by a process of that person's, so root never has their variables, runs their credential_process or writes
their caches, and a home on NFS stays readable.
"""

import contextlib
import json
import os
import pwd
import subprocess
import sys
from pathlib import Path
from typing import Any

from botocore.credentials import CredentialProvider, Credentials, RefreshableCredentials

from ...annex import AnnexError


def caller() -> pwd.struct_passwd | None:
    uid = int(os.environ.get("SUDO_UID", 0))
    return pwd.getpwuid(uid) if uid and os.geteuid() == 0 else None


class CallersSettings(CredentialProvider):  # type: ignore[misc]
    METHOD = "sudo-caller"

    def __init__(self, person: pwd.struct_passwd) -> None:
        self._person = person
        self._first = self._read()
        self.settings: dict[str, str] = self._first["settings"]

    def load(self) -> Any:
        if not (keys := self._first["keys"]):
            return None
        if "expiry_time" in keys:
            return RefreshableCredentials.create_from_metadata(keys, lambda: self._read()["keys"], self.METHOD)
        return Credentials(**keys, method=self.METHOD)

    def _read(self) -> dict[str, Any]:
        person = self._person
        done = subprocess.run(
            [sys.executable, "-I", "-m", __name__],
            user=person.pw_uid,
            group=person.pw_gid,
            extra_groups=os.getgrouplist(person.pw_name, person.pw_gid),
            env=_exported_variables()
            | os.environ
            | {"HOME": person.pw_dir, "USER": person.pw_name, "LOGNAME": person.pw_name},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise AnnexError(f"the AWS settings of {person.pw_name} cannot be used: {done.stderr.strip()[-600:]}")
        return dict(json.loads(done.stdout))


def _exported_variables() -> dict[str, str]:
    """The AWS variables that sudo was started with. Without them a command could reach the wrong account."""
    pid = os.getppid()
    with contextlib.suppress(OSError):  # No ancestor is sudo any more.
        while not Path(f"/proc/{pid}/comm").read_text().startswith("sudo"):
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
        return dict(entry.split("=", 1) for entry in entries if entry.startswith("AWS_") and "=" in entry)
    return {}


def _own_settings() -> dict[str, Any]:
    from .account import default_region, new_session  # Late: that module imports this one.

    session = new_session()
    session.get_component("credential_provider").remove("iam-role")  # The machine's role is root's to use.
    found, keys = session.get_credentials(), None
    if found:
        frozen = found.get_frozen_credentials()
        keys = {"access_key": frozen.access_key, "secret_key": frozen.secret_key, "token": frozen.token}
        if isinstance(found, RefreshableCredentials):
            keys["expiry_time"] = found._expiry_time.isoformat()
    settings = {name: session.get_config_variable(name) for name in ("region", "ca_bundle")}
    settings["region"] = settings["region"] or default_region()
    settings["endpoint_url"] = os.environ.get("AWS_ENDPOINT_URL") or session.get_scoped_config().get("endpoint_url")
    return {"keys": keys, "settings": settings}


if __name__ == "__main__":
    from .errors import AWS_ERRORS, explain

    try:
        print(json.dumps(_own_settings()))
    except AnnexError as error:
        sys.exit(str(error))
    except AWS_ERRORS as error:
        sys.exit(explain(error))
