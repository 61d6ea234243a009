"""The region's default key for disks. EC2 accepts a launch by someone who may not use it, then ends the instance."""

from botocore.exceptions import ClientError

from ...annex import AnnexError
from .account import Account
from .errors import code_of, is_denial, quote

_UNUSABLE = ("DisabledException", "KMSInvalidStateException", "NotFoundException")


def customer_managed(account: Account) -> str:
    """The default key's ARN, or nothing if it is AWS's own, which everyone in the account may use."""
    key = _default(account)
    if key.endswith("alias/aws/ebs"):
        return ""
    try:
        described = account.client("kms").describe_key(KeyId=key)["KeyMetadata"]
    except ClientError as error:
        if is_denial(error) and ":key/" in key:  # A key's own policy can shut out even an administrator.
            return key
        raise
    return str(described["Arn"]) if described["KeyManager"] == "CUSTOMER" else ""


def require_usable(account: Account) -> None:
    try:
        if key := customer_managed(account):
            account.client("kms").generate_data_key_without_plaintext(KeyId=key, KeySpec="AES_256", DryRun=True)
    except ClientError as error:
        if code_of(error) == "DryRunOperationException":
            return
        if code_of(error) in _UNUSABLE:
            mend = "enable it, or choose another with `aws ec2 modify-ebs-default-kms-key-id`"
        elif is_denial(error) and error.operation_name != "GetEbsDefaultKmsKeyId":
            mend = (
                "run `condor_cloud setup`, attach the policy from `condor_cloud setup --print-policy` again, "
                "and see that the key's own policy admits you"
            )
        else:
            raise
        raise AnnexError(
            f"you cannot use {_default(account)}, the region's default KMS key for disks, "
            f"so every instance would end at once: {mend} {quote(error)}"
        ) from None


def _default(account: Account) -> str:
    return str(account.client("ec2").get_ebs_default_kms_key_id()["KmsKeyId"])
