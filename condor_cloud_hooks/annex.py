"""The vocabulary that nodes, launchers and the sweeper share. Standard library only."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

ROLES = ("node", "access-point", "central-manager")

NEVER = math.inf
DEFAULT_IDLE_TIMEOUT_S = 15 * 60.0
DEFAULT_DURATION_S = 50 * 60.0
DEFAULT_VACATE_TIME_S = 2 * 60.0

# A launched instance that has not registered by then powers off.
BOOT_LIMIT_S = 15 * 60
SWEEP_GRACE_S = 2 * 60
# The grace, the sweeper's period, and a minute for it to run.
SWEEP_LAG_S = SWEEP_GRACE_S + 2 * 60
UNTAGGED_LEASE_S = 7 * 86400
MAX_TAG_VALUE = 256
SYSTEM_DISK_GIB, DISK_GIB_PER_CPU, MAX_DISK_GIB = 10, 10, 16384
# A partitionable slot hands out memory in these steps.
MEMORY_STEP_MIB = 128
# Two values of the reservation's tag. The second also lets in jobs that are too small or too long for the node.
UNRESERVED, OPEN_TO_ANY = "none", "any"

REGISTERED_MARK = "/run/condor-cloud/named"
USER_DATA_DONE_MARK = "/run/condor-cloud-user-data-done"
# HTCondor's name for each architecture. The default comes first.
CONDOR_ARCH = {"x86_64": "X86_64", "arm64": "aarch64"}

NAME_PATTERN = r"[A-Za-z0-9._-]{1,64}"
USER_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9._@-]{0,127}"
_COLLECTOR_PATTERN = r"([A-Za-z0-9][A-Za-z0-9._-]{0,252}|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(\?sock=[A-Za-z0-9_.-]+)?"
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST_DURATION_S = 3650 * 86400
# Outside 2001-2286 a number is a duration or milliseconds, and would mean "now" or "no limit".
_PLAUSIBLE_TIMES = range(10**9, 10**10)


class AnnexError(Exception):
    """A failure whose message names the cause and the mend, fit to show as it is."""


class BadValue(AnnexError, ValueError):
    """Text that cannot be read as the value it should be."""

    @classmethod
    def of(cls, text: str, expected: str) -> "BadValue":
        return cls(f"{text[:80]!a} is not {expected}")


class Finding(NamedTuple):
    """The outcome of one check. `problem` names the cause and the mend, and is empty if all is well."""

    subject: str
    problem: str = ""

    @classmethod
    def of(cls, subject: str, check: Callable[[], object]) -> "Finding":
        """Run a check that fails by raising."""
        try:
            check()
        except AnnexError as error:
            return cls(subject, str(error))
        return cls(subject)


class Tag(StrEnum):
    NAME = "htcondor:AnnexName"
    IDLE_TIMEOUT = "htcondor:IdleTimeout"
    LEASE_EXPIRES = "htcondor:LeaseExpires"
    DURATION = "htcondor:Duration"
    LEASE_LIMIT = "htcondor:LeaseLimit"
    STOP = "htcondor:Stop"
    POOL = "htcondor:Pool"
    LAUNCHED_BY = "htcondor:LaunchedBy"
    OWNERS = "htcondor:Owners"
    COLLECTOR = "htcondor:Collector"
    BUNDLE = "htcondor:Bundle"
    LAUNCH_ID = "htcondor:LaunchId"
    HOURLY_PRICE = "htcondor:HourlyPrice"
    PRICES = "htcondor:Prices"
    LEDGER = "htcondor:Ledger"
    DISK = "htcondor:DiskGiB"
    RESERVATION = "htcondor:Reservation"
    TOO_SMALL = "htcondor:TooSmall"
    RENEWED_UNTIL = "htcondor:RenewedUntil"
    POOL_HOST = "htcondor:PoolHead"


class Knob(StrEnum):
    NAME = "CLOUD_ANNEX_NAME"
    IDLE_TIMEOUT = "CLOUD_ANNEX_IDLE_TIMEOUT"
    DURATION = "CLOUD_ANNEX_DURATION"
    OWNERS = "CLOUD_ANNEX_OWNERS"
    BUNDLE = "CLOUD_ANNEX_BUNDLE"
    VACATE_TIME = "CLOUD_ANNEX_VACATE_TIME"
    DRAIN_ON_REBALANCE = "CLOUD_ANNEX_DRAIN_ON_REBALANCE"
    JOBS_MAY_USE_METADATA = "CLOUD_ANNEX_JOBS_MAY_USE_METADATA"
    LAUNCHED_AS = "CLOUD_ANNEX_LAUNCHED_AS"
    NEEDS_USER_DATA = "CLOUD_ANNEX_NEEDS_USER_DATA"
    LAUNCHERS = "CLOUD_ANNEX_LAUNCHERS"
    COLLECTOR = "CLOUD_ANNEX_COLLECTOR"
    REGION = "CLOUD_ANNEX_REGION"
    USER = "CLOUD_ANNEX_USER"
    CHECKPOINT_URL = "CLOUD_ANNEX_CHECKPOINT_URL"
    AUTOSCALE = "CLOUD_ANNEX_AUTOSCALE"
    ALERT_COMMAND = "CLOUD_ANNEX_ALERT_COMMAND"
    STATE_DIR = "CLOUD_ANNEX_STATE_DIR"


class Stop(StrEnum):
    DRAIN = "drain"
    EVICT = "evict"


class Hold(StrEnum):
    """What keeps an annex's autoscaler from launching until `resume`."""

    NONE = ""
    PAUSED = "paused"
    OFF = "off"


class State(StrEnum):
    OPEN = "Open"
    DRAINING = "Draining"
    EVICTING = "Evicting"


def parse_name(text: str) -> str:
    if not re.fullmatch(NAME_PATTERN, text):
        raise BadValue.of(text, "an annex name: use 1 to 64 letters, digits, '.', '_' or '-'")
    return text


def parse_users(text: str) -> tuple[str, ...]:
    users = tuple(user for user in re.split(r"[, ]+", text) if user)
    if not users or not all(re.fullmatch(USER_PATTERN, user) for user in users):
        raise BadValue.of(text, "a list of users: write user names, separated by commas or spaces")
    return users


def parse_launcher(text: str) -> str:
    """The name is short, because it becomes part of the name of the user's role in the cloud."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._@-]{0,35}", text):
        raise BadValue.of(text, "a launching user: use 1 to 36 letters, digits, '.', '_', '@' or '-'")
    return text


def parse_collectors(text: str) -> tuple[str, ...]:
    collectors = tuple(re.split(r", ?", text))
    if not all(re.fullmatch(_COLLECTOR_PATTERN, collector) for collector in collectors):
        raise BadValue.of(text, "a collector: write HOST or HOST:PORT, with commas between several")
    return collectors


def parse_stop(text: str) -> Stop:
    if text.lower() not in tuple(Stop):
        raise BadValue.of(text, "a way to stop: write drain or evict")
    return Stop(text.lower())


def parse_reservation(text: str) -> tuple[tuple[int, int, int, int], ...]:
    """The jobs that a node takes first, in order: their CPUs, MiB and GPUs, and how many."""
    found = [re.fullmatch(r"([1-9][0-9]{0,4})x([0-9]{1,9})x([0-9]{1,3}):([0-9]{1,5})", part) for part in text.split()]
    if text not in (UNRESERVED, OPEN_TO_ANY) and not (found and all(found)):
        raise BadValue.of(text, "a reservation: write CPUSxMIBxGPUS:COUNT for each size, or none, or any")
    return tuple((int(match[1]), int(match[2]), int(match[3]), int(match[4])) for match in found if match)


def format_reservation(sizes: Sequence[tuple[int, int, int, int]]) -> str:
    return " ".join("{}x{}x{}:{}".format(*size) for size in sizes) or UNRESERVED


def too_small(tags: Mapping[str, str]) -> tuple[tuple[int, int], ...]:
    """The node turns away a job without GPUs that fits within one of these amounts of CPUs and MiB."""
    text = "" if tags.get(Tag.RESERVATION) == OPEN_TO_ANY else tags.get(Tag.TOO_SMALL, "")
    return tuple((int(cpus), int(mib)) for cpus, mib in re.findall(r"\b([0-9]{1,5})x([0-9]{1,9})\b", text))


def renewed_until(tags: Mapping[str, str]) -> float:
    """A job may start that needs the lease renewed up to then. 0 if no autoscaler has promised that."""
    try:
        until, limit = (parse_time(tags.get(tag, "")) for tag in (Tag.RENEWED_UNTIL, Tag.LEASE_LIMIT))
    except BadValue:
        return 0
    return limit if tags.get(Tag.RESERVATION) == OPEN_TO_ANY else min(until, limit)


def parse_bool(text: str) -> bool:
    if text.lower() not in ("true", "yes", "1", "false", "no", "0"):
        raise BadValue.of(text, "true or false")
    return text.lower() in ("true", "yes", "1")


def parse_duration(text: str) -> float:
    """Read a duration as seconds, or as NEVER."""
    spelled = text.strip().lower()
    if spelled == "never":
        return NEVER
    if match := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+) ?([dhms]?)", spelled):
        seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2] or "s"]
        if seconds <= _LONGEST_DURATION_S:
            return seconds
    raise BadValue.of(text, "a duration of up to ten years: write seconds, or 90s, 15m, 1.5h, 2d or never")


def format_duration(seconds: float) -> str:
    """Write a duration for people, in its two largest units."""
    if seconds == NEVER:
        return "never"
    rest = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in _SECONDS_PER_UNIT.items():
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def lease_notice_s(lease_s: float, vacate_time_s: float = DEFAULT_VACATE_TIME_S) -> float:
    """How long before a lease's end its jobs are asked to leave. A short lease keeps half its length for them."""
    return min(vacate_time_s, max(0, lease_s) / 2)


def usable_memory_mib(nominal_mib: float) -> int:
    """What a slot can count on, once the hypervisor and the kernel have taken theirs."""
    return max(0, int(nominal_mib * 0.925) - 128)


@functools.lru_cache(maxsize=4096)  # An autoscaler reads every node's lease at each pass.
def parse_time(text: str) -> float:
    """Unix time from ISO 8601 (UTC unless it names a zone) or from Unix time."""
    spelled = text.strip().upper()
    try:
        if re.fullmatch(r"[0-9]+(\.[0-9]*)?", spelled):
            moment = float(spelled)
        else:
            parsed = datetime.fromisoformat(spelled)
            moment = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
        if int(moment) in _PLAUSIBLE_TIMES:
            return moment
    except (ValueError, OverflowError):
        pass
    raise BadValue.of(text, "a time: write it like 2030-01-31T18:00:00Z, or as Unix time in seconds")


@functools.lru_cache(maxsize=4096)
def format_time(moment: float) -> str:
    return "never" if moment == NEVER else datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def is_swept(tags: Mapping[str, str]) -> bool:
    return Tag.POOL in tags and Tag.LAUNCHED_BY in tags


def lease_end(tags: Mapping[str, str], launched_at: float) -> float:
    """The lease rule: the end that the tags state, or else the latest that a node may choose for itself."""

    def read(parse: Callable[[str], float], tag: Tag) -> float | None:
        try:
            return parse(tags[tag]) if tag in tags else None
        except BadValue:
            return None

    limit = read(parse_time, Tag.LEASE_LIMIT)
    duration_s = read(parse_duration, Tag.DURATION)
    stated = read(parse_time, Tag.LEASE_EXPIRES)
    # A mistyped end states nothing: the node goes by the last one that it could read.
    if not tags.get(Tag.LEASE_EXPIRES) and duration_s is not None:
        stated = launched_at + duration_s
    fallback = NEVER if Tag.POOL_HOST in tags else launched_at + max(UNTAGGED_LEASE_S, duration_s or 0)
    return min((end for end in (stated, limit) if end is not None), default=fallback)
