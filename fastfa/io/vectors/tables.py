"""Vectors in a table of text: a row for each recording, with its id and then its numbers."""

import logging
import re
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.io.lists.label_files import HEADINGS
from fastfa.io.lists.names import without_suffix
from fastfa.io.tables.fields import parse_numbers, score_fit
from fastfa.io.tables.layout import Fit, Form, Row
from fastfa.io.tables.reading import Table, open_table
from fastfa.io.tables.text import read_lines
from fastfa.io.vectors.arrays import Arrays
from fastfa.io.vectors.numpy_files import stacked

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 50
_SURELY_A_VECTOR = 8  # fractions in a row; a manifest has a few, such as times
_HEADINGS = {
    "speakers": HEADINGS["speaker"],
    "ids": (*HEADINGS["recording"], "key|name"),
    "sessions": HEADINGS["session"],
    "sexes": HEADINGS["sex"],
    "domains": HEADINGS["domain"],
    "seconds": ("seconds|duration|dur",),
}
_IN_A_LIST = re.compile(r"[^\s,\[\]]+")  # each number of a field like "[0.1, 0.2]"
_WORD = re.compile(r'[^\s,;|"]+')
_NUMBERED = re.compile(r"(.{0,100}?)(\d{1,9})\W?")  # a heading such as dim_12
_UNNAMED = re.compile(r"\AUnnamed: [\d.]+\Z")  # what pandas makes of an empty heading
_FRACTION = re.compile(r"\d[.,]\d+(?![\w.])|\de-\d")


def is_vector_table(path: Path) -> bool:
    """Tell a table of vectors from a manifest of audio."""
    lines = [text for _, text in islice(read_lines(path), _SAMPLE_ROWS)]
    fractions = max((len(_FRACTION.findall(text)) for text in lines), default=0)
    words = (word for text in lines for word in _WORD.findall(text))
    return fractions >= _SURELY_A_VECTOR or (
        fractions > 1 and all(without_suffix(word) == word for word in words)
    )


def read_vector_table(path: Path, only: Container[str] | None) -> Arrays:
    """Read the table. Without a header, the columns before the numbers are id, speaker, session."""
    form = Form("an id and its numbers", _HEADINGS, required=(), is_data=_is_data)
    with open_table(path, form) as table:
        roles, numbers = _columns(table, path)
        labels: dict[str, list[str]] = {role: [] for role in roles}

        def entries() -> Iterator[tuple[str, Array]]:
            for number, fields in table.lines():
                where, width = f"{path}, line {number}", table.layout.width
                if len(fields) != width:
                    raise FastfaError(
                        f"{where} has {len(fields)} field(s), and the other rows have {width}"
                    )
                if not (name := fields[roles["ids"]]):
                    raise FastfaError(f"{where} has no id: fill it in")
                if only is None or name in only:
                    for role, column in roles.items():
                        labels[role].append(fields[column])
                    yield name, _vector([fields[k] for k in numbers], where)

        arrays = stacked(entries(), path)
    if "seconds" in labels:
        arrays["seconds"] = parse_numbers(labels.pop("seconds"))
    return arrays | labels if "ids" in arrays else {}


def _columns(table: Table, path: Path) -> tuple[dict[str, int], list[int]]:
    """The column of each label, and the columns of the vectors' numbers."""
    width, header, roles = table.layout.width, table.layout.header, dict(table.columns)
    data = [row for row in table.sample if len(row) == width]
    fractional = [k for k in range(width) if any(_has_fractions(row[k]) for row in data)]
    if not fractional:
        raise FastfaError(
            f"{path} holds no vectors: give every row an id and the same number of values"
        )
    if header is None:
        start = fractional[0]
        while start > 1 and all(row[start - 1] == "0" for row in data):
            start -= 1
        if not 1 <= start <= 3:
            problem = "has no ids" if start == 0 else f"has {start} columns before its numbers"
            raise FastfaError(f"{path} {problem}: start each row with an id, or add a header")
        roles = dict(zip(("ids", "speakers", "sessions"), range(start), strict=False))
        return roles, list(range(start, width))
    header = [_UNNAMED.sub("", heading) for heading in header]
    others = [k for k in range(width) if k not in roles.values()]
    lists = [k for k in others if data[0][k].startswith("[")]
    if len(lists) > 1:
        raise FastfaError(f"{path} has lists in {some(header[k] for k in lists)}: keep one column")
    numbers = lists or _numbered_columns(header, others, fractional, path)
    if not (numbers := numbers or [k for k in others if k in fractional]):
        raise FastfaError(f"{path} has no columns of numbers: name them like x0, x1 and so on")
    unused = sorted(set(others) - set(numbers))
    if "ids" not in roles:
        if not unused:
            raise FastfaError(f"{path} has no ids: add a column named id")
        roles["ids"] = next((k for k in unused if header[k]), unused[0])  # before a row number
    if ignored := [header[k] for k in unused if header[k] and k != roles["ids"]]:
        log.warning(f"{path}: the column(s) {some(ignored)} are no part of the vectors")
    return roles, numbers


def _numbered_columns(
    header: Row, columns: list[int], fractional: list[int], path: Path
) -> list[int]:
    """The one series of headings, such as dim_0, dim_1 and so on, that holds fractions."""
    series: dict[str, list[tuple[int, int]]] = {}
    for k in columns:
        if found := _NUMBERED.fullmatch(header[k]):
            series.setdefault(found[1].casefold(), []).append((int(found[2]), k))
    candidates = []
    for members in series.values():
        numbers, places = map(list, zip(*sorted(members), strict=True))
        if len(members) > 1 and not set(places).isdisjoint(fractional):
            candidates.append(places)
            if (steps := np.diff(numbers) != 1).any():
                before, after = (header[k] for k in places[steps.argmax() :][:2])
                raise FastfaError(
                    f"{path} has the column {after} next after {before}: number the vectors' "
                    "columns one by one, and rename any other"
                )
    if len(candidates) > 1:
        names = " and ".join(f"{header[x[0]]} to {header[x[-1]]}" for x in candidates[:2])
        raise FastfaError(
            f"{path} has the columns {names}: remove those that are no part of the vectors, or "
            "number them all under one name"
        )
    return candidates[0] if candidates else []


def _is_data(row: Row, width: int) -> bool:
    fractions = sum(map(_has_fractions, row))
    return fractions > 1 or (fractions == 1 and len(row) == width)


def _has_fractions(field: str) -> bool:
    return field.startswith("[") or score_fit(field) == Fit.STRONG


def _vector(fields: Row, where: str) -> Array:
    if fields[0].startswith("[") and not any("]" in field for field in fields[:-1]):
        fields = _IN_A_LIST.findall(" ".join(fields))
    elif fields[-1].endswith("]"):  # its "[" stood alone
        fields = [*fields[:-1], fields[-1][:-1]]
    if "..." in fields:
        raise FastfaError(f"{where} has an array that printing cut short: save it with tolist()")
    values = parse_numbers(fields)
    for place in np.flatnonzero(np.isnan(values)).tolist():
        if fields[place].lower() != "nan":  # which is reported with the other unusable vectors
            raise FastfaError(f"{where} has {fields[place][:40]!r} where a number should be")
    return values
