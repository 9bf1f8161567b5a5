"""The forms of data that a system takes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.corpus.corpus import AudioSource, Corpus
from fastfa.io.vectors import Vectors

Data = Corpus | Vectors | PathLike | AudioSource | Sequence[AudioSource] | Array


def as_data(
    data: Data,
    speakers: ArrayLike | None = None,
    *,
    only: Iterable[str] | None = None,
    skip_unusable: bool = False,
) -> Corpus | Vectors:
    """Read a path, with the options of ``Corpus.read``, or wrap a list of audio or an array."""
    if isinstance(data, Corpus | Vectors | str | os.PathLike):
        if speakers is not None:
            raise FastfaError("`speakers` goes with an array or a list: a corpus has its own")
        if isinstance(data, Corpus | Vectors):
            return data
        return Corpus.read(data, only=only, skip_unusable=skip_unusable)
    items: Any = list(data) if isinstance(data, Iterator) else data
    if sounds := sounds_in(items):
        return Corpus.from_files(sounds, speakers)
    return Vectors(items, speakers=speakers, skip_unusable=skip_unusable)


def as_corpus(data: Data) -> Corpus:
    """``as_data``, where vectors will not do."""
    if (
        isinstance(data, list | tuple)
        and any(isinstance(item, np.ndarray) for item in data)
        and not sounds_in(data)
    ):
        raise FastfaError("samples need their rate: give pairs of (samples, rate)")
    if isinstance(corpus := as_data(data), Vectors):
        raise FastfaError(
            f"{corpus.labels.source}: these are vectors already. Give audio files, or pairs of "
            "(samples, rate)"
        )
    return corpus


def sounds_in(value: Any) -> list[AudioSource]:
    """One sound, or a collection of them, as a list. For anything else the list is empty."""
    if is_sound(value):
        return [value]
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind not in "UO"
    items = list(value) if isinstance(value, Iterable) and not is_numbers else []
    return items if all(map(is_sound, items)) else []


def is_sound(value: Any) -> bool:
    """Whether a value is a path, or a pair of samples and their rate."""
    if isinstance(value, tuple) and len(value) == 2:
        return np.ndim(value[0]) > 0 and isinstance(value[1], int | float | np.number)
    return isinstance(value, str | os.PathLike)
