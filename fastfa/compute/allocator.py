"""Settings of glibc's allocator. They bind a process, so only ours and Dask's workers get them."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # mallopt's parameters


def glibc() -> ctypes.CDLL | None:
    """The C library, if it is GNU's."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Reuse freed arrays' memory instead of returning it, as new pages are slow to get.

    The gaps between arrays can then raise the peak by a tenth, or by two fifths for a large model.
    """
    if libc := glibc():
        libc.mallopt(MMAP_MAX, 0)
        libc.mallopt(TRIM_THRESHOLD, -1)
