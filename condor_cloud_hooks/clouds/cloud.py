"""What is known of a cloud without its SDK. `--help` and `install` use this, so it has to import quickly."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .provider import Provider


class BillingTerms(NamedTuple):
    # An instance is billed for this long at least.
    minimum_billed_s: float
    # In US dollars an hour, for a plan that has no price list.
    usual_disk_per_gib: float


class Cloud(NamedTuple):
    # The slots' CloudProvider and CloudPlatform, which messages use too.
    name: str
    platform: str
    # The service that holds bundles and builds.
    storage: str
    billing: BillingTerms
    # A regular expression. It must match no text that holds '.', '@', '"' or '&'.
    instance_id_pattern: str
    # A new instance is listed within this time.
    listing_lag_s: float
    # An ended one stays listed for this long at least, if not with its tags.
    listing_retention_s: float
    max_user_data_bytes: int
    # The Debian packages that an instance needs in order to read from the storage service.
    boot_packages: str

    # For the command line. The parsers raise BadValue.
    default_type_help: str
    parse_type: Callable[[str], str]
    parse_tag: Callable[[str], tuple[str, str]]
    add_setup_options: Callable[[ArgumentParser], None]

    # Takes the region that the user gave, and the one to use if the cloud's own settings name none.
    connect: Callable[[str | None, str | None], "Provider"]
