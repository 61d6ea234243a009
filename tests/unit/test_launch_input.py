import base64
import email
import gzip
import quopri
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks import clouds
from condor_cloud_hooks.annex import AnnexError
from condor_cloud_hooks.boot import user_data
from condor_cloud_hooks.clouds.request import Request
from condor_cloud_hooks.launcher.create import LaunchPlan

BUILD = user_data.Build(clouds.DEFAULT, "url", "true", b"")
SCRIPT = b"#!/bin/sh\necho \xc3\xa9\n"


def parts(own):
    message = email.message_from_bytes(gzip.decompress(user_data.for_node(BUILD, own)))
    return [(part.get_content_subtype(), part.get_payload(decode=True)) for part in message.get_payload()]


@pytest.mark.parametrize(
    "saved",
    [SCRIPT, b"\xef\xbb\xbf" + SCRIPT.replace(b"\n", b"\r\n"), b"\n" + SCRIPT, gzip.compress(SCRIPT)],
    ids=range(4),
)
def test_users_script_runs_between_the_install_and_the_start(saved):
    arm, _install, _hold, own, _start = parts(saved)
    assert (arm[0], own) == ("cloud-boothook", ("x-shellscript", SCRIPT))


def test_users_own_multipart_is_kept_whole():
    theirs = gzip.decompress(user_data.for_node(BUILD, b"#cloud-config\npackages: [git]\n"))
    assert ("cloud-config", b"#cloud-config\npackages: [git]\n") in parts(theirs)


@pytest.mark.parametrize(
    "content", [b"echo", b"\x1f\x8bjunk", b"\xff\xfe#\x00!\x00", gzip.compress(b"#!" + bytes(2**21))], ids=range(4)
)
def test_user_data_that_would_not_run_is_refused(content):
    with pytest.raises(AnnexError):
        parts(content)


@given(
    st.integers(1, 200),
    st.lists(st.tuples(st.sampled_from([1, 2, 4, 6, 48]), st.floats(0.01, 9)), min_size=1, max_size=4),
    st.randoms(),
)
def test_no_choice_of_the_fleet_costs_more_than_the_stated_most(cpus, kinds, dice):
    offers = [SimpleNamespace(type=SimpleNamespace(cpus=size), highest_price=price) for size, price in kinds]
    started = []
    while sum(size for size, _ in started) < cpus:
        started.append(dice.choice(kinds))
    most = LaunchPlan(Request("a", cpus, by_cpus=True), None, offers, BUILD, b"").highest_hourly_cost
    assert sum(price for _, price in started) <= most * (1 + 1e-9)


def mime(headers, body):
    return b'Content-Type: multipart/mixed; boundary="B"\n\n--B\nContent-Type: %b\n\n%b\n--B--\n' % (headers, body)


@pytest.mark.parametrize(
    "saved",
    [
        mime(b"text/x-shellscript", SCRIPT),
        mime(b'text/x-shellscript; charset="us-ascii"', SCRIPT),
        b"\xef\xbb\xbf" + mime(b"text/x-shellscript; charset=utf-8", SCRIPT).replace(b"\n", b"\r\n"),
        mime(b"text/x-shellscript; charset=iso-8859-1", SCRIPT.decode().encode("latin-1")),
        mime(b"text/x-shellscript\nContent-Transfer-Encoding: base64", base64.b64encode(SCRIPT)),
        mime(b"text/x-shellscript\nContent-Transfer-Encoding: quoted-printable", quopri.encodestring(SCRIPT)),
        mime("text/x-shellscript\nContent-Disposition: attachment; filename=Zoë\nX-By: Zoë".encode(), SCRIPT),
    ],
    ids=range(7),
)
def test_mime_part_arrives_as_it_was_meant_in_any_encoding(saved):
    assert ("x-shellscript", SCRIPT) in parts(saved)


@pytest.mark.parametrize(
    "saved",
    [mime(b"text/x-shellscript", b"\xeb"), mime(b"text/plain; charset=klingon", b"a"), mime(b"text/plain", b"")[:-8]],
    ids=range(3),
)
def test_unreadable_mime_is_refused(saved):
    with pytest.raises(AnnexError, match="user data"):
        parts(saved)
