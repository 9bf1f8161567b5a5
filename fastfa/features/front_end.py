"""From recordings to the frames that models see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, check_choice, check_count
from fastfa.errors import FastfaError
from fastfa.estimator import clone
from fastfa.features.detector import SpeechDetector, packaged_detector
from fastfa.features.frames import VAD_DECIBELS, VAD_TAILS, delta_taps, warp_features
from fastfa.features.mfcc import Analysis, mel_tables
from fastfa.features.profile import profile_size
from fastfa.features.sound import Sound, measured, speech_in, voicings
from fastfa.features.steps import Features, FrameSteps
from fastfa.features.voicing import BANDS, PITCH, TRUE_PITCH
from fastfa.io.audio.samples import TELEPHONE_RATE, Channel
from fastfa.io.corpus.recordings import Samples, read_samples
from fastfa.outcomes import attempt, only, then
from fastfa_kernels import front_end as kernels
from fastfa_kernels.batches import table_of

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
            self._settings(self.sample_rate)  # checks the rate and the band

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
        return self.features_of(Samples.of(samples, rate), channel, upsample).frames

    def features_of(self, recording: Any, channel: Channel, upsample: bool) -> Features:
        return only(then(self.analyse, self.speech_of([recording], channel, upsample)))

    def speech_of(
        self, recordings: Sequence[Any], channel: Channel, upsample: bool
    ) -> list[Sound | FastfaError]:
        """Read some of a corpus's recordings, and find their speech, ready for ``analyse``."""
        audio = [attempt(read_samples, recording, channel) for recording in recordings]
        return then(self.select, then(partial(self._prepare_all, upsample), audio))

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
        return only(self._prepare_all(upsample, [(samples, rate)]))

    def _prepare_all(
        self, upsample: bool, audio: list[tuple[Array, int]]
    ) -> list[Sound | FastfaError]:
        def prepared(sound: Sound, length: int) -> Sound:
            self.check_rate(sound.rate, upsample)
            sound = sound.checked(length).at_rate(self.sample_rate or sound.rate)
            if len(sound.samples) < MIN_SECONDS * sound.rate:
                raise _too_short(len(sound.samples) / sound.rate)
            return sound

        arrays, rates = zip(*audio, strict=True)
        sounds = measured(arrays, rates, trims=True)
        return [attempt(prepared, x, len(whole)) for x, whole in zip(sounds, arrays, strict=True)]

    def select(self, sounds: list[Sound]) -> list[Sound | FastfaError]:
        """Apply the speech detector to some prepared sounds of one rate."""
        if self.detector == "off" or self.vad is None:
            return list(sounds)
        found: dict[Sound, Sound] = {}
        for detector in self.speech_detectors:
            rest = [sound for sound in sounds if sound not in found]
            for sound, speech in zip(rest, speech_in(rest, detector) if rest else (), strict=True):
                if speech is not None:
                    found[sound] = speech if self.detector == "select" else sound
        return [found.get(sound) or FastfaError(NO_SPEECH) for sound in sounds]

    def analyse(self, sounds: list[Sound]) -> list[Features | FastfaError]:
        """Compute the frames and the profiles of some speech of one rate."""
        settings = self._settings(sounds[0].rate)
        hop, rows = settings.tables[1], voicings(sounds) if self.profile else []
        frames = [np.empty((len(x.samples) // hop + 1, self.dim), np.float32) for x in sounds]
        counts = np.empty(len(sounds), np.intp)
        profiles = np.zeros((len(sounds), self.profile_size), np.float32)
        kernels.analyse(
            table_of([sound.samples for sound in sounds]),
            np.array([1 / sound.deviation for sound in sounds]),
            table_of(rows),
            settings,
            (BANDS, TRUE_PITCH if self.high_pitch else PITCH),
            delta_taps(self.deltas, self.delta_window),
            self.window if self.normalisation == "mean" else 0,
            *(table_of(frames), counts, profiles),
        )
        return [
            attempt(self._finished, values[:count], profile)
            for values, count, profile in zip(frames, counts.tolist(), profiles, strict=True)
        ]

    def _finished(self, frames: Array, profile: Array) -> Features:
        self._check_speech(len(frames))
        is_warped = self.normalisation == "warp"
        return Features(warp_features(frames, self.window) if is_warped else frames, profile)

    def static_cepstra(self, sound: Sound) -> tuple[Array, Array]:
        """Every frame's cepstra, and a mask of the voiced frames."""
        settings = self._settings(sound.rate)
        cepstra, voiced, _, count = kernels.static_cepstra(
            sound.samples, 1 / sound.deviation, settings
        )
        self._check_speech(count)
        return cepstra, voiced

    def _check_speech(self, frames: int) -> None:
        if (seconds := frames * self.hop_seconds) < MIN_SECONDS:
            raise _too_short(seconds)

    def _settings(self, rate: int) -> kernels.Settings:
        if rate not in self._settings_by_rate:
            self._settings_by_rate[rate] = self._new_settings(rate)
        return self._settings_by_rate[rate]

    @cached_property
    def _settings_by_rate(self) -> dict[int, kernels.Settings]:
        return {}

    def _new_settings(self, rate: int) -> kernels.Settings:
        options = (getattr(self, option.name) for option in fields(Analysis)[1:])
        mel, floor = mel_tables(Analysis(rate, *options)), self.spectral_floor
        first, stop = (round(share * self.filters) for share in self.speech_band)
        silence = math.log(2 * self.energy_floor)  # digital, which says nothing of the noise level
        return kernels.Settings(
            tables=mel.tables,
            filters=self.filters,
            transform=mel.transform,
            energy_floor=float(self.energy_floor),
            spectral_floor=0.0 if floor is None else 10 ** (-floor / 10),
            speech_band=(first, max(stop, first + 1)),
            has_vad=self.vad is not None,
            vad=(float(self.vad or 0), silence, *self.vad_tails, *map(float, self.vad_decibels)),
        )


def _too_short(seconds: float) -> FastfaError:
    return FastfaError(
        f"too short: {seconds:.2f} s of speech, where at least {MIN_SECONDS} s is needed"
    )
