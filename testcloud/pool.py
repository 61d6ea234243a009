"""An HTCondor pool with the recommended security, and what users do with it."""

import json
import re
import secrets
from dataclasses import dataclass
from typing import Any

from .host import Host
from .waiting import wait_for

USERS = ("alice", "bob")
IDLE, RUNNING, COMPLETED, HELD = 1, 2, 4, 5
QUICK_TIMERS = """
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 5
"""


@dataclass(frozen=True)
class Job:
    access_point: Host
    id: str
    owner: str

    def ad(self) -> dict[str, Any]:
        found = self.access_point.run(f"condor_q -json {self.id}") or self.access_point.run(
            f"condor_history -json -limit 1 {self.id}"
        )
        return dict(next(iter(json.loads(found or "[]")), {}))

    @property
    def status(self) -> int | None:
        return self.ad().get("JobStatus")

    def read(self, suffix: str) -> str:
        """Its .out, .err or .log file."""
        file = self.access_point.path(f"/home/{self.owner}/{self.id}.{suffix}")
        return file.read_text() if file.exists() else ""

    def wait_for_event(self, text: str, times: int = 1, timeout_s: float = 90) -> None:
        def happened() -> bool:
            events = self.read("log")
            if events.count(text) < times and ("Job was held" in events or "Job terminated" in events):
                raise AssertionError(f"job {self.id} never got to {text!r}:\n{events}{self.read('err')}")
            return events.count(text) >= times

        wait_for(f"{text!r} of job {self.id}", happened, timeout_s, period_s=0.1)

    def wait_until_running(self, times: int = 1) -> Job:
        self.wait_for_event("Job executing", times)
        return self

    def wait_until_requeued(self, timeout_s: float = 90) -> None:
        self.wait_for_event("Job was evicted", timeout_s=timeout_s)
        wait_for(f"job {self.id} to be idle", lambda: self.status == IDLE, 10)

    def wait_until_done(self, timeout_s: float = 90) -> str:
        """Its output."""
        self.wait_for_event("Normal termination (return value 0)", timeout_s=timeout_s)
        return self.read("out")

    @property
    def slots(self) -> list[str]:
        """Where it was started, each time."""
        return re.findall(r"SlotName: (\S+)", self.read("log"))


class Pool:
    """`head` is the central manager and an access point."""

    def __init__(self, head: Host, config: str, quick: bool, hooks: bool) -> None:
        self._hooks = hooks
        self.head = head
        self._key = secrets.token_hex(32)
        self._timers = QUICK_TIMERS if quick else ""
        self.add(head, "CentralManager, Submit", config)

    def add(self, host: Host, roles: str, config: str = "") -> Host:
        """Make a host that is not on EC2 a member, and boot it."""
        host.write("/etc/condor/passwords.d/POOL", self._key, 0o600)
        host.configure(
            f"use role: {roles}\nCONDOR_HOST = {self.head.address}\nTRUST_DOMAIN = pool.test\nUID_DOMAIN = pool.test\n"
            f"RUNBENCHMARKS = false\n{self._timers}",
            "10-pool",
        )
        host.configure(config)
        host.run(
            "".join(f"useradd --create-home {user} && " for user in USERS)
            + "condor_token_create -identity condor@pool.test -token daemons"
        )
        ours = {"CentralManager": "central-manager", "Submit": "access-point"}
        installed = [name for role, name in ours.items() if role in roles]
        if installed and self._hooks:
            host.install(*installed)
        host.boot()
        return host

    def wait_until_up(self, access_point: Host | None = None) -> None:
        host = access_point or self.head
        asked = "condor_q && condor_status -negotiator -af Name | grep -q ."
        wait_for("the pool", lambda: host.attempt(asked).returncode == 0)

    def node_token(self) -> str:
        rights = "-authz READ -authz ADVERTISE_STARTD -authz ADVERTISE_MASTER"
        return self.head.run(f"condor_token_create -identity condor-annex@pool.test {rights}")

    def submit(self, script: str, *lines: str, user: str = "alice", access_point: Host | None = None) -> Job:
        """Queue a shell script. `lines` go into the submit file, and may end with a queue statement."""
        host = access_point or self.head
        first = host.run("condor_submit -terse", user, self.submit_file(script, *lines, host=host)).split()[0]
        return Job(host, first, user)

    def submit_file(self, script: str, *lines: str, host: Host | None = None) -> str:
        executable = f"/srv/jobs/{secrets.token_hex(6)}.sh"
        (host or self.head).write(executable, f"#!/bin/bash\n{script}\n", 0o755)
        files = (("output", "out"), ("error", "err"), ("log", "log"))
        return "\n".join(
            [
                f"executable = {executable}\nshould_transfer_files = YES\nrequest_memory = 32\nrequest_disk = 1M",
                *(f"{command} = $(Cluster).$(Process).{suffix}" for command, suffix in files),
                *lines,
                "" if lines and lines[-1].startswith("queue") else "queue\n",
            ]
        )

    def ads(self, constraint: str = "true", kind: str = "slot") -> list[dict[str, Any]]:
        return list(json.loads(self.head.run(f"condor_status -{kind} -json -constraint '{constraint}'") or "[]"))

    def slot(self, instance_id: str, constraint: str = "true", timeout_s: float = 90) -> dict[str, Any]:
        """The instance's first top-level slot, once it meets the constraint."""
        wanted = f'EC2InstanceID == "{instance_id}" && DynamicSlot =!= true && ({constraint})'
        return wait_for(f"a slot with {wanted}", lambda: self.ads(wanted), timeout_s, period_s=0.5)[0]

    def wait_for_master(self, instance_id: str) -> None:
        """Its ad, which condor_off needs, comes 5 s after it starts."""
        wait_for("a master ad", lambda: self.ads(f'EC2InstanceID == "{instance_id}"', "master"), period_s=0.5)

    def expire_ads(self, instance_id: str) -> None:
        """What the collector does by itself 15 minutes after a node's last update."""
        for slot in self.ads(f'EC2InstanceID == "{instance_id}"'):
            ad = {"MyType": "Query", "TargetType": "Machine", "Name": slot["Name"], "MyAddress": slot["MyAddress"]}
            query = "".join(f'{name} = "{value}"\n' for name, value in ad.items())
            self.head.run("condor_advertise -tcp INVALIDATE_STARTD_ADS", stdin=query)
