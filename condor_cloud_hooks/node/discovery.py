"""Finds out what an instance is: one without a name, an annex node, or not yet known."""

import contextlib
import time
from dataclasses import replace

import tenacity

from ..annex import AnnexError
from . import paths, registration, settings, system
from .platforms.platform import MetadataError, MetadataOff, Platform
from .registration import Registration

RETRY_FOR_S = 10


def discover(platform: Platform) -> Registration:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(MetadataError) & tenacity.retry_if_not_exception_type(MetadataOff),
        wait=tenacity.wait_random_exponential(multiplier=0.1, max=2),
        stop=tenacity.stop_after_delay(RETRY_FOR_S),
        reraise=True,
    )
    node = Registration(
        endpoint=platform.endpoint, platform_name=platform.name, booted_at=time.time() - system.uptime_s()
    )
    try:
        instance, seen = retrying(platform.identity), retrying(platform.tags, settings.NODE_TAGS)
        in_group, has_role = retrying(platform.in_group), retrying(platform.has_credentials)
    except AnnexError as error:
        return replace(recall(platform.firmware_instance_id()) or node, booted_at=node.booted_at, unfinished=str(error))
    tags = {tag: value for tag, value in (seen or {}).items() if value}
    if before_reboot := recall(instance.id):
        tags = settings.update_tags(tags | before_reboot.tags, seen)[0] | {
            tag: value for tag, value in tags.items() if tag not in settings.LIVE_TAGS
        }
    else:
        paths.MEMORY.unlink(missing_ok=True)  # An image made from a used node brought it along.
    return replace(node, instance=instance, tags=tags, in_group=in_group, has_role=has_role)


def remember(node: Registration) -> None:
    """Keep the lease for the next boot of this instance, when the metadata may be unreadable."""
    with contextlib.suppress(OSError):  # A full disk must not stop the timers.
        paths.MEMORY.parent.mkdir(exist_ok=True)
        replace(node, unfinished="", closed="").save(paths.MEMORY)


def recall(instance_id: str) -> Registration | None:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        if (node := registration.load(paths.MEMORY)) and node.instance and node.instance.id == instance_id:
            return node
    return None
