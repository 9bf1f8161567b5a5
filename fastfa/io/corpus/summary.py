"""Say what a corpus was taken to hold, so that a wrong reading is seen at once."""

import numpy as np

from fastfa.errors import some
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.vectors import Vectors


def summarise(data: Corpus | Vectors, seconds: float | None = None) -> str:
    """One line on the speakers, the sessions and the recordings, which last ``seconds`` in all."""
    labels = data.labels
    speakers = sorted(set(labels.speakers) - {""})
    sessions = {pair for pair in zip(labels.speakers, labels.sessions, strict=True) if pair[1]}
    parts = [
        f"{len(speakers)} speakers ({some(speakers, 4)})" if speakers else "no speakers",
        f"{len(sessions)} sessions" if sessions else "no sessions",
        f"{len(labels)} recordings (such as {labels.ids[0]})",
    ]
    if domains := sorted(set(labels.domains) - {""}):
        parts.insert(1, f"{len(domains)} domain(s) ({some(domains, 4)})")
    if isinstance(data, Vectors):
        parts.append(" × ".join(map(str, data.arrays["vectors"].shape[1:])) + " dimensions")
        if "seconds" in data.arrays:
            parts.append(f"{_hours(np.sum(data.arrays['seconds'], dtype=float))} of speech")
    elif seconds is not None:
        parts.append(_hours(seconds))
    return f"{labels.source}: {', '.join(parts)}"


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:.{1 if seconds >= 3600 else 2}f} hours"
