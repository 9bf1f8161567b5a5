"""Dot products for a list of trials."""

from numba import prange

from fastfa_kernels.jit import Floats, Ints, parallel_kernel


@parallel_kernel
def pair_dots(enrol: Floats, test: Floats, left: Ints, right: Ints, dots: Floats) -> None:
    """Set ``dots[i]`` to the dot product of ``enrol[left[i]]`` and ``test[right[i]]``."""
    for i in prange(len(dots)):
        a, b = enrol[left[i]], test[right[i]]
        total = 0.0
        for k in range(len(a)):
            total += a[k] * b[k]
        dots[i] = total
