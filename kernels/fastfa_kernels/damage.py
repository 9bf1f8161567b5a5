"""The steps that most channels share, for a ``table_of`` many sounds."""

import numpy as np

from fastfa_kernels.batches import copy_values, values_in
from fastfa_kernels.filters import short_filter
from fastfa_kernels.jit import Floats, Ints, as_helper, kernel

_short_filter = as_helper(short_filter)


@kernel
def mix_and_filter(sounds: Ints, loops: Ints, places: Floats, filters: Ints, out: Ints) -> None:
    """Scale each sound to unit power, add any loop of noise, and apply any centred filter.

    A loop starts at its place, which is a share of its length.
    """
    for k in range(len(sounds)):
        source, loop, target = values_in(sounds, k), values_in(loops, k), values_in(out, k)
        energy = 0.0
        for i in range(len(source)):
            energy += source[i] * source[i]
        gain = np.float32(np.sqrt(len(source) / energy) if energy else 1)
        for i in range(len(source)):
            target[i] = gain * source[i]
        done, start = 0, int(places[k] * len(loop))
        while len(loop) and done < len(target):
            noise, rest = loop[start : start + len(target) - done], target[done:]
            for i in range(len(noise)):
                rest[i] += noise[i]
            done, start = done + len(noise), 0
        if filters[k, 1]:
            copy_values(_short_filter(target, values_in(filters, k), 1), target)
