"""Loops over a recording's frames. They are serial: recordings run side by side on Python threads."""

import numpy as np

from fastfa_kernels.jit import Floats, kernel


@kernel
def filter_frames(frames: Floats, taps: Floats) -> Floats:
    """Apply each row of ``taps`` along time, repeating the end frames, and join the results."""
    count, size = frames.shape
    reach = taps.shape[1] // 2
    padded = np.empty((count + 2 * reach, size), np.float32)
    for t in range(len(padded)):
        source = frames[min(max(t - reach, 0), count - 1)]
        for f in range(size):
            padded[t, f] = source[f]
    flat, total = padded.reshape(-1), np.empty(count * size, np.float32)
    out = np.empty((count, len(taps), size), np.float32)
    for order in range(len(taps)):
        total[:] = 0
        for k in range(taps.shape[1]):
            tap, shifted = taps[order, k], flat[k * size :]
            if tap:
                for i in range(len(total)):
                    total[i] += tap * shifted[i]
        for t in range(count):
            source, target = total[t * size :], out[t, order]
            for f in range(size):
                target[f] = source[f]
    return out.reshape(count, len(taps) * size)


@kernel
def subtract_sliding_mean(frames: Floats, window: int) -> Floats:
    """Subtract the mean of a centred window, which keeps its length at the ends."""
    count, size = frames.shape
    window = min(window, count)
    out, total, first = np.empty_like(frames), np.zeros(size), 0
    for t in range(window):
        for f in range(size):
            total[f] += frames[t, f]
    for t in range(count):
        if first < min(t - window // 2, count - window):
            old, new = frames[first], frames[first + window]
            for f in range(size):
                total[f] += np.float64(new[f]) - old[f]
            first += 1
        for f in range(size):
            out[t, f] = frames[t, f] - total[f] / window
    return out


@kernel
def warp_by_rank(frames: Floats, quantiles: Floats) -> Floats:
    """Replace each value by ``quantiles[2 × rank]``, ranked in a centred window.

    Tied values share their mean rank, so a window of n frames has 2n - 1 quantiles.
    """
    count, size = frames.shape
    window = (len(quantiles) + 1) // 2
    out, ranks = np.empty_like(frames), np.empty(size, np.int32)
    for t in range(count):
        first, x = max(0, min(t - window // 2, count - window)), frames[t]
        ranks[:] = -1
        for u in range(first, first + window):
            other = frames[u]
            for f in range(size):
                ranks[f] += np.int32(other[f] < x[f]) + np.int32(other[f] <= x[f])
        for f in range(size):
            out[t, f] = quantiles[ranks[f]]
    return out
