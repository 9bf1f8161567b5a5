"""From recordings to vectors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.calibration.seen_speakers import Roster
from fastfa.compute.chunks import Chunks
from fastfa.compute.run import running
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.from_samples import SampleEmbedding
from fastfa.embeddings.protocol import Embedded, Embedding
from fastfa.errors import FastfaError
from fastfa.features.steps import FrameSteps
from fastfa.gmm.stats import CorpusStats
from fastfa.gmm.ubm import UBM
from fastfa.inference.batches import Batch, provenance_of
from fastfa.inference.frames import (
    Analyser,
    Failures,
    Frames,
    ProbedCorpus,
    report_unusable,
)
from fastfa.inference.inputs import Data, as_corpus
from fastfa.inference.memory import MemoryPlan
from fastfa.io.corpus.corpus import Corpus


@dataclass(frozen=True, eq=False, repr=False)
class Extractor:
    """The half of a trained system that turns recordings into vectors: ``Verifier.extractor_``.

    Parameters
    ----------
    front_end, ubm
        The trained stages that the embeddings share. A ``SampleEmbedding`` alone needs no UBM.
    embeddings
        The trained embeddings, by the names of their arrays in ``Vectors``.
    keeps_occupancy
        Whether its vectors come with the frames in each Gaussian.
    identity
        A fingerprint, which its vectors carry so that no other model takes them.
    roster
        Recognises the speakers that it was trained on.
    """

    front_end: FrameSteps
    ubm: UBM | None
    embeddings: dict[str, Embedding]
    keeps_occupancy: bool
    identity: str = ""
    roster: Roster | None = None

    def __repr__(self) -> str:
        return f"<Extractor: {self.describe()}>"

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of Gaussians and of features."""
        return 0 if self.ubm is None else self.ubm.components, self.front_end.dim

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each embedding of one recording."""
        return {name: embedding.shape(*self.sizes) for name, embedding in self.embeddings.items()}

    @property
    def analyser(self) -> Analyser:
        """The stages that read samples."""
        return Analyser(self.front_end, *sample_embeddings(self.embeddings))

    @property
    def provenance(self) -> dict[str, Array]:
        """What its vectors carry with them: see ``Vectors.provenance``."""
        return provenance_of(self.identity, self.roster)

    @property
    def is_network(self) -> bool:
        """Whether its first embedding comes straight from the samples, as a network's does."""
        return isinstance(self.embeddings["vectors"], SampleEmbedding)

    def describe(self) -> str:
        """Name the stages and their sizes."""
        ubm = [f"{self.ubm.components} Gaussians ({self.ubm.covariance})"] if self.ubm else []
        embeddings = [embedding.describe() for embedding in self.embeddings.values()]
        return ", ".join([self.front_end.describe(), *ubm, *embeddings])

    def frames(self, data: Data, **run: Any) -> Iterator[Array]:
        """Give the voiced frames (T, F) of each recording in turn, to work on with the stages.

        ``data`` and ``run`` are as in ``Verifier.embed``.
        """
        corpus = as_corpus(data)
        with running(**run) as workspace:
            for chunk in frame_chunks(self, corpus, workspace).each("features"):
                report_unusable(corpus, [chunk.failures], skip=False)
                yield from (chunk.values[start:stop] for start, stop in pairwise(chunk.edges))


def sample_embeddings(embeddings: Mapping[str, Embedding]) -> list[SampleEmbedding]:
    """Those of some embeddings that read samples, of which there may be one."""
    found = [x for x in embeddings.values() if isinstance(x, SampleEmbedding)]
    if len(found) > 1:
        raise FastfaError("a system may have one embedding that reads samples: train one for each")
    return found


def require_extractor(extractor: Extractor | None) -> Extractor:
    """Refuse audio for a system that has no extractor."""
    if extractor is None:
        raise FastfaError(
            "this model is only a back end, so it takes vectors and not audio: name their file, "
            "such as a Kaldi folder's xvector.scp, or train it with an `extractor`"
        )
    return extractor


def frame_chunks(
    extractor: Extractor,
    corpus: Corpus,
    workspace: Workspace,
    other_memory: float = 0,
) -> Chunks[Frames]:
    """A corpus's frames, in chunks that leave ``other_memory`` bytes for what is done next."""
    probed = ProbedCorpus(corpus, workspace)
    stages = extractor.front_end, extractor.sizes[0], extractor.embeddings.values()
    batch = MemoryPlan(probed, *stages, other_memory, training=False).reserve()
    return probed.chunks(extractor.analyser, batch)


def extract(
    extractor: Extractor,
    corpus: Corpus,
    workspace: Workspace,
    skip_unusable: bool,
    other_memory: float = 0,
) -> Iterator[Batch]:
    """The vectors of a corpus's usable recordings, with their ``rows``."""
    chunks = frame_chunks(extractor, corpus, workspace, other_memory)
    failures, any_failed = [], False
    for batch, failed in chunks.map(partial(embed_frames, extractor)).each("vectors"):
        failures.append(failed)
        any_failed = any_failed or len(failed[0]) > 0
        if batch and (skip_unusable or not any_failed):  # else only to report them all together
            yield batch
    report_unusable(corpus, failures, skip_unusable)


def embed_frames(extractor: Extractor, frames: Frames) -> tuple[Batch, Failures]:
    """The vectors of a chunk's usable recordings, and the others."""
    if not len(frames.rows):
        return {}, frames.failures
    stats = frames.stats(extractor.ubm)
    batch = {name: embedder(extractor, x)(stats) for name, x in extractor.embeddings.items()}
    return batch, frames.failures


def embedder(extractor: Extractor, embedding: Embedding) -> Callable[[CorpusStats], Embedded]:
    """The step that applies one embedding. It holds no other stage, so it is cheap to send."""
    shape = embedding.shape(*extractor.sizes)
    hop_seconds = extractor.front_end.hop_seconds
    return partial(_embed_stats, embedding, shape, hop_seconds, extractor.keeps_occupancy)


def _embed_stats(
    embedding: Embedding,
    shape: tuple[int, ...],
    hop_seconds: float,
    keeps_occupancy: bool,
    stats: CorpusStats,
) -> Embedded:
    values = np.asarray(embedding.transform(stats), np.float32)
    if values.shape != (len(stats), *shape):
        raise FastfaError(
            f"{embedding.describe()} gave values of shape {values.shape} for {len(stats)} "
            f"recordings, but its shape method says {shape} for each"
        )
    seconds = (stats.n.sum(axis=1, dtype=float) * hop_seconds).astype(np.float32)
    return Embedded(
        values, stats.n if keeps_occupancy else None, seconds, stats.rows, stats.profile
    )
