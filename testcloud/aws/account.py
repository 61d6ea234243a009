"""What varies between AWS accounts: the plan, the quotas, the disk key, and what an organization denies."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from .wire import ACCOUNT_ID, REGION, Refusal

# By the start of a type's name: the quota's subject, its code for on-demand, and its code for spot.
_QUOTAS = {
    r"g|vt": ("G and VT", "L-DB2E81BA", "L-3819A6DF"),
    r"p": ("P", "L-417A185B", "L-7212CCBC"),
    r"x": ("X", "L-7295265B", "L-E3A00192"),
    r"f": ("F", "L-74FC7D96", "L-88CF9481"),
    r"dl": ("DL", "L-6E869C2A", "L-85EED4F7"),
    r"inf": ("Inf", "L-1945791B", "L-B5D1601B"),
    r"trn": ("Trn", "L-2C3B7624", "L-6B0D517C"),
    r"hpc": ("HPC", "L-F7808C92", ""),
    r"u": ("High Memory", "L-43DA4232", ""),
    r".": ("Standard (A, C, D, H, I, M, R, T, Z)", "L-1216C47A", "L-34B43A08"),
}
CUSTOMER_KEY = f"arn:aws:kms:{REGION}:{ACCOUNT_ID}:key/11111111-2222-3333-4444-555555555555"


@dataclass
class Account:
    # FREE or PAID; None for an account from before there were plans.
    plan: str | None = "PAID"
    # In vCPUs: by the quota's code, and for all the others.
    quotas: dict[str, int] = field(default_factory=dict)
    other_quotas: int = 10**6
    disk_key: str = "alias/aws/ebs"
    disk_key_enabled: bool = True
    # Patterns of the actions that the organization denies to everyone, administrators too.
    denied_by_organization: list[str] = field(default_factory=list)
    lambda_throttled: bool = False

    def make_new(self) -> None:
        """As AWS hands an account over."""
        self.plan, self.quotas, self.other_quotas = "FREE", {"L-1216C47A": 5, "L-34B43A08": 5}, 0

    def quota(self, code: str) -> int:
        return self.quotas.get(code, self.other_quotas)

    # Each method named like an API action is that action.

    def GetAccountPlanState(self, request: dict[str, Any]) -> dict[str, Any]:
        if self.plan is None:
            raise Refusal("ResourceNotFoundException", f"Missing data for account: {ACCOUNT_ID}")
        return {"accountId": ACCOUNT_ID, "accountPlanType": self.plan, "accountPlanStatus": "ACTIVE"}

    def GetServiceQuota(self, request: dict[str, Any]) -> dict[str, Any]:
        code = request["QuotaCode"]
        for subject, on_demand, spot in _QUOTAS.values():
            if code in (on_demand, spot):
                name = (
                    f"All {subject} Spot Instance Requests"
                    if code == spot
                    else f"Running On-Demand {subject} instances"
                )
                return {"Quota": {"QuotaCode": code, "QuotaName": name, "Value": float(self.quota(code))}}
        raise Refusal("NoSuchResourceException", "The request failed because the specified quota doesn't exist.")

    def DescribeKey(self, request: dict[str, Any]) -> dict[str, Any]:
        manager = "CUSTOMER" if request["KeyId"] == CUSTOMER_KEY else "AWS"
        return {"KeyMetadata": {"Arn": request["KeyId"], "KeyManager": manager, "CreationDate": time.time()}}

    def GenerateDataKeyWithoutPlaintext(self, request: dict[str, Any]) -> dict[str, Any]:
        if not self.disk_key_enabled:
            raise Refusal("DisabledException", f"{request['KeyId']} is disabled.")
        raise Refusal("DryRunOperationException", "The request would have succeeded, but the DryRun option is set.")


def quota_code(type_name: str, spot: bool) -> str:
    return next(codes[spot] for start, (_, *codes) in _QUOTAS.items() if re.match(start, type_name))
