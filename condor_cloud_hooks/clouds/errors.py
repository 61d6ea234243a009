"""How a call to a cloud can fail. A provider raises these, and never its SDK's own exceptions."""

from ..annex import AnnexError


class CloudError(AnnexError):
    """The cloud refused a call, or could not be asked. The message ends with the cloud's own words."""


class NoCapacity(CloudError):
    """The cloud has no more machines of that kind for now."""


class OverQuota(CloudError):
    """The account may not run more."""


class Throttled(CloudError):
    """Too many calls were made. That passes, and says nothing about capacity."""


class Denied(CloudError):
    """The credentials are missing or wrong, or lack a right."""


class NoSettings(Denied):
    """This login has no credentials or no region at all, as most users of a pool do not."""


class Broken(CloudError):
    """The cloud itself failed, or cannot be reached. The call may have had its effect."""


class Unanswered(Broken):
    """A launch may have started instances that no reply has named. After any other error it has not."""


class NoSweeper(AnnexError):
    """The cloud answered, and no sweeper has lately been seen to run."""
