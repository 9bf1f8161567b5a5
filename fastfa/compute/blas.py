"""Limit the threads of the BLAS libraries that NumPy and SciPy have loaded.

A limit on MKL, or on an OpenBLAS built with OpenMP, holds in the thread that sets it. A limit on
any other library holds in the whole process, so there the lowest limit now asked for counts.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that threadpoolctl finds it)
from threadpoolctl import ThreadpoolController


@cache
def _libraries(per_thread: bool) -> list[Any]:
    """The libraries whose limit belongs to a thread, or else those with one for the process."""
    loaded = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in loaded if _limited_per_thread(library) == per_thread]


def _limited_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


class _Limits:
    """The limits now in force on some libraries, which are restored when the last one ends."""

    def __init__(self, per_thread: bool) -> None:
        self._per_thread = per_thread
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._original: list[int] = []
        self._applied: int | None = None

    def add(self, limit: int) -> None:
        with self._lock:
            if not self._limits:
                self._original = [library.num_threads for library in _libraries(self._per_thread)]
            self._limits.append(limit)
            self._apply()

    def remove(self, limit: int) -> None:
        with self._lock:
            self._limits.remove(limit)
            self._apply()

    def _apply(self) -> None:
        """Each call of a library hands over the GIL, so none is made if the limit stays."""
        if (lowest := min(self._limits, default=None)) == self._applied:
            return
        self._applied = lowest
        for library, original in zip(_libraries(self._per_thread), self._original, strict=True):
            # Since 3.8, threadpoolctl ignores every thread but the first that limited OpenBLAS.
            set_threads = getattr(library, "_real_set_num_threads", library.set_num_threads)
            set_threads(min([original, *self._limits]))


class _ThreadLimits(_Limits, threading.local):
    """``_Limits`` of which each thread has its own."""


_of_process = _Limits(per_thread=False)
_of_thread = _ThreadLimits(per_thread=True)


def _reset_after_fork() -> None:
    global _of_process
    _of_process = _Limits(per_thread=False)  # another thread may have held the old one's lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Let BLAS calls from this thread use at most ``limit`` threads inside the block."""
    scopes = _of_process, _of_thread
    for scope in scopes:
        scope.add(limit)
    try:
        yield
    finally:
        for scope in scopes:
            scope.remove(limit)
