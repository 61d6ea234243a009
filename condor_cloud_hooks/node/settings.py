"""A node's settings from its tags and knobs: a tag beats a knob, and a knob beats the default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import annex
from ..annex import NEVER, BadValue, Knob, Stop, Tag

_T = TypeVar("_T")

# The tags that may change while a node runs.
LIVE_TAGS: dict[Tag, Callable[[str], Any]] = {
    Tag.IDLE_TIMEOUT: annex.parse_duration,
    Tag.LEASE_EXPIRES: annex.parse_time,
    Tag.DURATION: annex.parse_duration,
    Tag.LEASE_LIMIT: annex.parse_time,
    Tag.STOP: annex.parse_stop,
    Tag.RESERVATION: annex.parse_reservation,
}
# With both of these, the sweeper ends the instance too.
_SWEEPER_TAGS = (Tag.POOL, Tag.LAUNCHED_BY)
POLLED_TAGS = (*LIVE_TAGS, *_SWEEPER_TAGS)
_AUTOSCALER_TAGS = (Tag.TOO_SMALL, Tag.RENEWED_UNTIL)
_PRICE_TAGS = (Tag.HOURLY_PRICE, Tag.PRICES)
NODE_TAGS = (Tag.NAME, Tag.OWNERS, Tag.COLLECTOR, Tag.BUNDLE, *_PRICE_TAGS, *_AUTOSCALER_TAGS, *POLLED_TAGS)
# Where the node goes by a lease tag's last good value, what the sweeper sees instead is kept under this name.
_AS_SEEN = {tag: f"{tag} as seen" for tag in (Tag.LEASE_EXPIRES, Tag.DURATION, Tag.LEASE_LIMIT)}


@dataclass(frozen=True)
class Settings:
    name: str | None = None
    owners: tuple[str, ...] = ()
    collectors: tuple[str, ...] = ()
    idle_timeout_s: float = annex.DEFAULT_IDLE_TIMEOUT_S
    lease_end: float = NEVER
    vacate_time_s: float = annex.DEFAULT_VACATE_TIME_S
    stop: Stop | None = None
    reservation: tuple[tuple[int, int, int, int], ...] = ()
    too_small: tuple[tuple[int, int], ...] = ()
    renewed_until: float = 0
    drain_on_rebalance: bool = False
    jobs_may_use_metadata: bool = False
    # Why no job may run: passing over a bad name or owner list would let the wrong jobs in.
    closed: str = ""
    # The values that were passed over.
    problems: tuple[str, ...] = ()


def resolve(tags: Mapping[str, str], knobs: Mapping[str, str], launched_at: float) -> Settings:
    texts = {**knobs, **tags}
    problems: list[str] = []
    fatal: list[str] = []

    def first(parse: Callable[[str], _T], *sources: str, default: _T, strict: bool = False) -> _T:
        for source in filter(texts.get, sources):
            try:
                return parse(texts[source])
            except BadValue as error:
                (fatal if strict else problems).append(f"{source}: {error}")
                if strict:
                    break
        return default

    duration_s = first(annex.parse_duration, Tag.DURATION, Knob.DURATION, default=annex.DEFAULT_DURATION_S)
    lease_end = first(annex.parse_time, Tag.LEASE_EXPIRES, default=launched_at + duration_s)
    lease_end = min(lease_end, first(annex.parse_time, Tag.LEASE_LIMIT, default=NEVER))
    if (swept_after := _sweepers_lease_end(tags, launched_at)) < lease_end:
        lease_end = swept_after
        problems.append(f"a lease that no tag states, as the sweeper cannot know of it: set {Tag.LEASE_EXPIRES}")
    return Settings(
        name=first(annex.parse_name, Tag.NAME, Knob.NAME, default=None, strict=True),
        owners=first(annex.parse_users, Tag.OWNERS, Knob.OWNERS, default=(), strict=True),
        collectors=first(annex.parse_collectors, Tag.COLLECTOR, default=()),
        idle_timeout_s=first(
            annex.parse_duration, Tag.IDLE_TIMEOUT, Knob.IDLE_TIMEOUT, default=annex.DEFAULT_IDLE_TIMEOUT_S
        ),
        lease_end=lease_end,
        vacate_time_s=first(_parse_vacate_time, Knob.VACATE_TIME, default=annex.DEFAULT_VACATE_TIME_S),
        stop=first(annex.parse_stop, Tag.STOP, default=None),
        reservation=first(annex.parse_reservation, Tag.RESERVATION, default=()),
        too_small=annex.too_small(tags),
        renewed_until=annex.renewed_until(tags),
        drain_on_rebalance=first(annex.parse_bool, Knob.DRAIN_ON_REBALANCE, default=False),
        jobs_may_use_metadata=first(annex.parse_bool, Knob.JOBS_MAY_USE_METADATA, default=False),
        closed="; ".join(fatal),
        problems=tuple(problems),
    )


def update_tags(known: Mapping[str, str], seen: Mapping[str, str] | None) -> tuple[dict[str, str], list[str]]:
    """Return the tags to go by, and what was wrong with those seen. A live tag that is unreadable or has vanished keeps
    its last good value, but deleting the Stop tag withdraws it."""
    tags, problems = dict(known), []
    if seen is None:
        return tags, []
    for name in (*_SWEEPER_TAGS, *_AS_SEEN.values()):
        tags.pop(name, None)
    tags |= {tag: seen[tag] for tag in _SWEEPER_TAGS if tag in seen}
    if not seen.get(Tag.STOP):
        tags.pop(Tag.STOP, None)
    for tag, parse in LIVE_TAGS.items():
        if seen.get(tag):
            try:
                parse(seen[tag])
                tags[tag] = seen[tag]
            except BadValue as error:
                problems.append(f"{tag}: {error}")
    if annex.is_swept(tags):
        tags |= {name: seen.get(tag, "") for tag, name in _AS_SEEN.items() if seen.get(tag) != tags.get(tag)}
    return tags, problems


def _sweepers_lease_end(tags: Mapping[str, str], launched_at: float) -> float:
    """The node has to end by then, to hand its jobs back before the sweeper comes."""
    if not annex.is_swept(tags):
        return NEVER
    as_seen = {str(tag): tags.get(name, tags.get(tag, "")) for tag, name in _AS_SEEN.items()}
    return annex.lease_end(as_seen, launched_at)


def _parse_vacate_time(text: str) -> float:
    if (seconds := annex.parse_duration(text)) == NEVER:
        raise BadValue("'never' is not a vacate time: write a duration such as 2m")
    return seconds
