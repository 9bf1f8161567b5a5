"""Work on many items at once, each of which may fail with an error of its own."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fastfa.errors import FastfaError

Item = TypeVar("Item")
Result = TypeVar("Result")


def attempt(work: Callable[..., Result], *arguments: object) -> Result | FastfaError:
    """The result of a call, or else its error."""
    try:
        return work(*arguments)
    except FastfaError as error:
        return error.with_traceback(None)  # whose frames may hold large arrays


def then(
    step: Callable[[list[Item]], Sequence[Result | FastfaError]],
    items: Sequence[Item | FastfaError],
) -> list[Result | FastfaError]:
    """Apply a step to all the items that have not failed. The others keep their errors."""
    usable = [item for item in items if not isinstance(item, FastfaError)]
    results = iter(step(usable) if usable else ())
    return [item if isinstance(item, FastfaError) else next(results) for item in items]


def only(results: Sequence[Result | FastfaError]) -> Result:
    """The result of a batch of one. If that is an error, it is raised."""
    (result,) = results
    if isinstance(result, FastfaError):
        raise result
    return result
