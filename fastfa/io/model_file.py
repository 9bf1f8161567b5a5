"""Save estimators as one versioned .npz: a JSON header and plain arrays.

docs/model-format.md describes the layout.
"""

import json
from dataclasses import fields
from typing import Any

import numpy as np

from fastfa.base import Array, Estimator
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike
from fastfa.io.npz import read_npz, write_npz

FORMAT = "fastfa-model"
VERSION = 1


def save_model(path: PathLike, model: Estimator) -> None:
    """Write an estimator and everything that it holds."""
    arrays: dict[str, Array] = {}
    header = {"format": FORMAT, "version": VERSION, "model": _encode(model, "model", arrays)}
    write_npz(path, {"header": np.array(json.dumps(header, allow_nan=False)), **arrays})


def load_model(path: PathLike) -> Estimator:
    """Read an estimator. Only fastfa's own classes are ever built."""
    arrays = read_npz(path, "a fastfa model")
    try:
        header = json.loads(str(arrays["header"]))
        ours = header["format"] == FORMAT and isinstance(header["version"], int)
    except (KeyError, TypeError, ValueError, RecursionError):
        ours = False
    if not ours:
        raise FastfaError(f"{path} is not a fastfa model: make one with 'fastfa train'")
    if header["version"] > VERSION:
        raise FastfaError(
            f"{path} is from a newer fastfa (format version {header['version']}, and this one "
            f"reads up to {VERSION}): upgrade fastfa"
        )
    try:
        model = _decode(header["model"], arrays)
        if not isinstance(model, Estimator):
            raise TypeError("its header describes no model")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FastfaError(f"{path} is a damaged fastfa model: {problem}. Copy it again") from None
    return model


def _encode(value: object, name: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, Estimator):
        state = value.__getstate__()
        return {"class": type(value).__name__} | {
            key: _encode(item, f"{name}/{key}", arrays) for key, item in state.items()
        }
    if isinstance(value, np.ndarray):
        if not np.isfinite(value).all():
            raise FastfaError(f"{name} holds NaN or infinity, so the model was not saved")
        arrays[name] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        return [_encode(item, f"{name}/{k}", arrays) for k, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        array = arrays[value["array"]]
        if array.dtype.kind not in "if" or not np.isfinite(array).all():
            raise ValueError(f"{value['array']} is not all finite numbers")
        return array
    kind = Estimator.kinds[value["class"]]
    state = {key: _decode(item, arrays) for key, item in value.items() if key != "class"}
    model = kind(**{f.name: state[f.name] for f in fields(kind) if f.init})
    sizes: dict[str, int] = {}
    learned = [f for f in fields(kind) if not f.init]
    if any(f.name in state for f in learned):  # otherwise it is an untrained template
        for f in learned:
            _check_shape(f.name, state[f.name], f.metadata["shape"], sizes)
            setattr(model, f.name, state[f.name])
    return model


def _check_shape(name: str, value: Any, letters: str | None, sizes: dict[str, int]) -> None:
    if letters is None or value is None:
        return
    shape, wanted = np.shape(value), letters.split()
    if len(shape) != len(wanted) or any(
        sizes.setdefault(letter, size) != size for letter, size in zip(wanted, shape, strict=True)
    ):
        raise ValueError(f"{name} has shape {shape}, which does not fit the other arrays")
