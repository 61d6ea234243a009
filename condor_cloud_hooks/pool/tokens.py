"""The IDTOKEN that a node joins with. It can only advertise and read, and the signing key stays in the pool."""

import base64
import json
import math
import os
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from .. import condor
from ..annex import AnnexError, Knob, format_duration
from . import admission
from .site import Site, login

_RIGHTS = ("-authz", "READ", "-authz", "ADVERTISE_STARTD", "-authz", "ADVERTISE_MASTER")
ADVERTISING = ("ADVERTISE_STARTD", "ADVERTISE_MASTER")
_CLOCK_TOLERANCE_S = 60


@dataclass(frozen=True)
class Token:
    text: str = field(repr=False)
    identity: str
    # Issued to an ordinary user, whose nodes the pool keeps to that user's own jobs.
    personal: bool

    @property
    def config(self) -> str:
        """What the node has to know about its token."""
        return f"{Knob.LAUNCHED_AS} = {self.identity.partition('@')[0]}\n" if self.personal else ""


def issue(site: Site, expires_at: float) -> Token:
    """Make a token, and check that the collector accepts it."""
    lifetime_s = math.ceil(expires_at - time.time())
    asked = (*_RIGHTS, "-lifetime", str(lifetime_s))
    is_admin = os.geteuid() == 0
    key = site.config.get("SEC_TOKEN_ISSUER_KEY", "POOL")
    if is_admin and os.access(_key_file(site, key), os.R_OK):
        identity = f"condor-annex@{site.config['TRUST_DOMAIN']}"
        text = condor.run("condor_token_create", "-key", key, "-identity", identity, *asked)
    else:
        try:
            text = condor.run("condor_token_fetch", "-type", "collector" if is_admin else "schedd", *asked)
        except condor.CondorError as error:
            raise AnnexError(
                f"no token can be issued ({error}): run this where the schedd has the pool's signing key, "
                "or as root on the central manager"
            ) from None
    claims = json.loads(base64.urlsafe_b64decode(text.split(".")[1] + "=="))
    if claims.get("exp", math.inf) < expires_at - _CLOCK_TOLERANCE_S:
        raise AnnexError(
            f"the pool limits tokens to {format_duration(claims['exp'] - time.time())}, and this one has to last "
            f"{format_duration(lifetime_s)}: lower --max-duration, or raise SEC_ISSUED_TOKEN_EXPIRATION"
        )
    token = Token(text, claims["sub"], personal=not is_admin)
    _require_accepted(token)
    return token


def _key_file(site: Site, name: str) -> str:
    if name == "POOL":
        return site.config.get("SEC_TOKEN_POOL_SIGNING_KEY_FILE", "")
    return f"{site.config['SEC_PASSWORD_DIRECTORY']}/{name}"


def _require_accepted(token: Token) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "token").touch(0o600)
        Path(folder, "token").write_text(token.text)
        only_this = {f"_CONDOR_SEC_TOKEN_{kind}DIRECTORY": folder for kind in ("", "SYSTEM_")}
        only_this |= {
            "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
            "_CONDOR_SEC_PASSWORD_DIRECTORY": os.devnull,
        }
        for level in ADVERTISING:
            try:
                condor.run("condor_ping", "-type", "collector", level, env=only_this)
            except condor.CondorError as error:
                mend = _mend(token, level)
                raise AnnexError(f"the collector does not let {token.identity} add nodes: {mend} ({error})") from None


def _mend(token: Token, level: str) -> str:
    if missing := admission.missing_method(level):
        return missing
    if token.identity in admission.collectors_value("CLOUD_ANNEX_IDENTITIES").replace(",", " ").split():
        return (
            "on the central manager, run `condor_cloud doctor`, and check that it has this machine's signing key "
            "and TRUST_DOMAIN, and that no DENY_ knob covers that name"
        )
    if token.personal:
        return f"have the pool's admin add {login()} to {Knob.LAUNCHERS}, or launch as root"
    return "run `condor_cloud install central-manager` and `condor_reconfig` on the central manager"
