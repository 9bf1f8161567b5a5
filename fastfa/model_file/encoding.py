"""Turn a system into a JSON header and arrays, and back, as the table says."""

import json
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.estimator import learned_values
from fastfa.files import PathLike
from fastfa.inference.extractor import Extractor
from fastfa.io.npz import read_npz, write_npz
from fastfa.model_file.checks import check_extractor, check_shape, check_type
from fastfa.model_file.table import TABLE
from fastfa.model_file.upgrades import VERSION, upgraded

FORMAT = "fastfa-model"


class _UnknownError(Exception):
    """The header has a class or a key that the table lacks."""


def save_model(path: PathLike, model: object) -> None:
    """Write a system and everything that it holds."""
    arrays: dict[str, Array] = {}
    header = {"format": FORMAT, "version": VERSION, "model": _encode(model, "model", arrays)}
    write_npz(path, {"header": np.array(json.dumps(header, allow_nan=False)), **arrays})


def model_path(name: PathLike) -> PathLike:
    """The file that a model's name stands for: "starter" is in the package, unless it is here."""
    if name == "starter" and not os.path.isfile(name):
        return os.path.join(os.path.dirname(os.path.dirname(__file__)), "starter.npz")
    return name


def load_model(path: PathLike, systems: Sequence[type]) -> Any:
    """Read a trained system of one of some classes. Only those and the table's are ever built."""
    if str(path).lower().endswith(".onnx"):
        raise FastfaError(f"{path} is a network: make a model of it with 'fastfa train --network'")
    arrays = read_npz(model_path(path), "a fastfa model")
    header, kinds = _header(path, arrays), {kind.__name__: kind for kind in systems}
    try:
        tree = upgraded(header["model"], header["version"], arrays)
        if tree["class"] in kinds or tree["class"] not in TABLE:
            model = _decode(tree, arrays, kinds)
            if not learned_values(model):
                raise ValueError("it is untrained")
            return model
    except _UnknownError as error:
        raise FastfaError(
            f"{path} holds {error}, which this fastfa does not know: if a newer fastfa wrote it, "
            "upgrade fastfa"
        ) from None
    except (
        ArithmeticError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FastfaError(f"{path} is a damaged fastfa model: {problem}. Copy it again") from None
    raise FastfaError(f"{path} holds a {tree['class']}, where a {' or '.join(kinds)} is needed")


def _header(path: PathLike, arrays: dict[str, Array]) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(str(arrays["header"]))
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
    return header


def _encode(value: object, place: str, arrays: dict[str, Array]) -> Any:
    """A value as JSON. Its arrays are put in ``arrays``, under their places in the tree."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        if not np.isfinite(value).all():
            raise FastfaError(f"{place} holds NaN or infinity, so the model was not saved")
        arrays[place] = value
        return {"array": place}
    if isinstance(value, list | tuple):
        return [_encode(item, f"{place}/{k}", arrays) for k, item in enumerate(value)]
    if isinstance(value, dict):
        return {"named": {k: _encode(item, f"{place}/{k}", arrays) for k, item in value.items()}}
    tag = _tag(type(value))
    state = {**vars(value), **TABLE[tag].private}
    present = [key for key in TABLE[tag].all_keys if key in vars(value)]
    return {"class": tag} | {key: _encode(state[key], f"{place}/{key}", arrays) for key in present}


def _tag(kind: type) -> str:
    """A class's name in the table. A subclass has other behaviour, so it cannot borrow one."""
    for tag, stored in TABLE.items():
        is_system = stored.kind is None and kind.__module__.startswith("fastfa.")
        if kind is stored.kind or (is_system and kind.__name__ == tag):
            return tag
    raise FastfaError(
        f"a model file holds only fastfa's own stages, and this model has a {kind.__module__}."
        f"{kind.__qualname__}: keep it with pickle, or add that class to fastfa"
    )


def _decode(value: Any, arrays: dict[str, Array], systems: dict[str, type]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays, systems) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        array = arrays[value["array"]]
        if array.dtype.kind not in "if" or not np.isfinite(array).all():
            raise ValueError(f"{value['array']} is not all finite numbers")
        return array
    if "named" in value:
        return {name: _decode(item, arrays, systems) for name, item in value["named"].items()}
    tag = value["class"]
    if tag not in TABLE:
        raise _UnknownError(f"a {tag!r:.100}")
    if unknown := sorted(value.keys() - {"class", *TABLE[tag].all_keys}):
        raise _UnknownError(f"a {tag} with {unknown[0]!r:.100}")
    state = {key: _decode(item, arrays, systems) for key, item in value.items() if key != "class"}
    return _build(TABLE[tag].kind or systems[tag], tag, state)


def _build(kind: Any, tag: str, found: dict[str, Any]) -> Any:
    keys, state = TABLE[tag].all_keys, {**TABLE[tag].added, **found}
    for key, value in found.items():
        check_type(kind, key, value)
    stage = kind(**{key: state[key] for key in keys if not key.endswith("_")})
    if any(key.endswith("_") for key in found):  # otherwise it is an untrained option
        shapes = {field.name: field.metadata.get("shape") for field in fields(kind)}
        sizes: dict[str, int] = {}
        for key in filter(lambda key: key.endswith("_"), keys):
            check_shape(key, state[key], shapes[key], sizes)
            setattr(stage, key, state[key])
    if isinstance(stage, Extractor):
        check_extractor(stage)
    return stage
