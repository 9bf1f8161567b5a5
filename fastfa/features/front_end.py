"""From one recording to the frames that models see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, check_choice, check_count
from fastfa.errors import FastfaError
from fastfa.estimator import clone
from fastfa.features.detector import SpeechDetector, packaged_detector
from fastfa.features.frames import VAD_DECIBELS, VAD_TAILS
from fastfa.features.mfcc import Analyser, Analysis, analyser
from fastfa.features.profile import profile_of, profile_size
from fastfa.features.sound import Sound
from fastfa.features.steps import Features, FrameSteps
from fastfa.io.audio.samples import TELEPHONE_RATE, Channel, check_rate, to_mono
from fastfa.io.corpus.recordings import read_samples
from fastfa_kernels import features as frame_kernels
from fastfa_kernels import mfcc as mfcc_kernels

MIN_SECONDS = 0.25  # of speech
NO_SPEECH = "no speech: it holds only noise, tones or music"
MAX_DEFAULT_RATE = 16000


@dataclass(eq=False, kw_only=True)
class FrontEnd(FrameSteps):
    """Speech detection, MFCC with deltas, and sliding normalisation.

    Parameters
    ----------
    sample_rate
        Audio is resampled to this rate. None takes each recording as it comes; ``Verifier.fit``
        replaces it by the corpus's usual rate, up to 16 kHz.
    lowest_rate
        Audio from this rate up is accepted, even if it is below ``sample_rate``.
    detector
        "select" keeps only the stretches that hold speech, and refuses a recording with none.
        "check" only refuses, and "off" does neither, for sounds other than speech.
    cepstra, filters, low, high
        As in ``mfcc``.
    spectral_floor
        Detail more than this many decibels below the speech's usual band energy is flattened, as
        any noise or codec would replace it. None keeps it.
    profile
        Also measure each recording's long-term spectrum, pitch and condition.
    deltas, delta_window
        How many derivatives to append, and the frames on each side that one is fitted to.
    normalisation, window
        "mean", "warp" (short-time Gaussianisation) or "none", over this many voiced frames.
    vad
        How high ``energy_vad`` sets its threshold. None keeps every frame, with no detector.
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
    speech_band
        The part of the filter bank whose energy sets the spectral floor, as shares of the bank. By
        default it is about 200 to 3,300 Hz at 16 kHz.
    high_pitch
        Read a pitch above 260 Hz rightly. Extractors from 0.3.0 take it for a half or a third.
    speech_detectors
        Each detector's weights and thresholds. The first that finds any speech decides.

    Examples
    --------
    >>> samples, rate = fastfa.read_audio("a.wav")
    >>> fastfa.FrontEnd().transform(samples, rate).shape[1]
    57
    """

    takes_audio = finds_speech = True
    takes_features = False

    sample_rate: int | None = None
    cepstra: int = 19
    filters: int = 30
    low: float = 20.0
    high: float | None = None
    vad: float | None = 0.25
    lowest_rate: int | None = TELEPHONE_RATE
    detector: str = "select"
    spectral_floor: float | None = 20.0
    profile: bool = True
    deltas: int = 2
    delta_window: int = 1
    normalisation: str = "mean"
    vad_tails: Sequence[int] = VAD_TAILS
    vad_decibels: Sequence[float] = VAD_DECIBELS
    frame_seconds: float = Analysis.frame_seconds
    window_power: float = Analysis.window_power
    preemphasis: float = Analysis.preemphasis
    lifter: float = Analysis.lifter
    energy_floor: float = 1e-4
    speech_band: Sequence[float] = (0.07, 0.7)
    high_pitch: bool = True
    speech_detectors: Sequence[SpeechDetector] = field(
        default_factory=lambda: [packaged_detector()]
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("cepstra", self.cepstra)
        check_count("filters", self.filters, least=self.cepstra)
        check_choice("detector", self.detector, ("select", "check", "off"))
        self.vad_tails, self.vad_decibels = tuple(self.vad_tails), tuple(self.vad_decibels)
        self.speech_band = first, stop = tuple(self.speech_band)
        if not 0 <= first < stop <= 1:
            raise FastfaError(f"`speech_band` must be two rising shares of 1, not {first, stop}")
        for tail in self.vad_tails:
            check_count("vad_tails", tail, least=2)
        if self.energy_floor <= 0:
            raise FastfaError(f"`energy_floor` must be above 0, not {self.energy_floor}")
        if self.sample_rate is not None:
            self._analyser(self.sample_rate)  # checks the rate and the band

    @property
    def dim(self) -> int:
        return self.cepstra * (self.deltas + 1)

    @property
    def profile_size(self) -> int:
        return profile_size(self.cepstra) if self.profile else 0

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
            Accept any rate below ``sample_rate``.

        Returns
        -------
        array (T, F)
            The voiced frames.
        """
        check_rate(rate, "the audio")
        speech = self.select(self.prepare(to_mono(samples, channel), int(rate), upsample))
        return self.analyse(speech).frames

    def features_of(self, recording: Any, channel: Channel, upsample: bool) -> Features:
        return self.analyse(self.speech_of(recording, channel, upsample))

    def speech_of(self, recording: Any, channel: Channel, upsample: bool) -> Sound:
        """Read one of a corpus's recordings, and find its speech, ready for ``analyse``."""
        return self.select(self.prepare(*read_samples(recording, channel), upsample))

    def for_speech(self) -> Self:
        return self

    def check_rate(self, rate: int, upsample: bool) -> None:
        """Refuse audio whose rate is too low for this front end."""
        wanted = self.sample_rate or rate
        if rate < min(wanted, self.lowest_rate or wanted) and not upsample:
            raise FastfaError(
                f"its rate of {rate} Hz is below the model's {wanted} Hz: train with "
                f"`sample_rate={rate}`, or accept worse scores with `upsample=True`"
            )

    def prepare(self, samples: Array, rate: int, upsample: bool) -> Sound:
        """Strip digital silence from the ends of mono float32 samples, and resample them."""
        self.check_rate(rate, upsample)
        wanted = self.sample_rate or rate
        sound = Sound.without_silence(samples, rate).at_rate(wanted)
        if len(sound.samples) < MIN_SECONDS * wanted:
            raise _too_short(len(sound.samples) / wanted)
        return sound

    def select(self, sound: Sound) -> Sound:
        """Apply the speech detector to what ``prepare`` gave."""
        if self.detector == "off" or self.vad is None:
            return sound
        for detector in self.speech_detectors:
            if (speech := sound.speech(detector)) is not None:
                return speech if self.detector == "select" else sound
        raise FastfaError(NO_SPEECH)

    def analyse(self, sound: Sound) -> Features:
        """Compute the frames and the profile of what ``select`` gave."""
        static, voiced, levels = self.static_cepstra(sound)
        profile = np.empty(0, np.float32)
        if self.profile:
            profile = profile_of(static, voiced, levels, sound.voicing, self.high_pitch)
        return Features(self._from_static(static, voiced), profile)

    def static_cepstra(self, sound: Sound) -> tuple[Array, Array, Array]:
        """Every frame's cepstra, a mask of the voiced frames, and the levels of the mel bands."""
        tables = self._analyser(sound.rate)
        energies = tables.energies(sound.samples, 1 / sound.deviation)
        voiced = self._voiced(mfcc_kernels.log_energies(*energies, self.energy_floor))
        first, stop = (round(share * self.filters) for share in self.speech_band)
        levels, usual, count = mfcc_kernels.band_levels(
            energies.blocks, voiced, self.energy_floor, first, max(stop, first + 1)
        )
        if (seconds := count * self.hop_seconds) < MIN_SECONDS:
            raise _too_short(seconds)
        mel_floor = self.energy_floor
        if self.spectral_floor is not None:
            mel_floor += usual * 10 ** (-self.spectral_floor / 10)
        return tables.cepstra(energies, self.energy_floor, mel_floor), voiced, levels

    def _voiced(self, log_energy: Array) -> Array:
        if self.vad is None:
            return np.ones(len(log_energy), bool)
        digital_silence = math.log(2 * self.energy_floor)  # says nothing of the noise level
        settings = self.vad, digital_silence, *self.vad_tails, *map(float, self.vad_decibels)
        return frame_kernels.loud_frames(log_energy, *settings)

    def _analyser(self, rate: int) -> Analyser:
        return analyser(Analysis(rate, *self._analysis_options))

    @cached_property
    def _analysis_options(self) -> list[Any]:
        return [getattr(self, option.name) for option in fields(Analysis)[1:]]


def _too_short(seconds: float) -> FastfaError:
    return FastfaError(
        f"too short: {seconds:.2f} s of speech, where at least {MIN_SECONDS} s is needed"
    )
