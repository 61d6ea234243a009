"""The seam between the product and its clouds. This file is the only one that names a provider."""

from .aws.description import AWS

CLOUDS = (AWS,)
DEFAULT = AWS
# A regular expression for the id of any cloud's instance. The collector's security rule relies on it.
INSTANCE_ID_PATTERN = f"(?:{'|'.join(cloud.instance_id_pattern for cloud in CLOUDS)})"
