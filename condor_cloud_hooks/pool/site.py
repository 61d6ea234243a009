"""This machine's pool, and who is asking."""

import getpass
import ipaddress
import os
import socket
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from .. import condor
from ..annex import AnnexError, BadValue, Knob, parse_collectors, parse_launcher


@dataclass(frozen=True)
class Site:
    config: dict[str, str]

    @classmethod
    def load(cls) -> "Site":
        return cls(condor.read_config())

    @cached_property
    def collectors(self) -> tuple[str, ...]:
        """The collectors' addresses, as nodes reach them."""
        knob = Knob.COLLECTOR if Knob.COLLECTOR in self.config else "COLLECTOR_HOST"
        if knob not in self.config:
            raise AnnexError("this machine is in no pool: set COLLECTOR_HOST, or run `condor_cloud pool create`")
        try:
            return parse_collectors(",".join(self.config[knob].replace(",", " ").split()))
        except BadValue as error:
            raise AnnexError(f"{error}; set {Knob.COLLECTOR} to the address that nodes should use") from None

    @property
    def pool(self) -> str:
        """The value of the htcondor:Pool tag."""
        return self.collectors[0].lower().partition("?")[0].removesuffix(":9618")

    @property
    def user(self) -> str:
        return caller(self.config.get(Knob.USER))

    def require_reachable_collector(self) -> None:
        host = split_address(self.collectors[0])[0]
        if host == "localhost" or (is_address(host) and ipaddress.ip_address(host).is_loopback):
            raise AnnexError(f"nodes cannot reach a collector at {host}: set {Knob.COLLECTOR} to its outside address")


def login() -> str:
    """The login of the person who runs this, also under sudo."""
    return (os.geteuid() == 0 and os.environ.get("SUDO_USER")) or getpass.getuser()


def caller(configured: str | None = None) -> str:
    """The value of the htcondor:LaunchedBy tag."""
    return parse_launcher(configured or login())


def split_address(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address.strip('<>')}")
    return parts.hostname or "", parts.port or 9618


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def resolve(host: str) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    try:
        return [ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except OSError:
        return []
