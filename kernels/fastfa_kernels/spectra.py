"""The spectra of many frames at once.

Frames are the last axis of every buffer, so each step of the FFT is one vector operation on
many frames. That is about twice as fast as calling an FFT for each frame.
"""

import numpy as np

from fastfa_kernels.jit import Floats, Ints, inlined_kernel, kernel

LANES = 64  # frames

_ROOT_HALF_BITS = int(np.float32(np.sqrt(0.5)).view(np.int32))
_MANTISSA_BITS = 23


@inlined_kernel
def log32(value: float) -> float:
    """The logarithm of a positive, normal float32, to its last bit or two.

    Unlike the C library's, it has no call, so a loop over it becomes vector code.
    """
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - np.int32(_ROOT_HALF_BITS)) >> np.int32(_MANTISSA_BITS))
    mantissa = np.int32(bits - np.int32(exponent << np.int32(_MANTISSA_BITS))).view(np.float32)
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))  # the logarithm is 2 artanh s
    q = s * s
    series = np.float32(2 / 5) + q * (np.float32(2 / 7) + q * np.float32(2 / 9))
    series = np.float32(2) + q * (np.float32(2 / 3) + q * series)
    return np.float32(exponent) * np.float32(np.log(2)) + s * series  # type: ignore[return-value]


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
def power_spectra(
    frames: Floats, cosines: Floats, sines: Floats, reversal: Ints, parts: Floats, power: Floats
) -> None:
    """Fill ``power`` (K, LANES) with the spectra of ``frames`` (LANES, 2K or more), from bin 1.

    Even and odd samples are the two ``parts`` (2, K, LANES) of a complex signal of half the size.
    """
    size, re, im = len(reversal), parts[0], parts[1]
    for m in range(size):
        even, odd = re[m], im[m]
        for t in range(LANES):
            even[t], odd[t] = frames[t, 2 * m], frames[t, 2 * m + 1]
    _fft(re, im, cosines, sines)
    power[0] = 0
    for k in range(1, size):
        ar, ai = re[reversal[k]], im[reversal[k]]
        br, bi = re[reversal[size - k]], im[reversal[size - k]]
        c, s, target = cosines[k], sines[k], power[k]
        for t in range(len(target)):
            u, v = ai[t] + bi[t], br[t] - ar[t]
            real, imaginary = ar[t] + br[t] + c * u + s * v, ai[t] - bi[t] + c * v - s * u
            target[t] = np.float32(0.25) * (real * real + imaginary * imaginary)


@inlined_kernel
def mix_rows(weights: Floats, rows: Floats, out: Floats) -> None:
    """``out = weights @ rows``, for rows of ``LANES`` values. A zero weight costs nothing."""
    for q in range(len(weights)):
        total = out[q]
        total[:] = 0
        for m in range(weights.shape[1]):
            weight, row = weights[q, m], rows[m]
            if weight:
                for t in range(len(total)):
                    total[t] += weight * row[t]
