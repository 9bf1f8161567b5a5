"""What every stage shares: options, learned values and checks of arrays.

Shapes use these letters: T frames, F features, C Gaussians, J latent size, R recordings,
S speakers, D the size of a vector, and Q or K its size after a projection.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastfa.errors import FastfaError, NotFittedError

Array = NDArray[Any]


def learned(shape: str | None = None) -> Any:
    """Declare a value that ``fit`` sets. Loading a model checks arrays against ``shape``."""
    return field(init=False, repr=False, metadata={"shape": shape})


@dataclass(eq=False)
class Estimator:
    """A stage: a dataclass whose fields are its options and its ``learned`` values.

    The fields are the whole state, and are what a model file holds. Anything else on the
    instance is a ``cached_property``, which is dropped whenever a field is set.
    """

    kinds: ClassVar[dict[str, type["Estimator"]]] = {}

    def __init_subclass__(cls) -> None:
        Estimator.kinds.setdefault(cls.__name__, cls)

    def __setattr__(self, name: str, value: object) -> None:
        for cached in self.__dict__.keys() - self.__dataclass_fields__.keys():
            del self.__dict__[cached]
        self.__dict__[name] = value

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: self.__dict__[f.name] for f in fields(self) if f.name in self.__dict__}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self.__dataclass_fields__:
                raise NotFittedError(f"this {type(self).__name__} is not trained: call fit first")
            return object.__getattribute__(self, name)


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
    if array.ndim != len(shape) or any(want != got for want, got in sizes if type(want) is not str):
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


def as_codes(labels: ArrayLike, count: int, name: str = "speakers") -> Array:
    """Number the distinct labels from 0, in sorted order. There must be ``count`` labels."""
    array = np.asarray(labels)
    if array.shape != (count,):
        raise FastfaError(f"{name} must hold {count} labels, one a vector, not shape {array.shape}")
    return np.unique(array, return_inverse=True)[1]


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse an option that is neither None nor a whole number of at least ``least``."""
    if value is not None and (not isinstance(value, Integral) or int(value) < least):
        raise FastfaError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse an option that is not one of ``choices``."""
    if value not in choices:
        raise FastfaError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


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
