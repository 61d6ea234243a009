"""EC2 behind the platform interface. HTTP and the SDK are imported late, as most runs of a hook need neither."""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from ....annex import AnnexError, Tag
from ... import system
from ...policy import Notices
from ..platform import Identity, NoticePoll, Platform
from .addresses import IPV4_METADATA, IPV6_METADATA, METADATA_VARIABLE

if TYPE_CHECKING:
    from .metadata import Metadata


class Ec2(Platform):
    name = "EC2"
    provider = "AWS"
    id_attribute = "EC2InstanceID"
    variables = r"AWS_\w+"
    how_to_show_tags = "set InstanceMetadataTags=enabled on the instance"

    def __init__(self, endpoint: str) -> None:
        super().__init__(endpoint)
        self._seen_in_group = False

    @staticmethod
    def detect() -> str | None:
        if endpoint := os.environ.get(METADATA_VARIABLE):
            return endpoint.rstrip("/")
        nitro = system.firmware("class/dmi/id/sys_vendor") == "Amazon EC2"
        # One Xen guest in 4,096 has such a UUID by chance, hence the second sign.
        xen_uuid = system.firmware("hypervisor/uuid").startswith("ec2")
        xen = xen_uuid and "amazon" in system.firmware("class/dmi/id/bios_version")
        if not (nitro or xen):
            return None
        return IPV6_METADATA if os.environ.get(f"{METADATA_VARIABLE}_MODE", "").lower() == "ipv6" else IPV4_METADATA

    def firmware_instance_id(self) -> str:
        return system.firmware("class/dmi/id/board_asset_tag")  # On Nitro only.

    def endpoints_to_firewall(self) -> list[str]:
        return [self.endpoint, IPV4_METADATA, IPV6_METADATA]

    def identity(self) -> Identity:
        return self._metadata.identity()

    def tags(self, wanted: Collection[Tag]) -> dict[str, str] | None:
        return self._metadata.tags(wanted)

    def has_credentials(self) -> bool:
        return self._metadata.role() is not None

    def in_group(self) -> bool:
        return self._metadata.group_state() is not None

    def clock(self) -> float | None:
        return self._metadata.clock()

    def urgent_notices(self) -> list[NoticePoll]:
        return [self._poll_spot, self._poll_group] if self._seen_in_group else [self._poll_spot]

    def other_notices(self) -> list[NoticePoll]:
        return [self._poll_maintenance, self._poll_rebalance, self._poll_group]

    def fetch(self, url: str, identity: Identity, max_bytes: int) -> bytes:
        from . import api

        return api.download(url, identity, self._metadata, max_bytes)

    def release(self, identity: Identity, in_group: bool) -> None:
        """A power-off terminates the instance, but an Auto Scaling group would then replace it."""
        if not in_group:
            return
        try:
            from . import api

            api.leave_group(identity, self._metadata)
        except Exception as error:
            raise AnnexError(
                f"the Auto Scaling group may replace this instance, as its capacity could not be lowered: {error}"
            ) from None

    @cached_property
    def _metadata(self) -> "Metadata":
        from .metadata import Metadata

        return Metadata(self.endpoint)

    def _poll_spot(self, notices: Notices) -> Notices:
        return replace(notices, spot_interruption_at=self._metadata.spot_interruption_at())

    def _poll_maintenance(self, notices: Notices) -> Notices:
        return replace(notices, maintenance_at=self._metadata.maintenance_at())

    def _poll_rebalance(self, notices: Notices) -> Notices:
        return replace(notices, rebalance=self._metadata.rebalance_recommended())

    def _poll_group(self, notices: Notices) -> Notices:
        state = self._metadata.group_state()
        self._seen_in_group = state is not None
        return replace(notices, group_termination=state in ("Terminated", "Warmed:Terminated"))
