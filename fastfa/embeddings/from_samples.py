"""The base of an embedding that reads samples, and needs neither a UBM nor training."""

from typing import Self

from fastfa.base import Array
from fastfa.compute.checkpoint import Checkpoint
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedding
from fastfa.gmm.stats import CorpusStats, Stats
from fastfa.gmm.ubm import UBM


class SampleEmbedding(Embedding):
    """An embedding of speech itself, such as a trained network. A system may have one.

    To add one, subclass this and write ``shape`` and ``embed``. It is applied in the front end's
    pass over the audio, to every recording, damaged copy or window.
    """

    holding_out = "none"

    def embed(self, samples: Array, rate: int) -> Array:
        """Give the vector (D,) of some speech, which is mono float32 at the model's rate."""
        raise NotImplementedError

    def load(self) -> None:
        """Get ready to embed. An error here stops the run, where one in ``embed`` is a file's."""

    def fit_chunks(
        self, stats: Chunks[Stats], ubm: UBM, speakers: Array | None, resume: Checkpoint
    ) -> Self:
        return self

    def transform(self, stats: Stats) -> Array:
        assert isinstance(stats, CorpusStats) and stats.from_samples is not None
        return stats.from_samples
