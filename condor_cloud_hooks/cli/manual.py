"""manual."""

import os
from argparse import Namespace

from argparse_manpage.manpage import Manpage

from .. import __version__
from .parser import build_parser


def manual(options: Namespace) -> None:
    os.environ["COLUMNS"] = "10000"  # man wraps the lines, so argparse must not.
    page = Manpage(build_parser())
    page.source, page.manual = f"condor-cloud-hooks {__version__}", "User Commands"
    page.description = "run cloud instances as an annex of an HTCondor pool"
    print(page)
