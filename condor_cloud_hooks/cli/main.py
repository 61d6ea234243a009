"""The condor_cloud command. Each subcommand's module is imported only when it runs, to keep --help quick."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ..annex import AnnexError
from . import legacy
from .parser import build_parser

_EXTRAS = {"numpy": "scale", "highspy": "scale", "prometheus_client": "web"}
# A cloud SDK's models and listings are many small objects, which Python's default would scan again and again.
_OBJECTS_PER_COLLECTION = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        translation = legacy.translate(list(sys.argv[1:] if arguments is None else arguments))
        options = build_parser().parse_args(translation.arguments)
        options.user_data_text = translation.user_data_text
        module, _, function = options.handler.partition(":")
        return int(getattr(import_module(f".{module}", __package__), function)(options) or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (AnnexError, OSError) as error:
        return _fail(str(error))
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        extra = _EXTRAS[error.name]
        return _fail(f"this needs the {extra} extra: in the repository's clone, run `pip install '.[{extra}]'`")


def _fail(message: str) -> int:
    sys.stdout.flush()
    print(f"condor_cloud: {message}", file=sys.stderr)
    return 1
