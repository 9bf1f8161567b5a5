"""From one recording to the frames that models see."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, Estimator, as_array, check_choice, check_count
from fastfa.errors import FastfaError
from fastfa.features.frames import delta_taps, warp_features
from fastfa.features.mfcc import HOP_SECONDS, Analyser, analyser
from fastfa.io.samples import Channel, check_rate, resample, to_mono
from fastfa_kernels import features as frame_kernels
from fastfa_kernels import mfcc as kernels

NORMALISATIONS = ("mean", "warp", "none")
MIN_FRAMES = 25
_FLOOR = 1e-4  # of the recording's mean power: hides rounding noise in empty bands
_DIGITAL_SILENCE = float(np.log(2 * _FLOOR))  # such frames say nothing of the noise level
_STEP = 2.0**-15  # of 16-bit audio


@dataclass(eq=False, kw_only=True)
class FrameSteps(Estimator):
    """Deltas, then the choice of voiced frames, then normalisation over ``window`` of those."""

    deltas: int = 0
    delta_window: int = 2
    normalisation: str = "none"
    window: int = 300

    def __post_init__(self) -> None:
        check_count("deltas", self.deltas, least=0)
        check_count("delta_window", self.delta_window)
        check_count("window", self.window)
        check_choice("normalisation", self.normalisation, NORMALISATIONS)

    def _finish(self, static: Array, voiced: Array | None) -> Array:
        rows = np.arange(len(static)) if voiced is None else voiced.nonzero()[0]
        taps = delta_taps(self.deltas, self.delta_window)
        frames = frame_kernels.filter_frames(static, taps, rows)
        if self.normalisation == "mean":
            return frame_kernels.subtract_sliding_mean(frames, self.window)
        return warp_features(frames, self.window) if self.normalisation == "warp" else frames


@dataclass(eq=False, kw_only=True)
class FrontEnd(FrameSteps):
    """MFCC with deltas, energy VAD and sliding normalisation: 57 features by default.

    Parameters
    ----------
    sample_rate
        Audio is resampled to this rate. None takes each recording as it comes; ``Verifier.fit``
        replaces it by the corpus's usual rate, up to 16 kHz.
    cepstra, filters, low, high
        As in ``mfcc``.
    deltas, delta_window
        How many derivatives to append, and the frames on each side that one is fitted to.
    vad
        How high ``energy_vad`` sets its threshold. None keeps every frame.
    normalisation, window
        "mean", "warp" (short-time Gaussianisation) or "none", over this many voiced frames.
    """

    sample_rate: int | None = None
    cepstra: int = 19
    filters: int = 30
    low: float = 20.0
    high: float | None = None
    vad: float | None = 0.25
    deltas: int = 2
    normalisation: str = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("cepstra", self.cepstra)
        check_count("filters", self.filters, least=self.cepstra)
        if self.sample_rate is not None:
            self._analyser(self.sample_rate)  # checks the rate and the band

    @property
    def dim(self) -> int:
        """The number of features, F."""
        return self.cepstra * (self.deltas + 1)

    def transform(
        self, samples: ArrayLike, rate: int, *, channel: Channel = None, upsample: bool = False
    ) -> Array:
        """The voiced frames (T, F) of integer or float samples, (N,) or (N, channels)."""
        check_rate(rate, "the audio")
        return self.transform_mono(to_mono(samples, channel), rate, upsample)

    def transform_mono(self, samples: Array, rate: int, upsample: bool = False) -> Array:
        """``transform`` for what ``read_audio`` gives, which needs no second check."""
        wanted = self.sample_rate or int(rate)
        if rate < wanted and not upsample:
            raise FastfaError(
                f"its rate of {rate} Hz is below the model's {wanted} Hz: train with "
                f"--sample-rate {rate}, or accept worse scores with --upsample (upsample=True)"
            )
        x, spread = _sound(samples)
        if rate != wanted:
            x = resample((x - x.mean()) / np.float32(spread), int(rate), wanted)
            spread = max(kernels.deviation(x), 1e-10)
        static = self._analyser(wanted).cepstra(x, 1 / spread, _FLOOR)
        voiced = None
        if self.vad is not None:
            voiced = frame_kernels.loud_frames(static[:, 0].copy(), self.vad, _DIGITAL_SILENCE)
        if (count := len(static) if voiced is None else np.count_nonzero(voiced)) < MIN_FRAMES:
            raise FastfaError(
                f"too short: {count * HOP_SECONDS:.2f} s of speech, where at least "
                f"{MIN_FRAMES * HOP_SECONDS} s is needed"
            )
        return self._finish(static, voiced)

    def _analyser(self, rate: int) -> Analyser:
        return analyser(rate, self.cepstra, self.filters, self.low, self.high)


def _sound(x: Array) -> tuple[Array, float]:
    """The samples without digital silence at either end, and their standard deviation."""
    if not len(x):
        raise FastfaError("empty: it has no samples")
    start, stop, spread = kernels.sound_extent(x)
    x = x[start:stop]
    if spread < 1e-20 or (spread <= _STEP and np.ptp(x) <= 2 * _STEP and not (x % _STEP).any()):
        raise FastfaError("silent: it has no signal beyond a constant or dither")
    if spread > 1e20:
        raise FastfaError("its samples are too large to be audio: decode it again")
    return x, spread


@dataclass(eq=False, kw_only=True)
class GivenFeatures(FrameSteps):
    """The front end for a Kaldi feats.scp: frames are used as they are, unless told otherwise.

    For raw cepstra, set ``deltas=2`` and ``normalisation="mean"``. ``Verifier.fit`` fills in
    ``size``, the number of columns in the archive.
    """

    size: int | None = None

    @property
    def dim(self) -> int:
        """The number of features, F."""
        return (self.size or 0) * (self.deltas + 1)

    def transform(self, frames: ArrayLike, voiced: Array | None = None) -> Array:
        """The frames (T, F) for a recording's stored features and its voice activity mask."""
        if not np.size(frames):
            raise FastfaError("empty: it has no frames")
        static = as_array(frames, "features", "T", self.size or "F", dtype=np.float32)
        if voiced is not None and voiced.shape != (len(static),):
            raise FastfaError(f"it has {len(static)} frames, but {voiced.size} in vad.scp")
        if voiced is not None and not voiced.any():
            raise FastfaError("silent: vad.scp marks none of its frames as voiced")
        return self._finish(static, voiced)
