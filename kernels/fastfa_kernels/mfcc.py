"""Samples to cepstra in one pass, with no array the size of the recording.

Frames are the last axis of every buffer, so each step of the FFT is one vector operation on
many frames. That is about twice as fast as calling an FFT for each frame.
"""

import numpy as np

from fastfa_kernels.jit import Floats, Ints, inlined_kernel, kernel

_LANES = 64


@inlined_kernel
def deviation(samples: Floats) -> float:
    """The standard deviation, in float64. It is NaN if a sample is not finite."""
    first, total, squares = np.float64(samples[0]), 0.0, 0.0
    for i in range(len(samples)):
        total += samples[i] - first
        squares += (samples[i] - first) ** 2
    return float(np.sqrt(abs(squares / len(samples) - (total / len(samples)) ** 2)))


@kernel
def sound_extent(samples: Floats) -> tuple[int, int, float]:
    """Where the samples start and stop being anything but zero, and their deviation there."""
    start, stop = 0, len(samples)
    while start < stop and samples[start] == 0:
        start += 1
    while stop > start and samples[stop - 1] == 0:
        stop -= 1
    return start, stop, deviation(samples[start:stop]) if start < stop else 0.0


@inlined_kernel
def _window(x: Floats, gain: float, window: Floats, emphasis: float, out: Floats) -> float:
    """Remove a frame's mean, then pre-emphasise and window it. Returns its energy before that."""
    k, g, total, energy = np.float32(emphasis), np.float32(gain), np.float32(0), np.float32(0)
    for i in range(len(window)):
        total += x[i]
    mean = np.float32(np.float64(total) / len(window))
    for i in range(len(window)):
        out[i] = (x[i] - mean) * g
    for i in range(len(window)):
        energy += out[i] * out[i]
    out[0] *= (1 - k) * window[0]
    target, weights = out[1:], window[1:]
    for i in range(len(target)):
        target[i] = (target[i] - k * g * (x[i] - mean)) * weights[i]
    return float(energy)


@kernel
def _fft(re: Floats, im: Floats, cosines: Floats, sines: Floats) -> None:
    """A radix-2 FFT down the columns, in place, with its output in bit-reversed order.

    The tables hold angles in steps of π / len(re).
    """
    size, lanes = re.shape
    half = size // 2
    while half:
        for group in range(0, size, 2 * half):
            for j in range(half):
                c, s = cosines[j * size // half], sines[j * size // half]
                ar, ai = re[group + j], im[group + j]
                br, bi = re[group + j + half], im[group + j + half]
                for t in range(lanes):
                    xr, xi, yr, yi = ar[t], ai[t], br[t], bi[t]
                    ar[t], ai[t] = xr + yr, xi + yi
                    br[t] = (xr - yr) * c + (xi - yi) * s
                    bi[t] = (xi - yi) * c - (xr - yr) * s
        half //= 2


@kernel
def cepstra(
    samples: Floats,
    gain: float,
    floor: float,
    window: Floats,
    hop: int,
    emphasis: float,
    cosines: Floats,
    sines: Floats,
    reversal: Ints,
    filters: Ints,
    weights: Floats,
    transform: Floats,
) -> Floats:
    """The logarithms of each frame's energy and of its M mel energies, times ``transform``.

    Even and odd samples are the two parts of a complex signal of half the FFT's size. Bin k adds
    ``weights[k]`` of its power to filter ``filters[k]``, and the rest to the one before. Those
    count from 1; filters 0 and M + 1 lie outside the band.
    """
    size, count = len(reversal), len(transform) - 1
    out = np.empty(
        (max(0, 1 + (len(samples) - len(window)) // hop), transform.shape[1]), np.float32
    )
    energies, total = np.zeros(_LANES, np.float32), np.empty(_LANES, np.float32)
    re, im = np.empty((size, _LANES), np.float32), np.empty((size, _LANES), np.float32)
    frames = np.zeros((_LANES, 2 * size + 16), np.float32)  # padded against cache conflicts
    bands = np.empty((count + 2, _LANES), np.float32)
    for first in range(0, len(out), _LANES):
        rows = out[first : first + _LANES]
        for t in range(len(rows)):
            x = samples[(first + t) * hop :]
            energies[t] = _window(x, gain, window, emphasis, frames[t, : len(window)])
        for m in range(size):
            even, odd = re[m], im[m]
            for t in range(_LANES):
                even[t], odd[t] = frames[t, 2 * m], frames[t, 2 * m + 1]
        _fft(re, im, cosines, sines)
        bands[:] = 0
        for k in range(1, size):
            ar, ai = re[reversal[k]], im[reversal[k]]
            br, bi = re[reversal[size - k]], im[reversal[size - k]]
            c, s, lower, upper = cosines[k], sines[k], bands[filters[k] - 1], bands[filters[k]]
            rising = weights[k] * np.float32(0.25)
            falling = np.float32(0.25) - rising
            for t in range(_LANES):
                u, v = ai[t] + bi[t], br[t] - ar[t]
                real, imaginary = ar[t] + br[t] + c * u + s * v, ai[t] - bi[t] + c * v - s * u
                power = real * real + imaginary * imaginary
                lower[t] += falling * power
                upper[t] += rising * power
        for m in range(count + 1):
            source, band = bands[m] if m else energies, bands[m]
            for t in range(len(rows)):
                band[t] = np.log(source[t] + np.float32(floor))
        for q in range(out.shape[1]):
            total[:] = 0
            for m in range(count + 1):
                weight, band = transform[m, q], bands[m]
                for t in range(_LANES):
                    total[t] += weight * band[t]
            for t in range(len(rows)):
                rows[t, q] = total[t]
    return out
