"""Run work on as many threads as the user allows.

Kernels release the GIL and run on Python's threads. Numba's own threading layers are never
started: the choice of one binds the whole process, and each fails with either threads or forks.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

import numba

from fastfa.base import check_count
from fastfa.compute.blas import blas_threads
from fastfa.compute.machine import available_cores
from fastfa.compute.progress import show_progress
from fastfa_kernels.jit import Kernel, job_queue

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_RUNS_PER_THREAD = 32  # of items in ``thread_map``: short enough that threads end together

_limit: ContextVar[int | None] = ContextVar("fastfa_threads", default=None)


@cache
def _helpers() -> ThreadPoolExecutor:
    """The threads that work beside a calling thread. They start when they are first needed."""
    return ThreadPoolExecutor(_MAX_THREADS, "fastfa")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def thread_count() -> int:
    """The number of threads that work started here may use."""
    return min(_limit.get() or available_cores(), _MAX_THREADS)


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Limit the threads that fastfa and BLAS use inside a ``with`` block.

    None keeps the present limit. That is at first every core, or fewer if ``OMP_NUM_THREADS`` or
    ``SLURM_CPUS_PER_TASK`` says so.
    """
    check_count("threads", count)
    token = _limit.set(count or _limit.get())
    try:
        with blas_threads(thread_count()):
            yield
    finally:
        _limit.reset(token)


def _share(work: Callable[[], None], jobs: int) -> None:
    """Call ``work``, which takes jobs until none is left, here and on helper threads.

    The caller never waits for a helper that has not started, so callers on several threads
    cannot block each other.
    """

    def single_threaded() -> None:
        with use_threads(1), show_progress(False):
            work()

    if jobs <= 1:  # the one job may use the threads itself
        with blas_threads(1):  # always, so that the rounding is the same
            return work()
    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # Python is exiting, and lends no more threads
        for _ in range(min(thread_count(), jobs) - 1):
            helpers.append(_helpers().submit(copy_context().run, single_threaded))
    try:
        single_threaded()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def launch(kernel: Kernel, jobs: int, *arguments: object) -> None:
    """Do a parallel kernel's jobs, which are numbered from 0, on all threads."""
    queue = job_queue(jobs)
    _share(lambda: kernel(queue, *arguments), jobs)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply a function that mostly releases the GIL to each item, on all threads, in order."""
    items = list(items)
    length = max(1, math.ceil(len(items) / (_RUNS_PER_THREAD * thread_count())))
    starts = range(0, len(items), length)
    waiting = deque(starts)  # unlike an iterator, safe for threads even with no GIL
    results: dict[int, Result] = {}
    failed = False

    def work() -> None:
        nonlocal failed
        try:
            while (start := _next_in(waiting)) is not None:
                for index in range(start, min(start + length, len(items))):
                    if failed:
                        return
                    results[index] = function(items[index])
        except BaseException:
            failed = True
            raise

    _share(work, len(starts))
    return [results[index] for index in range(len(items))]


def _next_in(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
