"""What is wrong with the site's autoscalers, for `doctor`, `check` and `status`."""

import contextlib
import shlex
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any, NoReturn

from ..annex import BadValue, Finding, format_duration
from ..condor import CondorError
from ..launcher import autoscaler_knobs
from ..pool import autoscaler_ads
from ..pool.site import Site
from .output import printable
from .parser import build_parser


class _QuietParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadValue(message)

    def print_help(self, file: object = None) -> None:
        raise BadValue("--help runs no autoscaler")


def config_problems(site: Site) -> dict[str, str]:
    """By annex, or by a knob that belongs to none."""
    knobs, refused, problems = autoscaler_knobs.read(site.config), autoscaler_knobs.refused(), {}
    for name, options in knobs.options.items():
        tried = refused[name] if name in refused and refused[name].options == options else None
        wrong = _syntax_problem(name, options) or (tried.problem if tried else "")
        if problem := knobs.problems.get(name) or (
            wrong and f"{autoscaler_knobs.knob_of(name)} fails its check: {wrong}"
        ):
            problems[name] = problem + ". It keeps its last good options" * bool(tried and tried.has_fallback)
    return knobs.problems | problems


def examine(site: Site) -> Iterator[Finding]:
    problems, summaries = config_problems(site), {}
    names = autoscaler_knobs.read(site.config).options
    with contextlib.suppress(CondorError):  # The collector has a finding of its own.
        summaries = autoscaler_ads.read() if names else {}
    for name in {**names, **problems}:
        summary = summaries.get(name, {})
        dead = "it is dead: see `journalctl -t condor-cloud`" * (summary.get("state") == "dead")
        yield Finding(f"autoscaler {name}", problems.get(name) or summary.get("problem") or dead)


def describe_autoscaler(name: str, summary: dict[str, Any]) -> str:
    looked = f"{format_duration(time.time() - summary['looked_at'])} ago" if summary["looked_at"] else "never"
    state, is_dead = summary["state"], summary["state"] == "dead"
    held = (
        f"{', and ' + summary['hold'] if is_dead else ''} until `condor_cloud resume {name}`" if summary["hold"] else ""
    )
    lines = [f"Autoscaler {name}: {state}{' (it has stopped, or hangs)' * is_dead}{held}; last looked {looked}"]
    lines += ["  As of then:"] * bool(is_dead and (summary["problem"] or summary["waiting"]))
    lines += [f"  It cannot launch: {summary['problem']}"] * bool(summary["problem"])
    lines += [f"  {count} job(s) wait: {reason}" for reason, count in summary["waiting"].items()]
    return "\n".join(map(printable, lines))


def _syntax_problem(name: str, options: str) -> str:
    try:
        parsed = build_parser(_QuietParser).parse_args(["autoscale", *shlex.split(options), "--", name])
    except ValueError as error:
        return str(error)
    return "--once, --dry-run and --check do not keep running" if parsed.once or parsed.dry_run or parsed.check else ""
