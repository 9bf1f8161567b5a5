"""From one recording to the frames that models see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_choice, check_count
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, clone
from fastfa.features.frames import VAD_DECIBELS, VAD_TAILS, delta_taps, warp_features
from fastfa.features.mfcc import Analyser, Analysis, analyser
from fastfa.io.recordings import read_samples
from fastfa.io.samples import Channel, check_rate, resample, to_mono
from fastfa_kernels import features as frame_kernels
from fastfa_kernels import mfcc as kernels

NORMALISATIONS = ("mean", "warp", "none")
MIN_SECONDS = 0.25  # of speech
MAX_DEFAULT_RATE = 16000
_STEP_OF_16_BITS = 2.0**-15


@dataclass(eq=False, kw_only=True)
class FrameSteps(Estimator):
    """What both front ends end with: deltas, the choice of voiced frames, and normalisation."""

    takes_audio: ClassVar[bool]

    deltas: int = 0
    delta_window: int = 2
    normalisation: str = "none"
    window: int = 300
    hop_seconds: float = Analysis.hop_seconds

    def __post_init__(self) -> None:
        check_count("deltas", self.deltas, least=0)
        check_count("delta_window", self.delta_window)
        check_count("window", self.window)
        check_choice("normalisation", self.normalisation, NORMALISATIONS)

    @property
    def dim(self) -> int:
        """The number of features, F."""
        raise NotImplementedError

    def describe(self) -> str:
        """Say what the features are.

        Returns
        -------
        str
        """
        raise NotImplementedError

    def completed(self, usual: int | None) -> Self:
        """Fill in what was left for the corpus to decide.

        Parameters
        ----------
        usual
            The corpus's most common sample rate, or number of stored features.

        Returns
        -------
        Self
            A copy.
        """
        raise NotImplementedError

    def frames_of(self, recording: Any, channel: Channel, upsample: bool) -> Array:
        """Read one of a corpus's recordings, and compute its frames.

        Parameters
        ----------
        recording
            An item of ``Corpus.recordings``.
        channel, upsample
            The corpus's options for audio.

        Returns
        -------
        array (T, F)
            The voiced frames.
        """
        raise NotImplementedError

    def _from_static(self, static: Array, voiced: Array | None) -> Array:
        rows = np.arange(len(static)) if voiced is None else np.flatnonzero(voiced)
        taps = delta_taps(self.deltas, self.delta_window)
        frames = frame_kernels.filter_frames(static, taps, rows)
        if self.normalisation == "mean":
            return frame_kernels.subtract_sliding_mean(frames, self.window)
        if self.normalisation == "warp":
            return warp_features(frames, self.window)
        return frames


@dataclass(eq=False, kw_only=True)
class FrontEnd(FrameSteps):
    """MFCC with deltas, voice activity detection and sliding normalisation.

    Parameters
    ----------
    sample_rate
        Audio is resampled to this rate. None takes each recording as it comes; ``Verifier.fit``
        replaces it by the corpus's usual rate, up to 16 kHz.
    cepstra, filters, low, high
        As in ``mfcc``.
    deltas, delta_window
        How many derivatives to append, and the frames on each side that one is fitted to.
    normalisation, window
        "mean", "warp" (short-time Gaussianisation) or "none", over this many voiced frames.
    vad
        How high ``energy_vad`` sets its threshold. None keeps every frame.
    vad_tails, vad_decibels
        One frame in this many is below the VAD's quiet level, and above its loud level; and the
        least and the most decibels by which its threshold lies below the loud level.
    frame_seconds, hop_seconds
        The length of a frame, and the time from one to the next.
    window_power, preemphasis, lifter
        The power to which the Hann window is raised, and Kaldi's two coefficients of those names.
    energy_floor
        Added to every energy, as a share of the recording's mean power. It hides rounding noise
        in empty bands.

    Examples
    --------
    >>> samples, rate = fastfa.read_audio("a.wav")
    >>> fastfa.FrontEnd().transform(samples, rate).shape[1]
    57
    """

    takes_audio = True

    sample_rate: int | None = None
    cepstra: int = 19
    filters: int = 30
    low: float = 20.0
    high: float | None = None
    vad: float | None = 0.25
    deltas: int = 2
    normalisation: str = "mean"
    vad_tails: Sequence[int] = VAD_TAILS
    vad_decibels: Sequence[float] = VAD_DECIBELS
    frame_seconds: float = Analysis.frame_seconds
    window_power: float = Analysis.window_power
    preemphasis: float = Analysis.preemphasis
    lifter: float = Analysis.lifter
    energy_floor: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("cepstra", self.cepstra)
        check_count("filters", self.filters, least=self.cepstra)
        self.vad_tails, self.vad_decibels = tuple(self.vad_tails), tuple(self.vad_decibels)
        for tail in self.vad_tails:
            check_count("vad_tails", tail, least=2)
        if self.energy_floor <= 0:
            raise FastfaError(f"`energy_floor` must be above 0, not {self.energy_floor}")
        if self.sample_rate is not None:
            self._analyser(self.sample_rate)  # checks the rate and the band

    @property
    def dim(self) -> int:
        return self.cepstra * (self.deltas + 1)

    def describe(self) -> str:
        return f"{self.dim} features at {self.sample_rate} Hz"

    def completed(self, usual: int | None) -> Self:
        usual_rate = min(usual or MAX_DEFAULT_RATE, MAX_DEFAULT_RATE)
        return clone(self, sample_rate=self.sample_rate or usual_rate)

    def transform(
        self, samples: ArrayLike, rate: int, *, channel: Channel = None, upsample: bool = False
    ) -> Array:
        """Compute the features of some audio.

        Parameters
        ----------
        samples : (N,) or (N, channels)
            Integers or floats, at any gain.
        rate
            Their sample rate, in Hz.
        channel
            For channels that differ: the number of one, from 1, or "mix".
        upsample
            Accept a rate below ``sample_rate``.

        Returns
        -------
        array (T, F)
            The voiced frames.
        """
        check_rate(rate, "the audio")
        return self._transform_mono(to_mono(samples, channel), int(rate), upsample)

    def frames_of(self, recording: Any, channel: Channel, upsample: bool) -> Array:
        samples, rate = read_samples(recording, channel)
        return self._transform_mono(samples, rate, upsample)

    def _transform_mono(self, samples: Array, rate: int, upsample: bool) -> Array:
        wanted = self.sample_rate or rate
        if rate < wanted and not upsample:
            raise FastfaError(
                f"its rate of {rate} Hz is below the model's {wanted} Hz: train with "
                f"`sample_rate={rate}`, or accept worse scores with `upsample=True`"
            )
        sound, deviation = _trim_silence(samples)
        if rate != wanted:
            sound = resample((sound - sound.mean()) / np.float32(deviation), rate, wanted)
            deviation = max(kernels.deviation(sound), 1e-10)
        static = self._analyser(wanted).cepstra(sound, 1 / deviation, self.energy_floor)
        voiced = self._voiced(static[:, 0])
        seconds = np.count_nonzero(voiced) * self.hop_seconds
        if seconds < MIN_SECONDS:
            raise FastfaError(
                f"too short: {seconds:.2f} s of speech, where at least {MIN_SECONDS} s is needed"
            )
        return self._from_static(static, voiced)

    def _voiced(self, log_energy: Array) -> Array:
        if self.vad is None:
            return np.ones(len(log_energy), bool)
        digital_silence = math.log(2 * self.energy_floor)  # says nothing of the noise level
        settings = self.vad, digital_silence, *self.vad_tails, *map(float, self.vad_decibels)
        return frame_kernels.loud_frames(log_energy.copy(), *settings)

    def _analyser(self, rate: int) -> Analyser:
        return analyser(Analysis(rate, *self._analysis_options))

    @cached_property
    def _analysis_options(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(Analysis)[1:]]


def _trim_silence(samples: Array) -> tuple[Array, float]:
    """The samples without digital silence at either end, and their standard deviation."""
    if not len(samples):
        raise FastfaError("empty: it has no samples")
    start, stop, deviation = kernels.sound_extent(samples)
    sound = samples[start:stop]
    if deviation < 1e-20 or (deviation <= _STEP_OF_16_BITS and _is_dither(sound)):
        raise FastfaError("silent: it has no signal beyond a constant or dither")
    if deviation > 1e20:
        raise FastfaError("its samples are too large to be audio: decode it again")
    return sound, deviation


def _is_dither(sound: Array) -> bool:
    """Whether 16-bit samples take no more than three neighbouring values."""
    return bool(np.ptp(sound) <= 2 * _STEP_OF_16_BITS and not (sound % _STEP_OF_16_BITS).any())


@dataclass(eq=False, kw_only=True)
class GivenFeatures(FrameSteps):
    """The front end for a Kaldi feats.scp: frames are used as they are, unless told otherwise.

    Parameters
    ----------
    size
        The number of columns in the archive. ``Verifier.fit`` fills it in.
    deltas, delta_window, normalisation, window
        As in ``FrontEnd``. For raw cepstra, set ``deltas=2`` and ``normalisation="mean"``.
    hop_seconds
        The time from one frame to the next.
    """

    takes_audio = False

    size: int | None = None

    @property
    def dim(self) -> int:
        return (self.size or 0) * (self.deltas + 1)

    def describe(self) -> str:
        return f"{self.dim} stored features"

    def completed(self, usual: int | None) -> Self:
        return clone(self, size=self.size or usual or 1)

    def frames_of(self, recording: Any, channel: Channel, upsample: bool) -> Array:
        return self.transform(*recording.read())

    def transform(self, frames: ArrayLike, voiced: Array | None = None) -> Array:
        """Prepare a recording's stored features.

        Parameters
        ----------
        frames : (T, size)
        voiced : (T,) of bool
            The frames to keep; by default, all.

        Returns
        -------
        array (T, F)
        """
        if not np.size(frames):
            raise FastfaError("empty: it has no frames")
        static = as_array(frames, "features", "T", self.size or "F", dtype=np.float32)
        if voiced is not None and voiced.shape != (len(static),):
            raise FastfaError(f"it has {len(static)} frames, but {voiced.size} in vad.scp")
        if voiced is not None and not voiced.any():
            raise FastfaError("silent: vad.scp marks none of its frames as voiced")
        return self._from_static(static, voiced)
