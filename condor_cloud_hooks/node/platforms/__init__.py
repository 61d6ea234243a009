"""The seam between a node and the cloud that it runs in. This file is the only one that names a platform."""

from .ec2.platform import Ec2
from .platform import Platform

PLATFORMS: tuple[type[Platform], ...] = (Ec2,)


def detect() -> Platform | None:
    """Find the cloud that this machine runs in, without the network."""
    for kind in PLATFORMS:
        if endpoint := kind.detect():
            return kind(endpoint)
    return None


def named(name: str) -> type[Platform]:
    """Find a platform by its name. Release 0.1.0 recorded none, and knew only the first."""
    return next(kind for kind in PLATFORMS if name in (kind.name, ""))
