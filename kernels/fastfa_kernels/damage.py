"""The steps that most channels share, for a ``table_of`` many sounds."""

import numpy as np

from fastfa_kernels.batches import rows_in, values_in
from fastfa_kernels.filters import Filter, polyphase
from fastfa_kernels.jit import Floats, Ints, as_helper, kernel
from fastfa_kernels.packs import WIDTH

_polyphase = as_helper(polyphase)


@kernel
def mix_and_filter(
    sounds: Ints, loops: Ints, places: Floats, taps: Ints, leads: Ints, out: Ints
) -> None:
    """Scale each sound to unit power, add any loop of noise, and apply any filter.

    A loop starts at its place, which is a share of its length. ``taps`` and ``leads`` are those of
    each sound's ``Filter``, which keeps the rate.
    """
    starts = np.empty(1, np.intp)
    starts[0] = 0
    for k in range(len(sounds)):
        source, loop, target = values_in(sounds, k), values_in(loops, k), values_in(out, k)
        mixed = np.empty(len(source), np.float32) if taps[k, 1] else target
        energy = 0.0
        for i in range(len(source)):
            energy += source[i] * source[i]
        gain = np.float32(np.sqrt(len(source) / energy) if energy else 1)
        for i in range(len(source)):
            mixed[i] = gain * source[i]
        done, start = 0, int(places[k] * len(loop))
        while len(loop) and done < len(mixed):
            noise, rest = loop[start : start + len(mixed) - done], mixed[done:]
            for i in range(len(noise)):
                rest[i] += noise[i]
            done, start = done + len(noise), 0
        if taps[k, 1]:
            layout = Filter(WIDTH, WIDTH, leads[k], starts, rows_in(taps, k, WIDTH))
            _polyphase(mixed, 0.0, layout, target)
