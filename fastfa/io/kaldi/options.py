"""Kaldi's files of options, such as mfcc.conf."""

import math
from collections.abc import Mapping
from typing import Any

from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.tables.text import read_lines

_BOOLEANS = {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}


def read_options(
    path: PathLike, defaults: Mapping[str, Any], fixed: Mapping[str, Any]
) -> dict[str, Any]:
    """Read ``--name=value`` words. Each value takes the type of its default.

    A ``fixed`` option is accepted only with that value, and one in neither mapping is refused.
    """
    options = dict(defaults)
    for where, line in read_lines(path):
        for word in line.partition("#")[0].split():
            name, _, text = word.removeprefix("--").partition("=")
            name = name.replace("_", "-").lower()
            if not word.startswith("--"):
                raise FastfaError(f"{where} has {word[:60]!r}, where --name=value should be")
            if name not in defaults and name not in fixed:
                raise FastfaError(f"{where}: fastfa does not implement --{name}")
            value = _parse(text, type(defaults.get(name, fixed.get(name))))
            if value is None:
                raise FastfaError(f"{where}: {text[:60]!r} is no value for --{name}")
            if name in fixed and value != fixed[name]:
                only = str(fixed[name]).lower()
                raise FastfaError(f"{where}: fastfa implements --{name} only as {only}, not {text}")
            options[name] = value
    return options


def _parse(text: str, kind: type) -> Any:
    if kind is bool:
        return _BOOLEANS.get(text.lower())
    try:
        value = kind(text)
    except ValueError:
        return None
    return value if kind is str or math.isfinite(value) else None
