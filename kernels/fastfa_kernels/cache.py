"""Numba's cache of compiled kernels, made safe from upgrades and from damaged files."""

import hashlib
import logging
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from fastfa_kernels import before_compiling

log = logging.getLogger("fastfa.kernels")


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    digest.update(repr(config.BOUNDSCHECK).encode())  # type: ignore[attr-defined]
    return digest.hexdigest()


class _CheckedFiles(IndexDataCacheFile):
    """Adds a checksum: machine code with a few wrong bytes would still load, and then crash."""

    def _save_data(self, name: str, data: Any) -> None:
        pickled = self._dump(data)
        super()._save_data(name, (zlib.crc32(pickled), pickled))

    def _load_data(self, name: str) -> Any:
        checksum, pickled = super()._load_data(name)
        if zlib.crc32(pickled) != checksum:
            raise ValueError(f"{name} is damaged")
        return pickle.loads(pickled)


class KernelCache(FunctionCache):
    """A cache that is valid only for the present text of every file in this package.

    Numba stamps a kernel with its own file alone, although it compiles in the helpers and
    settings of other files, and pip leaves the cache behind on an upgrade.
    """

    is_in_use = False  # If a process's first kernel is missing, most others will be too.

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._full_name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        name = self._impl.filename_base
        self._cache_file = _CheckedFiles(self.cache_path, name, _sources_digest())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The compiled kernel, or None if it must be compiled."""
        compiled = None
        try:
            # Numba's own method first imports its whole compiler, which loading does not need.
            rtsys.initialize(target_context)
            with self._guard_against_spurious_io_errors():
                compiled = self._load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            try:
                self.flush()
            except OSError:
                self.disable()
        if compiled is None and not KernelCache.is_in_use:
            log.info("compiling code for this processor, which takes some seconds, and only once")
        KernelCache.is_in_use = True
        if compiled is None and (call := before_compiling.pop(self._full_name, None)):
            call()
            return self.load_overload(sig, target_context)
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        """Keep a compiled kernel, unless the disk is full."""
        with suppress(OSError):
            super().save_overload(sig, data)
