"""From a corpus to vectors: the front end, the UBM and the embeddings as one stage."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastfa.base import Estimator
from fastfa.chain.budget import Sizes
from fastfa.chain.features import CorpusStats, Features, corpus_stats, sample_size
from fastfa.chain.held_out import fit_holding_out
from fastfa.chain.speech import AnyFrontEnd, Frames, Speech, report_unusable
from fastfa.chain.training import Batch, Training
from fastfa.compute.chunks import Chunks
from fastfa.compute.workspace import Workspace, fingerprint
from fastfa.embeddings.ivector import TotalVariability
from fastfa.embeddings.lvm import LocalVariability
from fastfa.features.mfcc import HOP_SECONDS
from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM


@dataclass(eq=False, kw_only=True)
class Extractor(Estimator):
    """A front end, a UBM, and one or both embeddings. ``fit`` trains those that it is given."""

    front_end: AnyFrontEnd
    ubm: UBM
    ivector: TotalVariability | None = None
    lvm: LocalVariability | None = None

    def sizes(self, sample: int = 0, backend: float = 0) -> Sizes:
        """The sizes that memory depends on."""
        dim = self.front_end.dim
        rank, streams = self.ivector.rank if self.ivector else 0, self.lvm and self.lvm.rank
        streams = (streams or dim) if self.lvm else 0
        return Sizes(self.ubm.components, dim, rank, streams, sample, backend)

    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each embedding of one recording."""
        sizes = self.sizes()
        return [x for x in [(sizes.rank,), (sizes.streams, sizes.components)] if x[0]]

    def fit(
        self,
        speech: Speech,
        *,
        skip_unusable: bool = False,
        fold_seed: int | None = None,
        backend_memory: float = 0,
    ) -> Training:
        """Train, and return the usable recordings' vectors. A seed adds folds for calibration."""
        space, corpus = speech.space, speech.corpus
        sizes = self.sizes(sample_size(self.ubm.components), backend_memory)
        features = Features(speech, self.front_end, sizes.reserve(speech), sizes.kept(len(corpus)))
        sample, rows = features.sample(sizes.sample, skip_unusable)
        data = Training.of(corpus.labels, rows, fold_seed)
        self.ubm.fit(sample, space, space.checkpoint(f"ubm-{fingerprint(features.name, self.ubm)}"))
        del sample
        name = fingerprint(features.name, self.ubm)  # now with its parameters
        self.fit_embeddings(features.stats(self.ubm, last_use=True), data, space, name)
        return data

    def fit_embeddings(
        self, stats: Chunks[Stats], data: Training, space: Workspace, name: str
    ) -> None:
        """Train on statistics, which are then released, and give ``data`` its vectors."""
        for model in (self.ivector, self.lvm):
            own = f"{type(model).__name__}-{fingerprint(name, model)}"
            if isinstance(model, TotalVariability) and data.folds:
                data.held_out = fit_holding_out(model, stats, self.ubm, data, space, own)
            elif model is not None:
                model.fit(stats, self.ubm, space.checkpoint(own))
        data.chunks = self.vectors(stats, space)

    def vectors(self, stats: Chunks[Stats], space: Workspace) -> Chunks[Batch]:
        """Keep the vectors of a corpus's statistics, with their ``rows``, in their place."""
        vectors = stats.map(self._with_rows)
        if self.lvm is None:  # the back end holds i-vectors in this process anyway
            vectors = Chunks.of(list(vectors.each("vectors")))
        else:
            vectors = space.keep(vectors, dict)
            vectors.compute("vectors")
        stats.release()
        return vectors

    def transform(self, stats: Stats) -> Batch:
        """The vectors of some statistics, and what else scoring them may need."""
        batch = {"seconds": (stats.n.sum(axis=1, dtype=float) * HOP_SECONDS).astype(np.float32)}
        if self.ivector is not None:
            batch["vectors"] = self.ivector.means(stats)
        if self.lvm is not None:
            batch["lvm" if self.ivector else "vectors"] = self.lvm.means(stats)
            batch["counts"] = stats.n
        return batch

    def batches(
        self, speech: Speech, other_memory: float = 0, skip_unusable: bool = False
    ) -> Iterator[Batch]:
        """The vectors and the ``rows`` of the usable recordings, in order."""
        speech.check_kind(self.front_end)
        batch = self.sizes(backend=other_memory).reserve(speech)
        failures = []
        for part in speech.chunks(self.front_end, batch).map(self._embed).each("vectors"):
            failures.append((part.pop("failed"), part.pop("reasons")))
            doomed = not skip_unusable and any(len(rows) for rows, _ in failures)
            if len(part["rows"]) and not doomed:
                yield part
        report_unusable(speech.corpus, failures, skip_unusable)

    def _embed(self, frames: Frames) -> Batch:
        batch = self._with_rows(corpus_stats(self.ubm, frames))
        return batch | {"failed": frames.failed, "reasons": frames.reasons}

    def _with_rows(self, stats: Stats) -> Batch:
        assert isinstance(stats, CorpusStats)
        return self.transform(stats) | {"rows": stats.rows}
