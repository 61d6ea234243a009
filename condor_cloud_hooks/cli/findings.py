"""Prints the outcome of checks."""

from collections.abc import Iterable

from ..annex import Finding


def report(findings: Iterable[Finding]) -> int:
    """Print each finding, and return the exit status."""
    failed = False
    for subject, problem in findings:
        print(f"FAIL  {subject}: {problem}" if problem else f"ok    {subject}", flush=True)
        failed = failed or bool(problem)
    return int(failed)
