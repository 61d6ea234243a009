"""Each user's own key on the access point. The signer signs URLs with it, as that user; it never reaches a node."""

import configparser
import json
import os
import pwd
from collections.abc import Mapping
from pathlib import Path

from botocore.exceptions import ClientError

from .. import atomic, condor
from ..annex import AnnexError, Knob
from ..bundle import decode
from ..clouds.aws import permissions
from ..clouds.aws.account import Account
from ..clouds.aws.errors import code_of, translated
from ..knob_forms import cover_daemon_forms
from . import paths, ticket
from .store import DEFAULT_REGION, Key, Place, Store

_USER_MAP = paths.KEYS / "users.map"
_CLEANUP_MAP = paths.KEYS / "cleanup.map"
_PLUGIN = "/usr/local/libexec/condor-cloud/clean-checkpoints"


def configured_place(config: dict[str, str]) -> Place:
    if Knob.CHECKPOINT_URL not in config:
        raise AnnexError(
            f"there is no checkpoint store: set {Knob.CHECKPOINT_URL}; `condor_cloud setup` prints a value"
        )
    return Place.parse(config[Knob.CHECKPOINT_URL])


def granted() -> dict[str, str]:
    """List the users who have a key, each with the key's region."""
    lines = _USER_MAP.read_text().splitlines() if _USER_MAP.exists() else []
    return {user: region for _, user, region in map(str.split, lines)}


def load(user: str) -> Key:
    if user not in granted():
        raise AnnexError(f"{user} has no key for the store: as root, run `condor_cloud checkpoints grant {user}`")
    key_id, secret = ((paths.KEYS / user / name).read_text().strip() for name in ("id", "secret"))
    return Key(key_id, secret, granted()[user])


def require_grantable(user: str) -> None:
    if os.geteuid():
        raise AnnexError("a key is installed for its user alone, which needs root: run this with sudo")
    try:
        pwd.getpwnam(user)
    except KeyError:
        raise AnnexError(f"{user} has no account on this access point: check the name") from None


@translated()
def from_file(file: Path, place: Place, user: str, region: str | None) -> Key:
    """Read a key from an AWS credentials file, and check that it reaches the user's own prefix and no other."""
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(decode(file.read_bytes(), str(file)))
        profiles = parser.sections()
        profile = parser[user if user in profiles else "default" if len(profiles) != 1 else profiles[0]]
        key = Key(
            profile["aws_access_key_id"],
            profile["aws_secret_access_key"],
            region or profile.get("region", DEFAULT_REGION),
        )
    except (configparser.Error, KeyError):  # Their messages can quote the secret.
        raise AnnexError(
            f"{file} is not an AWS credentials file: it needs one [profile], or one named {user} or default, "
            "with aws_access_key_id and aws_secret_access_key"
        ) from None
    store, own = Store(place, key), place.below(user)
    try:
        store.try_writing(own)
    except ClientError as error:
        raise AnnexError(
            f"the key cannot write under {own.bucket}/{own.prefix}/ ({code_of(error)}): check it"
        ) from None
    try:
        store.try_writing(place.below(f"{user}+other"))
    except ClientError:
        return key
    raise AnnexError(f"the key could overwrite other users' checkpoints: limit it to {own.bucket}/{own.prefix}/")


@translated()
def from_iam(place: Place, user: str, region: str | None, fallback_region: str | None) -> Key:
    """Make a new key, of an IAM user that reaches only this user's prefix."""
    if place.server:
        raise AnnexError(f"{place.server} is not AWS, so its keys cannot be made here: give one with --key-file")
    account = Account(region, fallback_region)
    iam, location = account.client("iam"), account.client("s3").get_bucket_location(Bucket=place.bucket)
    region = location["LocationConstraint"] or DEFAULT_REGION
    name = {"UserName": permissions.checkpoint_user(place.bucket, place.below(user).prefix, user)}
    try:
        iam.create_user(Path=permissions.checkpoint_user_path(place.bucket), **name)
    except ClientError as error:
        if code_of(error) != "EntityAlreadyExists":
            raise
    policy = permissions.checkpoint_policy(account.identity[0], place.bucket, place.below(user).prefix)
    iam.put_user_policy(PolicyName="checkpoints", PolicyDocument=json.dumps(policy), **name)
    # IAM allows two keys. The one in use stays, because URLs that it signed may still be on their way.
    in_use = load(user).id if user in granted() else ""
    for old in iam.list_access_keys(**name)["AccessKeyMetadata"]:
        if old["AccessKeyId"] != in_use:
            iam.delete_access_key(AccessKeyId=old["AccessKeyId"], **name)
    made = iam.create_access_key(**name)["AccessKey"]
    return Key(made["AccessKeyId"], made["SecretAccessKey"], region)


def install(user: str, key: Key, config: dict[str, str]) -> None:
    """Put the key in place. HTCondor is told, so that the signer runs and the user's next job goes to the store."""
    os.umask(0o022)
    (paths.KEYS / user).mkdir(parents=True, exist_ok=True)
    for name, text in (("id", key.id), ("secret", key.secret)):
        atomic.write(paths.KEYS / user / name, f"{text}\n", 0o400, pwd.getpwnam(user).pw_uid)
    register_cleanup(config)
    atomic.write(
        _USER_MAP, "".join(f"* {name} {region}\n" for name, region in (granted() | {user: key.region}).items())
    )
    condor.run("condor_reconfig")


def register_cleanup(config: Mapping[str, str]) -> None:
    """Name the clean-up plug-in for the store's URLs, as the queue and as a shadow spell them."""
    if _CLEANUP_MAP.exists():
        lines = _CLEANUP_MAP.read_text().splitlines()
    else:  # Until now the knob names the site's own file, which has to keep working.
        own = Path(config.get("CHECKPOINT_DESTINATION_MAPFILE", ""))
        lines = [f"@include {own}"] if own.is_file() else []
    lines += [f"* {scheme}:// {_PLUGIN}" for scheme in ("s3", ticket.SCHEME)]
    atomic.write(_CLEANUP_MAP, "".join(f"{line}\n" for line in dict.fromkeys(lines)))
    atomic.write(paths.KEYS / "cleanup.conf", cover_daemon_forms(f"CHECKPOINT_DESTINATION_MAPFILE = {_CLEANUP_MAP}\n"))
