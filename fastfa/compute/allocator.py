"""Settings of glibc's allocator. They bind a process, so only ours and Dask's workers get them."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # mallopt's parameters
_USUAL_MMAP_MAX, _USUAL_TRIM_THRESHOLD = 65536, 2**17
GAPS = 1.5  # the peak with kept memory over that without: 1.1 as a rule, and 1.4 for large models

_is_allowed = _is_keeping = False


def glibc() -> ctypes.CDLL | None:
    """The C library, if it is GNU's."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def allow_keeping() -> None:
    """Let ``keep_freed_memory`` act, because the process is fastfa's own."""
    global _is_allowed
    _is_allowed = True


def keep_freed_memory(has_room: bool) -> bool:
    """Reuse freed arrays' memory instead of returning it, as new pages are slow to get.

    The gaps between arrays then raise the peak by up to ``GAPS``, so this is done only where the
    plan ``has_room`` for that. Returns whether memory is now kept.
    """
    global _is_keeping
    if _is_allowed and has_room != _is_keeping and (libc := glibc()):
        libc.mallopt(MMAP_MAX, 0 if has_room else _USUAL_MMAP_MAX)
        libc.mallopt(TRIM_THRESHOLD, -1 if has_room else _USUAL_TRIM_THRESHOLD)
        libc.malloc_trim(0)
        _is_keeping = has_room
    return _is_keeping
