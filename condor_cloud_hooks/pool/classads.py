"""Reading an ad's attributes. A job or a node can put anything in its ad, so no type is taken for granted."""

from typing import Any, TypeVar

_Default = TypeVar("_Default", float, None)


def number(ad: Any, name: str, default: _Default) -> float | _Default:
    """Evaluate an attribute of a ClassAd, or read one of a JSON ad. Anything but a number gives the default."""
    value = _evaluate(ad, name)
    return float(value) if type(value) in (int, float) else default


def text(ad: Any, name: str) -> str:
    """Likewise for a string. Anything else gives an empty one."""
    value = _evaluate(ad, name)
    return value if isinstance(value, str) else ""


def _evaluate(ad: Any, name: str) -> Any:
    value = ad.get(name)
    return ad.eval(name) if hasattr(value, "eval") else value
