"""Serial loops over a recording's frames. Recordings run side by side on Python threads."""

import numpy as np

from fastfa_kernels.jit import Flags, Floats, Ints, helper, kernel

_DECIBEL = np.log(10) / 10


@kernel
def filter_frames(frames: Floats, taps: Floats, rows: Ints) -> Floats:
    """Apply each row of ``taps`` along time, repeating the end frames. Join, and keep ``rows``."""
    count, size = frames.shape
    reach = taps.shape[1] // 2
    padded = np.empty((count + 2 * reach, size), np.float32)
    for t in range(len(padded)):
        source = frames[min(max(t - reach, 0), count - 1)]
        for f in range(size):
            padded[t, f] = source[f]
    flat, total = padded.reshape(-1), np.empty(count * size, np.float32)
    out = np.empty((len(rows), len(taps), size), np.float32)
    for order in range(len(taps)):
        total[:] = 0
        for k in range(taps.shape[1]):
            tap, shifted = taps[order, k], flat[k * size :]
            if tap:
                for i in range(len(total)):
                    total[i] += tap * shifted[i]
        for t in range(len(rows)):
            source, target = total[rows[t] * size :], out[t, order]
            for f in range(size):
                target[f] = source[f]
    return out.reshape(len(rows), len(taps) * size)


@kernel
def subtract_sliding_mean(frames: Floats, window: int) -> Floats:
    """Subtract the mean of a centred window, which keeps its length at the ends."""
    count, size = frames.shape
    window = min(window, count)
    out, total, first = np.empty((count, size), np.float32), np.empty(size), 0
    total[:] = 0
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


@helper
def maximum(values: Floats) -> float:
    """The largest value. NumPy's takes far longer to compile."""
    best = values[0]
    for k in range(1, len(values)):
        best = values[k] if values[k] > best else best
    return best  # type: ignore[no-any-return]


@helper
def kth_smallest(values: Floats, k: int) -> float:
    """The k-th smallest value, by quickselect, which reorders them."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[k], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j], i, j = values[j], values[i], i + 1, j - 1
        low, high = i if j < k else low, j if k < i else high
    return float(values[k])


@kernel
def loud_frames(
    energy: Floats,
    level: float,
    silence: float,
    quiet_tail: int,
    loud_tail: int,
    least_decibels: float,
    most_decibels: float,
) -> Flags:
    """Mark log energies above a threshold, ``level`` of the way from the quiet to the loud.

    Of the energies above ``silence``, one in ``quiet_tail`` is below the quiet, and one in
    ``loud_tail`` above the loud. The threshold stays within a range of decibels below the loud.
    """
    heard, count, mask = np.empty(len(energy), np.float32), 0, np.empty(len(energy), np.bool_)
    mask[:] = False
    for value in energy:
        heard[count] = value
        count += value > silence
    if count:
        quiet = kth_smallest(heard[:count], count // quiet_tail)
        loud = kth_smallest(heard[:count], count - 1 - count // loud_tail)
        drop = max((1 - level) * (loud - quiet), least_decibels * _DECIBEL)
        drop = min(drop, most_decibels * _DECIBEL)
        for t in range(len(energy)):
            mask[t] = energy[t] > max(loud - drop, silence)
    return mask
