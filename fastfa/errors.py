"""The errors that fastfa raises on purpose.

A message names an option by its Python keyword, in backquotes: `max_memory`, or `upsample=True`.
The shell commands rewrite those as their own options.
"""

from collections.abc import Iterable, Mapping
from itertools import islice

from fastfa.printable import printable


class FastfaError(ValueError):
    """A file, array or setting that cannot be used. The message names it and the remedy."""


class NotFittedError(FastfaError, AttributeError):
    """A learned value was needed before ``fit``."""


class UnusableRecordingsError(FastfaError):
    """Recordings that give no features, reported together.

    Parameters
    ----------
    problems
        The reason for each, by its id. It is kept as an attribute.
    remedy
        What to do about them.
    """

    def __init__(self, problems: Mapping[str, str], remedy: str) -> None:
        super().__init__(dict(problems), remedy)
        self.problems, self.remedy = dict(problems), remedy

    def __str__(self) -> str:
        lines = "".join(f"\n  {printable(x)}: {printable(why)}" for x, why in self.problems.items())
        return f"{len(self.problems)} unusable recording(s):{lines}\n{self.remedy}"


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names for a message, and count the others."""
    rest = iter(names)
    shown = ", ".join(map(printable, islice(rest, most)))
    more = sum(1 for _ in rest)
    return f"{shown} and {more} more" if more else shown
