"""completion."""

from argparse import Namespace

import shtab

from .parser import build_parser


def completion(options: Namespace) -> None:
    print(shtab.complete(build_parser(), options.shell))
