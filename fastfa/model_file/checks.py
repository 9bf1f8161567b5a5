"""Refuse stored values that no training gives, before any of them is used."""

from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from fastfa.embeddings.from_samples import SampleEmbedding
from fastfa.embeddings.supervectors import JFA
from fastfa.gmm.ubm import UBM
from fastfa.inference.extractor import Extractor

_LARGEST = 1e15  # of any number in a header, but for a seed


def check_type(kind: type, key: str, value: object) -> None:
    """Refuse a value that is not of the type that its class declares."""
    if not _suits(value, _types_of(kind)[key]) and key != "random_state":
        raise ValueError(f"a {kind.__name__}'s {key} cannot be {value!r:.100}")


@cache
def _types_of(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)


def _suits(value: Any, declared: Any) -> bool:
    origin, arguments = get_origin(declared), get_args(declared)
    if origin in (Union, UnionType):
        return any(_suits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if declared in (int, float):
        return isinstance(value, int | declared) and abs(value) <= _LARGEST
    if declared is bool:
        return value in (False, True)
    if isinstance(value, list) and origin is not np.ndarray and len(arguments) == 1:
        return all(_suits(item, arguments[0]) for item in value)
    return declared is Any or isinstance(value, origin or declared)


def check_shape(name: str, value: Any, letters: str | None, sizes: dict[str, int]) -> None:
    """Each letter must stand for one size in all of a stage's arrays."""
    if letters is None or value is None:
        return
    shape, wanted = np.shape(value), letters.split()
    if len(shape) != len(wanted) or any(
        sizes.setdefault(letter, size) != size for letter, size in zip(wanted, shape, strict=True)
    ):
        raise ValueError(f"{name} has shape {shape}, which does not fit the other arrays")


def check_extractor(extractor: Extractor) -> None:
    """The sizes that the stages' options state must be those of their arrays."""
    if (ubm := extractor.ubm) is None:
        return
    dim = extractor.front_end.dim
    if ubm.means_.shape != (ubm.components, dim):
        raise ValueError(f"its UBM has shape {ubm.means_.shape}, and not {(ubm.components, dim)}")
    _check_ubm(ubm)
    for embedding in extractor.embeddings.values():
        if not isinstance(embedding, SampleEmbedding):
            _check_embedding(embedding, ubm.components, dim)


def _check_embedding(embedding: Any, components: int, dim: int) -> None:
    if (len(embedding.precisions_), embedding.precisions_.shape[-1]) != (components, dim):
        raise ValueError(f"the precisions of {embedding.describe()} do not fit its UBM")
    if (loadings := getattr(embedding, "loadings_", None)) is None:
        return
    if isinstance(embedding, JFA):
        rank = embedding.speaker_rank + embedding.channel_rank
    else:
        rank = embedding.shape(components, dim)[0]
    if loadings.shape[-1] != rank:
        raise ValueError(f"{embedding.describe()} has loadings of rank {loadings.shape[-1]}")


def _check_ubm(ubm: UBM) -> None:
    try:
        if ubm.covariances_ is not None:
            np.linalg.cholesky(ubm.covariances_)
        is_valid = bool((ubm.weights_ > 0).all() and (ubm.variances_ > 0).all())
    except np.linalg.LinAlgError:
        is_valid = False
    if not is_valid:
        raise ValueError("its UBM needs positive weights and positive definite covariances")
