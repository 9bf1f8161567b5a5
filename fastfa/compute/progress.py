"""Progress bars on standard error."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_shown: ContextVar[bool | None] = ContextVar("fastfa_progress", default=None)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Turn progress bars on or off inside a ``with`` block. By default a terminal gets them."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterable[Item]:
    """Iterate, with a bar if bars are on, there is a label, and the work takes over a second."""
    shown, terminal = _shown.get(), sys.stderr is not None and sys.stderr.isatty()
    if label is None or not (terminal if shown is None else shown):
        return items
    from tqdm import tqdm  # slow to import

    return tqdm(items, label, total, delay=1, mininterval=0.2 if terminal else 5, unit="step")
