"""From the samples of some speech to its frames and its profile."""

from typing import Any, NamedTuple

import numpy as np

from fastfa_kernels import features, mfcc, profile
from fastfa_kernels.batches import copy_values, rows_in, values_in
from fastfa_kernels.jit import Flags, Floats, Ints, as_helper, inlined, kernel
from fastfa_kernels.mfcc import band_levels, log_energies
from fastfa_kernels.spectra import LANES
from fastfa_kernels.voicing import COLUMNS

_mel_energies, _cepstra = as_helper(mfcc.mel_energies), as_helper(mfcc.cepstra)
_loud_frames, _filter_frames = as_helper(features.loud_frames), as_helper(features.filter_frames)
_subtract_sliding_mean = as_helper(features.subtract_sliding_mean)
_measure = inlined(profile.measure)


class Settings(NamedTuple):
    """What decides the static cepstra, and which frames are voiced."""

    tables: Any  # the arguments of ``mel_energies`` between the gain and the output
    filters: int
    transform: Floats
    energy_floor: float
    spectral_floor: float  # as a share of the speech band's level
    speech_band: tuple[int, int]  # its first filter, and the one after its last
    has_vad: bool
    vad: Any  # the arguments of ``loud_frames`` after the energies


@kernel
def static_cepstra(
    samples: Floats, gain: float, settings: Settings
) -> tuple[Floats, Flags, Floats, int]:
    """Every frame's cepstra, a mask of the voiced ones, the mel bands' levels, and those frames."""
    window, hop, floor = settings.tables[0], settings.tables[1], settings.energy_floor
    count = max(0, 1 + (len(samples) - len(window)) // hop)
    energies = np.empty(((count + LANES - 1) // LANES, 1 + settings.filters, LANES), np.float32)
    _mel_energies(samples, gain, *settings.tables, energies)
    voiced = _loud_frames(log_energies(energies, count, floor), *settings.vad)
    if not settings.has_vad:
        voiced[:] = True
    levels, usual, frames = band_levels(energies, voiced, floor, *settings.speech_band)
    mel_floor = floor + usual * settings.spectral_floor
    return _cepstra(energies, count, floor, mel_floor, settings.transform), voiced, levels, frames


_static_cepstra = inlined(static_cepstra)


@kernel
def analyse(
    sounds: Ints,
    gains: Floats,
    voicings: Ints,
    settings: Settings,
    pitch: tuple[int, int],
    taps: Floats,
    window: int,
    frames: Ints,
    counts: Ints,
    profiles: Floats,
) -> None:
    """Fill the start of each of ``frames`` with a sound's voiced ones, and count them.

    They get the deltas of ``taps``, and lose the mean of any ``window``. Profiles are measured if
    they have columns. ``pitch`` is the number of bands in ``voicings``, and the pitch's column.
    """
    for k in range(len(sounds)):
        static, voiced, levels, count = _static_cepstra(values_in(sounds, k), gains[k], settings)
        counts[k] = count
        if not count:
            continue
        if profiles.shape[1] and voicings[k, 1]:
            voicing = rows_in(voicings, k, pitch[0] + COLUMNS)
            _measure(static, voiced, levels, voicing, pitch[0], pitch[1], profiles[k])
        rows, count = np.empty(count, np.intp), 0
        for t in range(len(voiced)):
            if voiced[t]:
                rows[count] = t
                count += 1
        values = _filter_frames(static, taps, rows)
        if window:
            values = _subtract_sliding_mean(values, window)
        copy_values(values.reshape(-1), values_in(frames, k))
