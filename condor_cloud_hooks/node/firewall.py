"""Keeps jobs away from the metadata service, which hands out the instance role's keys."""

import socket
from urllib.parse import urlsplit

from . import system
from .platforms.platform import Platform

TABLE = "inet condor_cloud"
# Declaring the table first makes deleting it safe, and nft applies the whole script or none of it.
_REMOVE = f"table {TABLE}\ndelete table {TABLE}\n"


def close(platform: Platform) -> None:
    try:
        destinations = sorted({found for url in platform.endpoints_to_firewall() for found in _matches(url)})
    except OSError as error:
        raise system.SystemToolError(f"the address of {platform.endpoint} is unknown: {error}") from None
    connecting = [f"{destination} tcp flags & (syn | ack) == syn" for destination in destinations]
    local = [f"{match} meta skuid != {{ 0, {system.condor_uid()} }} reject with tcp reset" for match in connecting]
    # A container's packets arrive from another interface, and carry no user id.
    routed = [f'iifname != "lo" {match} drop' for match in connecting]
    chains = [
        f"chain {hook} {{ type filter hook {hook} priority -150; {'; '.join(rules)}; }}"
        for hook, rules in (("output", local), ("prerouting", routed))
    ]
    system.run("nft", "-f", "-", stdin="\n".join([f"{_REMOVE}table {TABLE} {{", *chains, "}\n"]))


def is_closed() -> bool:
    try:
        return "reject" in system.run("nft", f"list table {TABLE}")
    except system.SystemToolError:
        return False


def remove() -> None:
    if is_closed():
        system.run("nft", "-f", "-", stdin=_REMOVE)


def _matches(url: str) -> list[str]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return [
        f"{'ip6' if family == socket.AF_INET6 else 'ip'} daddr {address[0]} tcp dport {port}"
        for family, *_, address in socket.getaddrinfo(parts.hostname, port, type=socket.SOCK_STREAM)
    ]
