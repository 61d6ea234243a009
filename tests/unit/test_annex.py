import contextlib

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks import annex
from condor_cloud_hooks.condor import literal

HOSTILE = st.text(st.sampled_from("ab1 ,.:$()\"'\\\n\r#@=[]\x00é"), max_size=12) | st.text()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("90s", 90),
        ("15m", 900),
        ("1.5h", 5400),
        ("2d", 172800),
        (" 15 M\r\n", 900),
        (".5m", 30),
        ("0", 0),
        ("Never", annex.NEVER),
    ],
)
def test_duration_is_read(text, seconds):
    assert annex.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-5", "inf", "nan", "1e9", "1,5h", "5 minutes", "1h30m", "٣", "99999d", "1_0"])
def test_bad_duration_is_refused_with_examples(text):
    with pytest.raises(annex.BadValue, match="15m"):
        annex.parse_duration(text)


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (-3, "0s"), (90, "1m30s"), (3605, "1h"), (90061, "1d1h")])
def test_duration_is_shown(seconds, text):
    assert annex.format_duration(seconds) == text


@pytest.mark.parametrize(
    "text",
    [
        "1893456000",
        "1893456000.0",
        "2030-01-01T00:00:00Z",
        "2030-01-01t00:00:00z",
        "2030-01-01 01:00+01:00",
        "2030-01-01T00:00",
    ],
)
def test_time_is_read_as_utc(text):
    assert annex.parse_time(text) == 1893456000


@pytest.mark.parametrize(
    "text", ["0", "3600", "1893456000000", "20300101", "1970-01-01", "01/02/2030", "never", "9" * 400]
)
def test_time_that_would_mean_now_or_no_limit_is_refused(text):
    with pytest.raises(annex.BadValue):
        annex.parse_time(text)


@given(st.integers(10**9, 10**10 - 1))
def test_time_round_trips(moment):
    assert annex.parse_time(annex.format_time(moment)) == moment


def test_lists_are_read():
    assert annex.parse_users("alice, bob@site.example  c_d") == ("alice", "bob@site.example", "c_d")
    assert annex.parse_collectors("cm:9618?sock=collector, [::1]:1") == ("cm:9618?sock=collector", "[::1]:1")


@given(HOSTILE)
def test_accepted_text_has_no_syntax_in_it(text):
    for parse in (annex.parse_name, annex.parse_users, annex.parse_collectors):
        with contextlib.suppress(annex.BadValue):
            assert not set("".join(parse(text))) & set("$\"'\\\n\r#() ")


@given(HOSTILE)
def test_parsers_fail_only_with_a_printable_message(text):
    for name in ("duration", "time", "stop", "bool", "name"):
        try:
            getattr(annex, f"parse_{name}")(text)
        except annex.BadValue as error:
            assert str(error).isprintable()


@given(HOSTILE)
def test_literal_is_one_string_in_classads_and_config(text):
    ad = classad2.parseOne(f"A = {literal(text)}\n")
    assert (list(ad), len(ad["A"])) == (["A"], len(text))
    assert not set(literal(text)) & set("$\n\\")
