"""EC2's quotas on running vCPUs. Each group of instance families has one for on-demand and one for spot."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from botocore.exceptions import ClientError

from ..instance import Instance
from ..market import InstanceType
from .account import Account
from .errors import code_of

# By the letters that a family's name starts with: the codes for on-demand and for spot.
_CODES = {
    "a|c|d|h|i|im|is|m|r|t|z": ("L-1216C47A", "L-34B43A08"),
    "g|gr|vt": ("L-DB2E81BA", "L-3819A6DF"),
    "p": ("L-417A185B", "L-7212CCBC"),
    "x": ("L-7295265B", "L-E3A00192"),
    "f": ("L-74FC7D96", "L-88CF9481"),
    "dl": ("L-6E869C2A", "L-85EED4F7"),
    "inf": ("L-1945791B", "L-B5D1601B"),
    "trn": ("L-2C3B7624", "L-6B0D517C"),
    "hpc": ("L-F7808C92", ""),
    "u": ("L-43DA4232", ""),
}


@dataclass(frozen=True)
class Quota:
    code: str
    name: str
    cpus: int
    used_cpus: int
    # The wanted types that count against it.
    types: tuple[InstanceType, ...]

    def room(self, by_cpus: bool) -> int:
        """No more than this many instances, or CPUs, of those types can still start."""
        left, sizes = self.cpus - self.used_cpus, [kind.cpus for kind in self.types]
        if left < min(sizes):
            return 0
        return left - left % math.gcd(*sizes) if by_cpus else left // min(sizes)

    def __str__(self) -> str:
        return f'"{self.name}" ({self.code}) allows {self.cpus:,} vCPUs, of which {self.used_cpus:,} are in use'


def code_for(type_name: str, spot: bool) -> str:
    """The code of the quota that a type counts against. Empty for a family that is not known here."""
    return next((codes[spot] for letters, codes in _CODES.items() if re.match(rf"({letters})[-0-9]", type_name)), "")


def covering(account: Account, types: Sequence[InstanceType], spot: bool, running: Sequence[Instance]) -> list[Quota]:
    """The quotas that the types count against, or none if one of them is not known here."""
    by_code = defaultdict(list)
    for kind in types:
        by_code[code_for(kind.name, spot)].append(kind)
    if "" in by_code:
        return []
    found = []
    for code, kinds in by_code.items():
        used = sum(each.cpus for each in running if code_for(each.type, each.spot) == code)
        found.append(Quota(code, *_read(account, code), used, tuple(kinds)))
    return found


def _read(account: Account, code: str) -> tuple[str, int]:
    client = account.client("service-quotas")
    try:
        quota = client.get_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"]
    except ClientError as error:
        if code_of(error) != "NoSuchResourceException":
            raise
        quota = client.get_aws_default_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"]
    return quota["QuotaName"], int(quota["Value"])
