"""The forms of data that a verifier takes, and the vectors that it gives back."""

import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.chain.training import Batch
from fastfa.errors import FastfaError
from fastfa.io.corpus import Corpus
from fastfa.io.files import PathLike, protecting_inputs
from fastfa.io.labels import Labels
from fastfa.io.vectors import Vectors, check_vector_output

Data = Corpus | Vectors | PathLike | Array


def as_data(
    data: Data,
    speakers: ArrayLike | None = None,
    *,
    only: Iterable[str] | None = None,
    skip_unusable: bool = False,
) -> Corpus | Vectors:
    """Read a path, with the options of ``Corpus.read``, or wrap an array of vectors."""
    if not isinstance(data, Corpus | Vectors | str | os.PathLike):
        return Vectors(data, speakers=speakers, skip_unusable=skip_unusable)
    if speakers is not None:
        raise FastfaError("speakers go with an array: a corpus or Vectors has its own")
    if isinstance(data, Corpus | Vectors):
        return data
    return Corpus.read(data, only=only, skip_unusable=skip_unusable)


def as_corpus(data: Data) -> Corpus:
    """Read a path, and refuse vectors."""
    if isinstance(corpus := as_data(data), Vectors):
        raise FastfaError(f"{corpus.labels.source} holds vectors already: give audio to embed")
    return corpus


def check_output_of(corpus: Corpus, path: PathLike) -> None:
    """Refuse a file of vectors that cannot be written, or that would replace part of a corpus."""
    with protecting_inputs() as inputs:
        inputs.update(corpus.files())
        check_vector_output(path)


def join_batches(batches: Iterable[Batch], labels: Labels) -> Vectors:
    """Collect batches in memory."""
    parts: dict[str, list[Array]] = {}
    for batch in batches:
        for name, array in batch.items():
            parts.setdefault(name, []).append(array)
    arrays = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    labels = labels.subset(arrays.pop("rows"))
    vectors = Vectors(arrays.pop("vectors"), labels.ids, extras=arrays)
    vectors.labels = labels
    return vectors
