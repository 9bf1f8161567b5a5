"""The Numba kernels behind fastfa: plain arrays in and out, with no checks.

Call a ``parallel_kernel`` through ``fastfa.compute.threads.launch``, which makes it safe from
threads and forks. Work is cut into pieces by the data alone, so the number of threads never
changes a result.
"""
