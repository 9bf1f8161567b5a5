"""What a Dask worker runs. The scheduler imports this too, so it imports nothing heavy."""

import gc
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import distributed

from fastfa.compute.allocator import MMAP_THRESHOLD, TRIM_THRESHOLD, glibc

_one_task_at_a_time = threading.Lock()


def unpack(pickled: bytes, *buffers: Any) -> Any:
    """The value that ``Cluster.send`` took apart."""
    return pickle.loads(pickled, buffers=buffers)


def apply(chunk: Any, steps: Sequence[Callable[[Any], Any]]) -> Any:
    """A chunk after some steps."""
    with _whole_worker():
        return _stepped(chunk, steps)


def fold(accumulate: Any, chunks: Sequence[Any], steps: Sequence[Any], before: Any) -> Any:
    """The sums of some chunks, and of those before them."""
    from fastfa.compute.chunks import Chunks

    with _whole_worker():
        # A new total: Dask may run this again, so ``before`` must not change.
        total = Chunks.of(chunks).map(lambda chunk: _stepped(chunk, steps)).sum(accumulate)
        if before is not None:
            total += before
        return total


def preload(module: str) -> None:
    """Import a module, with the garbage collector held off: it would take a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        import_module(module)
    finally:
        if was_enabled:
            gc.enable()


def missing(paths: Sequence[str]) -> list[str]:
    """The files that this worker cannot read."""
    return [path for path in paths if not os.access(path, os.R_OK)]


def _stepped(chunk: Any, steps: Sequence[Callable[[Any], Any]]) -> Any:
    for step in steps:
        chunk = step(chunk)
    return chunk


@contextmanager
def _whole_worker() -> Iterator[None]:
    """Give one task all of its worker's threads, and no more."""
    from fastfa.compute.threads import use_threads

    threads = distributed.get_worker().state.nthreads
    with _one_task_at_a_time, use_threads(threads), _reusing_memory():
        yield


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Suspend the setting by which Dask has glibc return freed memory at once.

    Under it, every recording's scratch arrays are fresh pages, which costs a quarter of the time.
    """
    threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not threshold.isdigit() or not (libc := glibc()):
        yield
        return
    libc.mallopt(MMAP_THRESHOLD, 2**23)
    libc.mallopt(TRIM_THRESHOLD, 2**26)
    try:
        yield
    finally:
        libc.mallopt(MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)))
        libc.mallopt(TRIM_THRESHOLD, int(threshold))
        libc.malloc_trim(0)
