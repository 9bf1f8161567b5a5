"""What every front end ends with, and the front end for stored features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_choice, check_count
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, clone
from fastfa.features.frames import delta_taps, warp_features
from fastfa.features.mfcc import Analysis
from fastfa.io.audio.samples import Channel
from fastfa_kernels import features as frame_kernels

if TYPE_CHECKING:
    from fastfa.features.front_end import FrontEnd

NORMALISATIONS = ("mean", "warp", "none")
_MOST_DELTAS, _WIDEST_DELTA_WINDOW, _LONGEST_HOP = 10, 100, 60
_NOTHING = np.empty(0, np.float32)


class Features(NamedTuple):
    """What a front end makes of one recording."""

    frames: Array  # (T, F) the voiced ones
    profile: Array  # see ``fastfa.features.profile``; it may be empty
    from_samples: Array = _NOTHING  # the values of any ``SampleEmbedding``


@dataclass(eq=False, kw_only=True)
class FrameSteps(Estimator):
    """What both front ends end with: deltas, the choice of voiced frames, and normalisation."""

    takes_audio: ClassVar[bool]
    takes_features: ClassVar[bool] = True  # from a feats.scp
    finds_speech: ClassVar[bool] = False  # and so can work on parts and copies of it

    deltas: int = 0
    delta_window: int = 2
    normalisation: str = "none"
    window: int = 300
    hop_seconds: float = Analysis.hop_seconds

    def __post_init__(self) -> None:
        check_count("deltas", self.deltas, least=0, most=_MOST_DELTAS)
        check_count("delta_window", self.delta_window, most=_WIDEST_DELTA_WINDOW)
        check_count("window", self.window)
        check_choice("normalisation", self.normalisation, NORMALISATIONS)
        if not 0 < self.hop_seconds <= _LONGEST_HOP:
            raise FastfaError(
                f"`hop_seconds` must be above 0 and at most {_LONGEST_HOP}, not {self.hop_seconds}"
            )

    @property
    def dim(self) -> int:
        """The number of features, F."""
        raise NotImplementedError

    @property
    def profile_size(self) -> int:
        """The number of values in a recording's profile."""
        return 0

    def describe(self) -> str:
        """Say what the features are."""
        raise NotImplementedError

    def completed(self, usual: int | None) -> Self:
        """Make a copy that knows the corpus's ``usual`` sample rate, or number of features."""
        raise NotImplementedError

    def features_of(self, recording: Any, channel: Channel, upsample: bool) -> Features:
        """Read an item of ``Corpus.recordings``, with the corpus's options, and analyse it."""
        raise NotImplementedError

    def for_speech(self) -> "FrontEnd":
        """This front end, for work on parts and copies of speech. Only a ``FrontEnd`` does that."""
        raise FastfaError(
            "this model's front end cannot cut audio into windows: give the vectors of windows, "
            "with their `segments`"
        )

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

    def features_of(self, recording: Any, channel: Channel, upsample: bool) -> Features:
        return Features(self.transform(*recording.read()), np.empty(0, np.float32))

    def transform(self, frames: ArrayLike, voiced: Array | None = None) -> Array:
        """Prepare a recording's stored frames (T, size). It keeps the ``voiced``, or else all."""
        if not np.size(frames):
            raise FastfaError("empty: it has no frames")
        static = as_array(frames, "features", "T", self.size or "F", dtype=np.float32)
        if voiced is not None and voiced.shape != (len(static),):
            raise FastfaError(f"it has {len(static)} frames, but {voiced.size} in vad.scp")
        if voiced is not None and not voiced.any():
            raise FastfaError("silent: vad.scp marks none of its frames as voiced")
        return self._from_static(static, voiced)
