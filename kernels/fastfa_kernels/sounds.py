"""Measure some sounds, and find their speech. A call takes a ``table_of`` many sounds."""

from typing import Any

import numpy as np

from fastfa_kernels.batches import copy_values, rows_in, values_in
from fastfa_kernels.detector import speech_blocks
from fastfa_kernels.filters import Filter, polyphase
from fastfa_kernels.jit import Flags, Floats, Ints, as_helper, helper, inlined, kernel
from fastfa_kernels.voicing import COLUMNS, voicing

_polyphase, _speech_blocks = as_helper(polyphase), inlined(speech_blocks)


@helper
def deviation(samples: Floats) -> float:
    """The standard deviation, in float64. It is NaN if a sample is not finite."""
    first, total, squares = np.float64(samples[0]), 0.0, 0.0
    for i in range(len(samples)):
        total += samples[i] - first
        squares += (samples[i] - first) ** 2
    return float(np.sqrt(abs(squares / len(samples) - (total / len(samples)) ** 2)))


@kernel
def measure(sounds: Ints, trims: bool, extents: Ints, deviations: Floats) -> None:
    """Each sound's deviation, and its start and stop: with ``trims``, inside any zeros."""
    for k in range(len(sounds)):
        samples = values_in(sounds, k)
        start, stop = 0, len(samples)
        while trims and start < stop and samples[start] == 0:
            start += 1
        while trims and stop > start and samples[stop - 1] == 0:
            stop -= 1
        extents[k, 0], extents[k, 1] = start, stop
        deviations[k] = deviation(samples[start:stop]) if start < stop else 0.0


@kernel
def voicings(sounds: Ints, gains: Floats, low_pass: Filter, tables: Any, out: Ints) -> None:
    """Fill each of ``out`` with the rows of ``voicing``, from what ``low_pass`` keeps."""
    for k in range(len(sounds)):
        samples = values_in(sounds, k)
        low = np.empty(-(-len(samples) * low_pass.period // low_pass.stride), np.float32)
        _polyphase(samples, 0.0, low_pass, low)
        copy_values(voicing(low, samples, gains[k], tables).reshape(-1), values_in(out, k))


@kernel
def take_blocks(source: Floats, size: float, marks: Flags, target: Floats) -> int:
    """Join the marked blocks at the start of ``target``, and return their length.

    A block has ``size`` values, with its edges rounded to whole values.
    """
    length = 0
    for block in range(len(marks)):
        if marks[block]:
            part = source[round(block * size) : round((block + 1) * size)]
            copy_values(part, target[length:])
            length += len(part)
    return length


_take_blocks = as_helper(take_blocks)


@kernel
def keep_speech(
    sounds: Ints,
    voicings: Ints,
    detector: Any,
    block_sizes: tuple[float, float],
    parts: Ints,
    part_voicings: Ints,
    lengths: Ints,
    deviations: Floats,
) -> None:
    """Join each sound's blocks of speech in ``parts``, and those of its voicing likewise.

    ``detector`` is the arguments of ``speech_blocks`` after the rows. ``block_sizes`` and each row
    of ``lengths`` count samples, and then values of voicing. A sound that is all speech is not
    copied, and has the length -1.
    """
    bands, network, rules = detector
    for k in range(len(sounds)):
        marks = _speech_blocks(rows_in(voicings, k, bands + COLUMNS), bands, network, rules)
        count, part = 0, values_in(parts, k)
        for is_speech in marks:
            count += is_speech
        lengths[k, 0] = -1 if count else 0
        if 0 < count < len(marks):
            lengths[k, 0] = _take_blocks(values_in(sounds, k), block_sizes[0], marks, part)
            lengths[k, 1] = _take_blocks(
                values_in(voicings, k), block_sizes[1], marks, values_in(part_voicings, k)
            )
            deviations[k] = deviation(part[: lengths[k, 0]])
