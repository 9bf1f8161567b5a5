"""The spectra of many frames at once.

Frames are the last axis of every buffer, so each step of the FFT is one vector operation on
many frames. That is several times as fast as calling an FFT for each frame.
"""

from typing import Any

import numpy as np

from fastfa_kernels.jit import Floats, Ints, helper
from fastfa_kernels.packs import WIDTH, load, spread, store

LANES = 4 * WIDTH  # frames

_ROOT_HALF_BITS = int(np.float32(np.sqrt(0.5)).view(np.int32))
_MANTISSA_BITS = 23


@helper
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


@helper
def _turned(re: Any, im: Any, cosine: Any, sine: Any) -> tuple[Any, Any]:
    """A complex pack, turned clockwise by an angle."""
    return re * cosine + im * sine, im * cosine - re * sine


@helper
def _fft(x: Floats, cosines: Floats, sines: Floats) -> None:
    """An FFT down the columns of ``x``, whose rows are real and imaginary parts in turn.

    It works in place, two radix-2 steps at a time, and leaves its output in bit-reversed order.
    The tables hold angles in steps of π over the size.
    """
    size = len(x) // 2
    quarter = size // 4
    while quarter:
        for j in range(quarter):
            angle = j * (size // (2 * quarter))
            c1, s1 = spread(cosines[angle]), spread(sines[angle])
            c2, s2 = spread(cosines[2 * angle]), spread(sines[2 * angle])
            c3, s3 = c1 * c2 - s1 * s2, s1 * c2 + c1 * s2
            for a in range(2 * j, len(x), 8 * quarter):
                b, c, d = a + 2 * quarter, a + 4 * quarter, a + 6 * quarter
                ar, ai, br, bi = load(x, a, 0), load(x, a + 1, 0), load(x, b, 0), load(x, b + 1, 0)
                cr, ci, dr, di = load(x, c, 0), load(x, c + 1, 0), load(x, d, 0), load(x, d + 1, 0)
                pr, pi, qr, qi = ar + cr, ai + ci, br + dr, bi + di
                ur, ui, vr, vi = ar - cr, ai - ci, bi - di, dr - br
                _put(x, a, (pr + qr, pi + qi))
                _put(x, b, _turned(pr - qr, pi - qi, c2, s2))
                _put(x, c, _turned(ur + vr, ui + vi, c1, s1))
                _put(x, d, _turned(ur - vr, ui - vi, c3, s3))
        if quarter == 2:  # one step is left over
            for a in range(0, len(x), 4):
                ar, ai, br, bi = (
                    load(x, a, 0),
                    load(x, a + 1, 0),
                    load(x, a + 2, 0),
                    load(x, a + 3, 0),
                )
                _put(x, a, (ar + br, ai + bi))
                _put(x, a + 2, (ar - br, ai - bi))
        quarter //= 4


@helper
def _put(x: Floats, row: int, parts: tuple[Any, Any]) -> None:
    store(x, row, 0, parts[0])
    store(x, row + 1, 0, parts[1])


@helper
def power_spectra(
    parts: Floats, cosines: Floats, sines: Floats, reversal: Ints, power: Floats, lane: int
) -> None:
    """Write the spectra of the frames in the columns of ``parts`` (2K, WIDTH), destroying those.

    They go to the columns from ``lane`` of ``power``, which has K rows, and 0 in the first. Even
    and odd samples are the two parts of a complex signal of half the size. K is 8 or more.
    """
    size, quarter = len(reversal), spread(0.25)
    _fft(parts, cosines, sines)
    store(power, 0, lane, spread(0))
    for k in range(1, size // 2 + 1):
        a, b = 2 * reversal[k], 2 * reversal[size - k]
        ar, ai = load(parts, a, 0), load(parts, a + 1, 0)
        br, bi = load(parts, b, 0), load(parts, b + 1, 0)
        odd_real, odd_imaginary = _turned(ai + bi, br - ar, spread(cosines[k]), spread(sines[k]))
        real, imaginary = ar + br + odd_real, ai - bi + odd_imaginary
        store(power, k, lane, quarter * (real * real + imaginary * imaginary))
        real, imaginary = ar + br - odd_real, ai - bi - odd_imaginary
        store(power, size - k, lane, quarter * (real * real + imaginary * imaginary))


@helper
def mix_rows(weights: Floats, rows: Floats, out: Floats) -> None:
    """``out = weights @ rows``, for rows of ``LANES`` values. A zero weight costs nothing."""
    for q in range(len(weights)):
        a = b = c = d = spread(0)
        for m in range(weights.shape[1]):
            if weights[q, m]:
                weight = spread(weights[q, m])
                a += weight * load(rows, m, 0)
                b += weight * load(rows, m, WIDTH)
                c += weight * load(rows, m, 2 * WIDTH)
                d += weight * load(rows, m, 3 * WIDTH)
        for k, total in enumerate((a, b, c, d)):
            store(out, q, k * WIDTH, total)
