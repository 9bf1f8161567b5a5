"""Divide speech among speakers, from the vectors of short windows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastfa.backend.reduction.linear import length_normalise
from fastfa.base import Array
from fastfa.diarisation.counting import Counts
from fastfa.errors import FastfaError, some
from fastfa.inference.batches import batches_of
from fastfa.inference.engine import Engine
from fastfa.inference.vector_checks import check_vectors
from fastfa.io.kaldi.data_folder import read_segments
from fastfa.io.vectors import Vectors
from fastfa.spans import intersection, nearest_times, union
from fastfa.tasks.common import rows_by_speaker
from fastfa.tasks.diarising.found import Found
from fastfa.tasks.diarising.vbx import VBx

# VBx's own settings, which are for windows of 1.44 s every 0.24 s.
_EVIDENCE_PER_WINDOW_LENGTH, _CAUTION, _CHANGES_PER_SECOND, _START_SECONDS = 1.8, 17.0, 0.042, 5
_WRONG_SCALE = 10  # times the power that a PLDA expects


def from_vectors(
    engine: Engine, vectors: Vectors, path: Path, counts: Counts, skip_unusable: bool
) -> Iterator[tuple[str, Found]]:
    """Each recording's name and speakers. The file at ``path`` has the windows' times."""
    if not path.exists():
        raise FastfaError(f"cannot find the segments {path}: check the path")
    check_vectors(engine.scorer, vectors)
    segments = dict(read_segments(path))
    if skip_unusable:
        segments = {k: x for k, x in segments.items() if vectors.labels.index.find(k) is not None}
    places = vectors.labels.index.rows(segments, str(path))
    if len(places) < len(vectors):
        unplaced = np.delete(vectors.ids, places)
        raise FastfaError(f"{path} gives no times for {some(unplaced)}: list every window")
    if endless := [x.where for x in segments.values() if x.end is None]:
        raise FastfaError(f"{endless[0]} should have an end in seconds")
    times = np.array([(x.start, x.end) for x in segments.values()])
    names, owners = np.unique([x.recording for x in segments.values()], return_inverse=True)
    for name, own in zip(names.tolist(), rows_by_speaker(owners), strict=True):
        own = own[np.lexsort(times[own].T[::-1])]
        yield name, _in_windows(engine, vectors.subset(places[own]), times[own], counts)


def _in_windows(engine: Engine, windows: Vectors, times: Array, counts: Counts) -> Found:
    length = float(np.median(times[:, 1] - times[:, 0]))
    hop = float(np.clip(np.median(np.diff(times[:, 0], append=np.inf)), length / 100, length))
    vbx = VBx(
        evidence=min(1, _EVIDENCE_PER_WINDOW_LENGTH * hop / length),
        caution=_CAUTION,
        stay=float(np.exp(-_CHANGES_PER_SECOND * hop)),
        start_windows=_START_SECONDS / hop,
    )
    posteriors = vbx.speakers(*_in_plda_space(engine, windows, round(length / hop)), counts)
    labels = posteriors.argmax(axis=1)
    groups = rows_by_speaker(labels)
    means = {
        k: np.array([x[own].mean(axis=0) for own in groups]) for k, x in windows.arrays.items()
    }
    voices = Vectors(means.pop("vectors"), extras=means)
    spans, rows = intersection(nearest_times(times), union(times))
    each = [voices.subset([label]) for label in range(len(voices))]
    return Found(spans, labels[rows], posteriors.max(axis=1)[rows], each)


def _in_plda_space(engine: Engine, windows: Vectors, overlap: int) -> tuple[Array, Array]:
    """The windows as the first back end projects them, and the speakers' variances there.

    For a cosine those come from the recording: windows that just do not overlap are mostly one
    speaker's.
    """
    branch = engine.scorer.branches[0]
    batches = [x[branch.array] for x in batches_of(windows, [branch.array]).each()]
    if spaces := [space for x in batches if (space := branch.backend.speaker_space(x))]:
        rows, variances = np.concatenate([rows for rows, _ in spaces], dtype=float), spaces[0][1]
        # pyannote's files do not say to what length their PLDA's vectors were normalised.
        excess = np.mean(rows**2) / np.mean(1 + variances)
        return rows / np.sqrt(excess) if excess > _WRONG_SCALE else rows, variances
    rows = length_normalise(np.concatenate([branch.backend.project(x) for x in batches]))
    step = min(overlap, len(rows) - 1)
    rows -= rows.mean(axis=0)
    changes = np.mean((rows[step:] - rows[: len(rows) - step]) ** 2, axis=1)
    within = max(float(np.median(changes)) / 2, 1e-12)
    return rows / np.sqrt(within), np.ones(rows.shape[1])
