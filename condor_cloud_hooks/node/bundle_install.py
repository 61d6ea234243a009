"""Downloads the bundle and puts its files where HTCondor reads them."""

import shutil

import tenacity

from .. import atomic, bundle
from ..annex import AnnexError, BadValue
from . import paths
from .log import log
from .platforms.platform import Identity, Platform

# A role that is seconds old can be refused, so even "denied" and "missing" are tried for a while.
RETRY_FOR_S = 30


def install(url: str, platform: Platform, identity: Identity) -> bundle.Bundle:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(AnnexError) & tenacity.retry_if_not_exception_type(BadValue),
        wait=tenacity.wait_random_exponential(max=8),
        stop=tenacity.stop_after_delay(RETRY_FOR_S),
        before_sleep=lambda call: log(f"cannot read the bundle yet: {call.outcome and call.outcome.exception()}"),
        reraise=True,
    )
    try:
        contents = retrying(lambda: bundle.unpack(platform.fetch(url, identity, bundle.MAX_BYTES + 1)))
    except bundle.BundleError as error:
        raise AnnexError(f"the bundle {url} cannot be used: {error}") from None
    except BadValue:
        raise
    except AnnexError as error:
        raise AnnexError(
            f"the bundle {url} cannot be read ({error}): it must exist, and the instance's role be allowed to read it"
        ) from None
    for folder, files, folder_mode in (
        (paths.TOKENS, contents.tokens, 0o700),
        (paths.BUNDLE_CONFIG_DIR, contents.config, 0o755),
    ):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(folder_mode)
        for name, text in files.items():
            atomic.write(folder / name, text, folder_mode & 0o666)
    atomic.write(
        paths.BUNDLE_CONFIG, "".join(f"include : {paths.BUNDLE_CONFIG_DIR / name}\n" for name in contents.config)
    )
    return contents
