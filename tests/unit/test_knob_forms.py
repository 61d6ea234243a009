from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_cloud_hooks.knob_forms import cover_daemon_forms

CONFIG = Path(__file__).parents[2] / "config.d"
VALUES = st.text("ab {}()$:,'\"=", min_size=1).map(lambda text: f"x{text}")


@given(VALUES, VALUES)
def test_value_reaches_every_form_whole(first, second):
    value = f"$(ALLOW_READ) {first} \\\n    {second}"
    rewritten = cover_daemon_forms(f"  ALLOW_READ = {value}\nOurs = 1\n")
    for form in ("$(LOCALNAME).", "$(SUBSYSTEM).", " "):
        assert f"{form}ALLOW_READ = {value}\n" in rewritten
    assert rewritten.endswith("  endif\nOurs = 1\n")


@pytest.mark.parametrize("line", ["CLOUD_ANNEX_X = $(CLOUD_ANNEX_X) 1", "IsAnnex = true", "# START = 1", "SET A B = 1"])
def test_what_is_not_htcondors_knob_stays(line):
    assert cover_daemon_forms(line) == line


@pytest.mark.parametrize("name", ["checkpoints.conf", *sorted(file.name for file in CONFIG.glob("50-*"))])
def test_every_knob_that_a_drop_in_extends_is_covered(name):
    text = (CONFIG / name).read_text()
    assigned = (line.partition("=") for line in text.splitlines())
    extended = {
        knob.strip() for knob, _, value in assigned if f"$({knob.strip()}" in value and knob.strip().isidentifier()
    }
    assert extended
    rewritten = cover_daemon_forms(text)
    assert [knob for knob in extended if "CLOUD_ANNEX" not in knob and f"$(SUBSYSTEM).{knob} =" not in rewritten] == []
