"""Name work by what it depends on, and keep a stage's progress so that training can resume."""

import hashlib
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fastfa.estimator import Estimator, learned_values
from fastfa.files import write_whole


def fingerprint(*parts: object) -> str:
    """A short name for everything that some work depends on, learned values included."""
    digest = hashlib.sha256()
    for piece in _pieces(parts):
        digest.update(piece)
    return digest.hexdigest()[:20]


def _pieces(parts: Iterable[object]) -> Iterator[bytes]:
    for part in parts:
        if isinstance(part, Estimator):
            state = dict(sorted((part.get_params(deep=False) | learned_values(part)).items()))
            yield from _pieces([*_definition(type(part)), *state, *state.values()])
        elif isinstance(part, list) and any(isinstance(x, Estimator | np.ndarray) for x in part):
            yield from _pieces([len(part), *part])
        elif isinstance(part, np.ndarray):
            yield from _pieces([part.dtype.str, part.shape])
            yield part.tobytes()
        else:
            yield repr(part).encode(errors="backslashreplace") + b"\0"


def _definition(kind: type) -> Iterator[object]:
    """A class's name and, unless fastfa's version stands for it, the code of its methods."""
    yield f"{kind.__module__}.{kind.__qualname__}"
    for parent in kind.__mro__:
        if not parent.__module__.startswith("fastfa."):
            for method in vars(parent).values():
                if isinstance(method, FunctionType):
                    yield from _instructions(method.__code__)


def _instructions(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from _instructions(constant) if isinstance(constant, CodeType) else [constant]


class Checkpoint:
    """Keeps a stage's learned values, which must be arrays, lists of numbers, numbers or None.

    Parameters
    ----------
    path
        The file to keep them in. With None, nothing is kept.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path

    def restore(self, stage: Estimator) -> bool:
        """Give a stage its values from its last finished iteration, and say if there were any."""
        if self.path is None:
            return False
        try:
            with open(self.path, "rb") as file, np.load(file) as arrays:
                values = dict(_restored(key, arrays[key]) for key in arrays.files)
        except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
            return False
        for name, value in values.items():
            setattr(stage, name, value)
        return bool(values)

    def save(self, stage: Estimator) -> None:
        """Record a stage's finished iteration."""
        if self.path is not None:
            arrays: dict[str, Any] = dict(map(_stored, learned_values(stage).items()))
            with write_whole(self.path) as file:
                np.savez(file, **arrays)


def _stored(item: tuple[str, Any]) -> tuple[str, Any]:
    """A value as an array, under a name that says how to turn it back."""
    name, value = item
    if isinstance(value, np.ndarray):
        return f"{name}.array", value
    return (f"{name}.none", 0) if value is None else (f"{name}.plain", np.array(value))


def _restored(key: str, array: np.ndarray) -> tuple[str, Any]:
    name, kind = key.split(".")
    if kind == "array":
        return name, array
    return name, None if kind == "none" else array.tolist()


NO_CHECKPOINT = Checkpoint()
