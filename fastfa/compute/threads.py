"""Run kernels on the threads that the user allows, safely from other threads and forks."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import repeat
from typing import Any, TypeVar

import numba
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that threadpoolctl finds it)
from threadpoolctl import ThreadpoolController

from fastfa.base import check_count
from fastfa.compute.machine import available_cores
from fastfa.compute.progress import show_progress
from fastfa.errors import FastfaError

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads: ContextVar[int | None] = ContextVar("fastfa_threads", default=None)


class _Process:
    """State that all threads of one process share. A forked child starts with its own."""

    def __init__(self, *, forked_from_openmp: bool = False) -> None:
        self.kernel_lock = threading.Lock()
        self.task_lock = threading.Lock()
        self.blas_lock = threading.Lock()
        self.blas_limits: list[int] = []
        self.blas_original: list[int] = []
        self.forked_from_openmp = forked_from_openmp


_process = _Process()


def _after_fork() -> None:
    global _process
    try:
        openmp = numba.threading_layer() == "omp"
    except ValueError:  # no parallel kernel has run yet
        openmp = False
    _process = _Process(forked_from_openmp=openmp)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas(counts: Iterable[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=False):
        # Since 3.8, threadpoolctl ignores every thread but the first that set an OpenBLAS limit.
        getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit NumPy's and SciPy's BLAS. The limit is process-wide, so the lowest request holds."""
    process = _process
    with process.blas_lock:
        if not process.blas_limits:
            process.blas_original = [library.num_threads for library in _blas_libraries()]
        process.blas_limits.append(count)
        _set_blas(repeat(min(process.blas_limits)))
    try:
        yield
    finally:
        with process.blas_lock:
            process.blas_limits.remove(count)
            limits = process.blas_limits
            _set_blas(repeat(min(limits)) if limits else process.blas_original)


def thread_count() -> int:
    """The number of threads that work started here may use."""
    return min(_threads.get() or available_cores(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Run the block on at most ``count`` threads. None keeps the present limit."""
    check_count("threads", count)
    token = _threads.set(count or _threads.get())
    try:
        with blas_threads(thread_count()):
            yield
    finally:
        _threads.reset(token)


def one_task_at_a_time() -> AbstractContextManager[bool]:
    """Held by a cluster task, which uses all of its worker's threads."""
    return _process.task_lock


def launch(kernel: Callable[..., Result], *arguments: object) -> Result:
    """Call a parallel kernel.

    Numba's OpenMP layer kills forked children and its fork-safe layer aborts when two threads
    enter it, so this picks the fork-safe one and lets callers in one at a time.
    """
    if _process.forked_from_openmp:
        raise FastfaError(
            "this process was forked after Numba had started OpenMP threads: set "
            "NUMBA_THREADING_LAYER=forksafe, or start workers with the 'spawn' method"
        )
    with _process.kernel_lock, blas_threads(1):
        if numba.config.THREADING_LAYER == "default":  # type: ignore[attr-defined]
            numba.config.THREADING_LAYER = "forksafe"  # type: ignore[attr-defined]
        before = numba.get_num_threads()
        numba.set_num_threads(thread_count())
        try:
            return kernel(*arguments)
        finally:
            numba.set_num_threads(before)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply a function that mostly releases the GIL to each item, on all threads, in order."""
    items = list(items)
    count = min(thread_count(), len(items))
    if count <= 1:
        with blas_threads(1):  # as below, so that the rounding is the same
            return [function(item) for item in items]
    stopped = threading.Event()

    def run(start: int) -> list[Result]:
        _threads.set(1)
        with show_progress(False):
            return [function(x) for x in items[start : start + step] if not stopped.is_set()]

    step = math.ceil(len(items) / (16 * count))
    pool = ThreadPoolExecutor(count)
    try:
        with blas_threads(1):
            return [result for part in pool.map(run, range(0, len(items), step)) for result in part]
    finally:
        stopped.set()
        pool.shutdown(wait=False, cancel_futures=True)
