"""A branch of a system."""

import re
from dataclasses import dataclass

from fastfa.backend.protocol import Backend
from fastfa.embeddings.protocol import Embedding
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, require_methods


@dataclass(eq=False)
class Branch(Estimator):
    """An embedding and its back end, which give one column of scores to the fusion.

    Parameters
    ----------
    name
        Letters, digits and ``_``, ``-`` or ``+``. In a file of vectors the first branch's embedding
        is the array ``vectors``, and any other has its branch's name.
    embedding
        An untrained embedding; branches whose embeddings have equal options share one. To train
        on given vectors, or on a trained extractor's, it is the name of their array, or None for
        ``vectors``.
    backend
        An untrained back end.
    clean_only
        Train the back end on the recordings as given, without their damaged copies.

    Examples
    --------
    >>> backend = fastfa.VectorBackend(reduction=fastfa.LDA(dim=100))
    >>> fastfa.Branch("ivector", fastfa.TotalVariability(rank=300), backend).name
    'ivector'
    """

    name: str
    embedding: Embedding | str | None
    backend: Backend
    clean_only: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w+-]+", self.name)):
            raise FastfaError(f"a branch's name is one word, not {self.name!r}")
        if not isinstance(self.embedding, Embedding | str | None):
            raise FastfaError(f"{self.name}: {self.embedding!r} is not a fastfa.Embedding")
        if not isinstance(self.backend, Backend):
            raise FastfaError(
                f"{self.name}: {self.backend!r} is not a fastfa.Backend. A reduction or a PLDA "
                "goes inside a VectorBackend"
            )
        require_methods(self.backend, Backend, "project", "matrix")
        if isinstance(self.embedding, Embedding):
            require_methods(self.embedding, Embedding, "shape", "fit_chunks", "transform")

    @property
    def array(self) -> str:
        """The array of ``Vectors`` that the back end reads, once the embedding is trained."""
        return self.embedding if isinstance(self.embedding, str) else "vectors"
