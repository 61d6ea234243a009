"""The clauses of a ClassAd expression: the parts that && joins."""

import functools
import re

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|&&|\|\||[()\[\]{}?]""")


@functools.lru_cache(maxsize=10_000)
def split(expression: str) -> tuple[str, ...]:
    """The expression is true only if each of these is. It has to be written as ClassAds write it, with `is` for =?=."""
    expression, depth, cuts, closings = expression.strip(), 0, [], []
    for token in _TOKEN.finditer(expression):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
            closings += [token.end()] * (depth == 0)
        elif depth == 0 and token[0] in ("||", "?"):  # These bind less tightly.
            return (expression,)
        elif depth == 0 and token[0] == "&&":
            cuts.append(token)
    if cuts:
        starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), len(expression)]
        return tuple(clause for start, end in zip(starts, ends, strict=True) for clause in split(expression[start:end]))
    if expression.startswith("(") and closings == [len(expression)]:
        return split(expression[1:-1])
    return (expression,)


def join(clauses: list[str]) -> str:
    return " && ".join(f"({clause})" for clause in clauses) or "true"
