"""Checks of arrays and options, which the whole package shares.

Shapes use these letters: T frames, F features, C Gaussians, J latent size, R recordings,
S speakers, D the size of a vector, Q or K its size after a projection, and N trials.
"""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastfa.errors import FastfaError

Array = NDArray[Any]


def as_array(
    values: ArrayLike, name: str, *shape: int | str, dtype: DTypeLike = float, finite: bool = True
) -> Array:
    """Return a contiguous array with no NaN. In ``shape``, a letter stands for any size."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        with np.errstate(over="ignore", invalid="ignore"):
            array = np.asarray(values, dtype=dtype, order="C")
    except (TypeError, ValueError) as error:
        raise FastfaError(f"{name} must be an array of real numbers: {error}") from None
    sizes = zip(shape, array.shape, strict=False)
    mismatch = any(wanted != size for wanted, size in sizes if not isinstance(wanted, str))
    if array.ndim != len(shape) or mismatch:
        wanted = ", ".join(map(str, shape))
        raise FastfaError(f"{name} must have shape ({wanted}), not {array.shape}")
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        bad = np.argwhere(~np.isfinite(array) if finite else np.isnan(array))
        if len(bad):
            kind = "NaN or infinity" if finite else "NaN"
            raise FastfaError(f"{name}[{bad[0, 0]}] holds {kind}: repair or remove it")
    return array


def all_zero(vectors: Array) -> Array:
    """Mark the rows of (R, D) that are all zeros, which is what a failed extraction leaves."""
    return ~vectors.any(axis=1) & (vectors.shape[1] > 1)


def refuse_zeros(vectors: Array) -> None:
    """Refuse rows of (R, D) that are all zeros."""
    if (zero := all_zero(vectors)).any():
        raise FastfaError(f"vectors[{zero.argmax()}] is nothing but zeros: repair or remove it")


def repeat_groups(vectors: Array, tolerance: float) -> Array:
    """Number the rows so that those which agree within rounding share a number.

    ``tolerance`` is the greatest distance between two such rows, as a share of their length.
    """
    values = vectors.reshape(len(vectors), -1)
    order = np.argsort(values @ np.cos(np.arange(values.shape[1])))  # puts equal rows together
    steps = np.linalg.norm(np.diff(values[order], axis=0), axis=1)
    differs = steps > tolerance * np.linalg.norm(values, axis=1)[order[1:]]
    groups = np.empty(len(values), np.intp)
    groups[order] = np.append(0, np.cumsum(differs))
    return groups


def first_rows_of(*codes: Array) -> Array:
    """Mark each row whose combination of codes no earlier row has."""
    is_first = np.zeros(len(codes[0]), bool)
    is_first[np.unique(np.column_stack(codes), axis=0, return_index=True)[1]] = True
    return is_first


def as_rows(rows: ArrayLike, count: int) -> list[int]:
    """The indices, among ``count`` rows, that some indices or a mask choose."""
    chosen = np.asarray(rows)
    try:
        return np.arange(count)[chosen if chosen.size else []].ravel().tolist()
    except IndexError as error:
        raise FastfaError(f"cannot choose those of {count} rows: {error}") from None


def as_codes(labels: ArrayLike, count: int, name: str = "speakers") -> Array:
    """Number the distinct labels from 0, in sorted order. There must be ``count`` labels."""
    array = np.asarray(labels)
    if array.shape != (count,):
        raise FastfaError(f"{name} must hold {count} labels, one a vector, not shape {array.shape}")
    return np.unique(array, return_inverse=True)[1]


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    """Refuse an option that is neither None nor a whole number from ``least`` to ``most``."""
    if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise FastfaError(f"`{name}` must be a whole number {span}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse an option that is not one of ``choices``."""
    if value not in choices:
        raise FastfaError(f"`{name}` must be one of {', '.join(map(str, choices))}, not {value!r}")


def as_flags(is_target: ArrayLike, count: int) -> Array:
    """Return ``count`` labels as booleans. They may be True and False, 1 and 0, or 1 and -1."""
    labels = np.asarray(is_target)
    if labels.shape != (count,):
        raise FastfaError(f"is_target must hold {count} labels, one a trial, not {labels.shape}")
    if labels.dtype == bool:
        return labels
    if count and (labels.dtype.kind not in "iuf" or not np.isin(labels, (-1, 0, 1)).all()):
        raise FastfaError("is_target must hold True and False, or 1 and 0")
    return labels > 0


def as_targets(is_target: ArrayLike, count: int, name: str = "the trial list") -> Array:
    """Return ``count`` labels as booleans, of which both kinds must occur."""
    labels = as_flags(is_target, count)
    if labels.all() or not labels.any():
        lacking = "non-target" if labels.any() else "target"
        raise FastfaError(f"{name} has no {lacking} trials: add some, as both kinds are needed")
    return labels
