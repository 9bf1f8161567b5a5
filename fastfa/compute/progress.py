"""Progress bars on standard error."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_shown: ContextVar[bool] = ContextVar("fastfa_progress", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Draw progress bars for long work inside the block."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterable[Item]:
    """Iterate, with a bar if bars are on, there is a label, and the work takes over a second."""
    if label is None or not _shown.get():
        return items
    return tqdm(items, label, total, delay=1, mininterval=0.5, unit="step", dynamic_ncols=True)
