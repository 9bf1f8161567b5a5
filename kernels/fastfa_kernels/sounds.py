"""Measure some sounds, and find their speech. A call takes a ``table_of`` many sounds."""

from typing import Any

import numpy as np

from fastfa_kernels.batches import copy_values, rows_in, values_in
from fastfa_kernels.detector import speech_blocks
from fastfa_kernels.filters import short_filter
from fastfa_kernels.jit import Flags, Floats, Ints, as_helper, helper, kernel
from fastfa_kernels.voicing import COLUMNS, voicing

_short_filter = as_helper(short_filter)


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
def voicings(
    sounds: Ints, gains: Floats, low_pass: Floats, factor: int, tables: Any, out: Ints
) -> None:
    """Fill each of ``out`` with the rows of ``voicing``, from every ``factor``-th sample."""
    for k in range(len(sounds)):
        samples = values_in(sounds, k)
        rows = voicing(_short_filter(samples, low_pass, factor), samples, gains[k], *tables)
        copy_values(rows.reshape(-1), values_in(out, k))


@kernel
def find_speech(voicings: Ints, bands: int, network: Any, rules: Any, marks: Flags) -> None:
    """Mark the blocks of speech of each sound in turn, from its rows of ``voicing``."""
    count = 0
    for k in range(len(voicings)):
        for is_speech in speech_blocks(
            rows_in(voicings, k, bands + COLUMNS), bands, network, rules
        ):
            marks[count] = is_speech
            count += 1


@kernel
def take_blocks(
    sources: Ints, size: float, marks: Flags, edges: Ints, targets: Ints, lengths: Ints
) -> None:
    """Join each source's blocks under ``marks[edges[k] : edges[k + 1]]``, and note the length.

    A block has ``size`` values, with its edges rounded to whole values.
    """
    for k in range(len(sources)):
        source, target, lengths[k] = values_in(sources, k), values_in(targets, k), 0
        for block in range(edges[k + 1] - edges[k]):
            if marks[edges[k] + block]:
                part = source[round(block * size) : round((block + 1) * size)]
                copy_values(part, target[lengths[k] :])
                lengths[k] += len(part)
