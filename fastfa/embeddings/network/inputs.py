"""What each kind of network takes, exactly as its makers compute it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.features.mfcc import Analysis, MelTables

WESPEAKER, SPEAKER_3D, WAVEFORM = KINDS = ("wespeaker", "3d-speaker", "waveform")
BANDS = 80

_FULL_SCALE = {WESPEAKER: 32768.0, SPEAKER_3D: 1.0}
_FLOOR = float(np.finfo(np.float32).eps)  # Kaldi's


def network_input(samples: Array, rate: int, kind: str) -> Array:
    """Samples from -1 to 1 as they are, or Kaldi's filter bank (T, 80) less its mean."""
    if kind == WAVEFORM:
        return samples
    bands = _mel_tables(rate, kind).log_mel(samples, _FULL_SCALE[kind], _FLOOR)
    return bands - bands.mean(axis=0, dtype=float).astype(np.float32)


@cache
def _mel_tables(rate: int, kind: str) -> MelTables:
    analysis = Analysis(rate, cepstra=1, filters=BANDS, low=20.0, high=rate / 2)
    if kind == WESPEAKER:
        return MelTables(replace(analysis, window_power=1), np.hamming)
    return MelTables(analysis)


def kind_of(metadata: Mapping[str, str], given: str | None, name: object) -> str:
    """The kind that sherpa-onnx's metadata or the user states. A wrong guess would go unseen."""
    stated, choices = metadata.get("framework", "").strip().lower(), ", ".join(KINDS)
    if stated and stated not in KINDS and given != WAVEFORM:
        raise FastfaError(
            f"{name} is a network of {stated!r}, whose features fastfa does not compute: export it "
            "with its features inside the graph, and give `network_kind='waveform'`"
        )
    if stated in KINDS and given not in (None, stated):
        raise FastfaError(f"{name} says that it is of the kind {stated}: leave out `network_kind`")
    if not (kind := given or stated):
        raise FastfaError(
            f"{name} does not say what it takes: give the toolkit that made it as `network_kind`, "
            f"one of {choices}"
        )
    expected = {
        "normalize_samples": ["0" if kind == WESPEAKER else "1"],
        "feature_normalize_type": ["", "global-mean"],
    }
    for key, values in expected.items():
        if metadata.get(key, values[0]) not in values:
            raise FastfaError(
                f"{name} has {key}={metadata[key]!r}, which is not so for {kind}: use the file "
                "that its makers publish"
            )
    return kind
