import re
import sys

import pytest

from condor_cloud_hooks.cli import output
from condor_cloud_hooks.cli.main import main
from condor_cloud_hooks.cli.output import Caution, Table

ID = "i-0123456789abcdef0"
TABLE = Table(("INSTANCE", "REASON"), [(ID, "[red]a :smile:[/x]"), ("b", "\x1b[2Jc")])


@pytest.fixture
def terminal(capsys, monkeypatch):
    def resize(columns):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        for name, value in {"COLUMNS": str(columns), "LINES": "20", "TERM": "xterm"}.items():
            monkeypatch.setenv(name, value)

    return resize


def test_pipe_gets_plain_text_and_cautions_go_to_standard_error(capsys):
    output.show(TABLE, Caution("mind"))
    with output.progress("Joined", 1) as advance:
        advance()
    assert capsys.readouterr() == (
        f"INSTANCE             REASON\n{ID}  [red]a :smile:[/x]\nb                    '\\x1b[2Jc'\n",
        "Warning: mind.\n",
    )


def test_terminal_gets_a_styled_table_whose_text_stays_text(capsys, terminal):
    terminal(80)
    output.show(TABLE)
    shown = capsys.readouterr().out
    assert ("\x1b[1mINSTANCE" in shown, "[red]a :smile:[/x]" in shown, "\x1b[2J" in shown) == (True, True, False)


@pytest.mark.parametrize("columns", [20, 32, 80])
def test_narrow_terminal_cuts_nothing_off(capsys, terminal, columns):
    terminal(columns)
    output.show(Table(("INSTANCE", "REASON"), [(ID, "z" * 99)]))
    shown = capsys.readouterr().out
    assert (ID in shown, shown.count("z")) == (True, 99)


def test_watch_keeps_what_follows_a_long_table_in_view(capsys, terminal):
    terminal(80)
    reports = iter([[Table(("N", "REASON"), [(str(n), "") for n in range(5000)]), Caution("mind")]])
    with pytest.raises(StopIteration):
        output.watch(lambda: next(reports), 0, in_place=True)
    assert re.search(r"and 4,98\d more.*\n.*Warning: mind", capsys.readouterr().out)


def test_man_page_has_sections_and_every_option(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert main(["manual"]) == 0
    page = capsys.readouterr().out
    wanted = [".TH CONDOR_CLOUD", ".SH SYNOPSIS", "condor_cloud pool create", r"\-\-forget\-image", ".TP"]
    assert ([text for text in wanted if text not in page], "\x1b" in page) == ([], False)
