"""Read the fields of a list that are not names: labels, scores, sides and sexes."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fastfa.base import Array
from fastfa.io.tables.layout import Fit

_LABELS = {
    **dict.fromkeys("target tgt tar 1 1.0 true yes same genuine".split(), True),
    **dict.fromkeys("nontarget imp non 0 0.0 -1 false no different".split(), False),
    **dict.fromkeys(("impostor", "imposter"), False),
}
_SIDES = {"a": ":a", "1": ":a", "b": ":b", "2": ":b", "": ""}
_SEXES = {"f": "f", "female": "f", "m": "m", "male": "m"}


def parse_label(field: str) -> bool | None:
    """Whether a label means a target trial, or None if it is no label."""
    return _LABELS.get(re.sub(r"(?<=non)[-_ ]", "", field.lower()))


def label_fit(field: str) -> Fit:
    """A word is surely a label, but a digit may be a name or a score."""
    if parse_label(field) is None:
        return Fit.NONE
    return Fit.WEAK if field[-1].isdigit() else Fit.STRONG


def parse_side(field: str) -> str | None:
    """The suffix that names a side of a call: ":a", ":b", or "" for an empty field."""
    return _SIDES.get(field.lower())


def side_fit(field: str) -> Fit:
    """Only letters suggest a side, as numbers for channels start from 0 or from 1."""
    return Fit.WEAK if field.lower() in ("a", "b", "") else Fit.NONE


def channel_fit(field: str) -> Fit:
    """Under the heading "channel", a number is a side too, and a word is a kind of microphone."""
    return Fit.WEAK if field.isdigit() else side_fit(field)


def parse_sex(field: str) -> str | None:
    """Read f, m, female or male in any letter case."""
    return _SEXES.get(field.lower())


def sex_fit(field: str) -> Fit:
    """Whether a field gives a sex."""
    return Fit.NONE if parse_sex(field) is None else Fit.STRONG


def parse_numbers(fields: Sequence[str]) -> Array:
    """Fields as floats, with NaN for any that is not a number."""
    text = "".join(fields)
    if "_" not in text:  # Python would read the id 1_2 as twelve
        with suppress(ValueError):
            return np.fromiter(map(float, fields), float, len(fields))
    decimal_comma = "." not in text
    return np.array([_number(field, decimal_comma) for field in fields])


def _number(field: str, decimal_comma: bool) -> float:
    field = field.replace("−", "-").replace("_", "?")
    try:
        return float(field.replace(",", ".") if decimal_comma else field)
    except ValueError:
        return np.nan


def score_fit(field: str) -> Fit:
    """A fraction is surely a score, but a whole number may be a name or a label."""
    if np.isnan(_number(field, decimal_comma=True)):
        return Fit.NONE
    return Fit.WEAK if field.lstrip("-").isdigit() or field in _LABELS else Fit.STRONG
