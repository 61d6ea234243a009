"""One lease rule for the node and for whoever reads its tags: the sweeper, `status` and the ledger."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.annex import NEVER, Knob, Tag, lease_end
from condor_cloud_hooks.node import settings

LAUNCH, DAY = 1_800_000_000, 86400
SWEPT = {Tag.POOL: "cm", Tag.LAUNCHED_BY: "alice"}
TYPOS = st.sampled_from(["", "soon", "8 hours", "-1"])
TIMES = st.integers(LAUNCH, LAUNCH + 40 * DAY).map(str)
DURATIONS = st.sampled_from(["0", "90s", "8h", "30d", "never"])
KNOBS = st.dictionaries(st.just(Knob.DURATION), DURATIONS)


def lease_tags(typos):
    values = {Tag.LEASE_EXPIRES: TIMES, Tag.LEASE_LIMIT: TIMES, Tag.DURATION: DURATIONS}
    return st.fixed_dictionaries({}, optional={tag: value | typos for tag, value in values.items()})


@given(st.lists(lease_tags(TYPOS), min_size=1, max_size=4), KNOBS)
def test_sweeper_is_never_earlier_than_the_node_however_the_tags_change(history, knobs):
    remembered = history[0] | SWEPT
    for tags in history:
        remembered, _ = settings.update_tags(remembered, tags | SWEPT)
        assert lease_end(tags, LAUNCH) >= settings.resolve(remembered, knobs, LAUNCH).lease_end


@given(lease_tags(st.nothing()).filter(lambda tags: tags.keys() - {Tag.LEASE_LIMIT}), KNOBS)
def test_sweeper_and_node_agree_on_a_lease_that_tags_state(tags, knobs):
    assert lease_end(tags, LAUNCH) == settings.resolve(tags | SWEPT, knobs, LAUNCH).lease_end


@pytest.mark.parametrize(
    ("tags", "after_s"),
    [
        ({Tag.DURATION: "8h"}, 8 * 3600),
        ({Tag.DURATION: "30d"}, 30 * DAY),
        ({Tag.DURATION: "never"}, NEVER),
        ({Tag.DURATION: "never", Tag.LEASE_LIMIT: str(LAUNCH + DAY)}, DAY),
        ({Tag.DURATION: "30d", Tag.LEASE_EXPIRES: "soon"}, 30 * DAY),
        ({Tag.DURATION: "8h", Tag.LEASE_EXPIRES: "soon"}, 7 * DAY),
        ({Tag.LEASE_EXPIRES: str(LAUNCH + 2 * DAY), Tag.LEASE_LIMIT: str(LAUNCH + DAY)}, DAY),
        ({Tag.LEASE_EXPIRES: "never", Tag.POOL_HOST: "lab"}, NEVER),
        ({}, 7 * DAY),
    ],
)
def test_lease_end(tags, after_s):
    assert lease_end(tags, LAUNCH) == LAUNCH + after_s


@pytest.mark.parametrize("unswept", [{}, {Tag.POOL: "cm"}, {Tag.LAUNCHED_BY: "alice"}])
def test_knob_outlasts_a_week_only_where_no_sweeper_comes(unswept):
    swept, alone = (settings.resolve(tags, {Knob.DURATION: "30d"}, LAUNCH) for tags in (SWEPT, unswept))
    assert (swept.lease_end - LAUNCH, alone.lease_end - LAUNCH) == (7 * DAY, 30 * DAY)
    assert "set htcondor:LeaseExpires" in swept.problems[0]


def test_typo_in_an_extension_does_not_end_the_node():
    extended = SWEPT | {Tag.DURATION: "8h", Tag.LEASE_EXPIRES: str(LAUNCH + 2 * DAY)}
    remembered, _ = settings.update_tags(extended, extended | {Tag.LEASE_EXPIRES: "tomorow"})
    assert settings.resolve(remembered, {}, LAUNCH).lease_end == LAUNCH + 2 * DAY
