"""The Numba kernels behind fastfa: plain arrays in and out, with no checks.

A parallel kernel takes a ``queue`` of jobs first, and releases the GIL. Call it through
``fastfa.compute.threads.launch``, which runs it on all threads until the queue is empty. Work is
cut into jobs by the data alone, so the number of threads never changes a result.
"""

from collections.abc import Callable

# What to call, once, when a kernel such as "sounds.measure" is not in the cache.
before_compiling: dict[str, Callable[[], object]] = {}
