"""What the command line's own options share with those that a cloud adds."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

from .annex import BadValue

_T = TypeVar("_T")


def argument_type(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    """Adapt a parser that raises BadValue, so that argparse shows its message."""

    def check(text: str) -> _T:
        try:
            return parse(text)
        except BadValue as error:
            raise ArgumentTypeError(str(error)) from None

    return check


def split_words(text: str) -> list[str]:
    """Split at commas and spaces, in lower case."""
    return text.lower().replace(",", " ").split()
