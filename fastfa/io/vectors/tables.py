"""Vectors in a table of text: a row for each recording, with its id and then its numbers."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.io.lists.label_files import HEADINGS
from fastfa.io.lists.names import without_suffix
from fastfa.io.tables.fields import parse_numbers, score_fit
from fastfa.io.tables.layout import Fit, Row, matching_columns
from fastfa.io.tables.text import read_lines
from fastfa.io.vectors.arrays import Arrays
from fastfa.io.vectors.numpy_files import stacked

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 50
_SURELY_A_VECTOR = 8  # fractions in a row; a manifest has a few, such as times
_ROLES = {
    "speakers": HEADINGS["speaker"],
    "ids": (*HEADINGS["recording"], "key|name"),
    "sessions": HEADINGS["session"],
    "sexes": HEADINGS["sex"],
    "seconds": ("seconds|duration|dur",),
}
_IN_A_LIST = re.compile(r"[^\s,\[\]]+")  # each number of a field like "[0.1, 0.2]"
_NUMBERED = re.compile(r"(.{0,100}?)(\d{1,9})\W?")  # a heading such as dim_12
_UNNAMED = re.compile(r"\AUnnamed: [\d.]+\Z")  # what pandas makes of an empty heading
_FRACTION = re.compile(r"\d[.,]\d+(?![\w.])|\de-\d")


class _Layout(NamedTuple):
    labels: dict[str, int]  # the column of each of ``_ROLES`` that is there
    numbers: list[int]
    width: int


def is_vector_table(path: Path) -> bool:
    """Tell a table of vectors from a manifest of audio."""
    rows = [fields for _, fields in islice(_rows(path), _SAMPLE_ROWS)]
    fractions = max((len(_FRACTION.findall(" ".join(row))) for row in rows), default=0)
    if fractions >= _SURELY_A_VECTOR:
        return True
    names_audio = any(without_suffix(field) != field for row in rows for field in row)
    return fractions > 1 and not names_audio


def read_vector_table(path: Path, only: Container[str] | None) -> Arrays:
    """Read the table. Without a header, the columns before the numbers are id, speaker, session."""
    rows = _rows(path)
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        return {}
    first, layout = _find_layout([fields for _, fields in sample], path)
    labels: dict[str, list[str]] = {role: [] for role in layout.labels}

    def entries() -> Iterator[tuple[str, Array]]:
        for where, fields in chain(sample[first:], rows):
            if len(fields) != layout.width:
                raise FastfaError(
                    f"{where} has {len(fields)} field(s), and the other rows have {layout.width}"
                )
            if not (name := fields[layout.labels["ids"]]):
                raise FastfaError(f"{where} has no id: fill it in")
            if only is None or name in only:
                for role, column in layout.labels.items():
                    labels[role].append(fields[column])
                yield name, _vector([fields[k] for k in layout.numbers], where)

    arrays = stacked(entries(), path)
    if "seconds" in labels:
        arrays["seconds"] = parse_numbers(labels.pop("seconds"))
    return arrays | labels if "ids" in arrays else {}


def _rows(path: Path) -> Iterator[tuple[str, Row]]:
    """The fields of each line, after its place for messages."""
    lines = read_lines(path, strip=" \r")
    sample = list(islice(lines, _SAMPLE_ROWS))
    outside_lists = [re.sub(r"\[.*\]", "", text) for _, text in sample]
    separator = next(
        (x for x in "\t;,|" if 2 * sum(x in t for t in outside_lists) > len(sample)), " "
    )
    for where, text in chain(sample, lines):
        if separator == " ":
            text = text.replace("[", " ").replace("]", " ")  # as in Kaldi's text archives
        if '"[' in text and "]" not in text:
            raise FastfaError(
                f"{where} has an array that was printed over several lines, and perhaps cut short: "
                "save its numbers in columns, or as a list, with tolist()"
            )
        try:
            (row,) = csv.reader([text], delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise FastfaError(f"{where} cannot be read: {error}") from None
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield where, [field.strip() for field in row]


def _find_layout(rows: Sequence[Row], path: Path) -> tuple[int, _Layout]:
    """The first row of data, below any title and header, and what its columns are."""
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    first = next((k for k, row in enumerate(rows) if _is_data(row, width)), None)
    if first is None:
        raise FastfaError(f"{path} holds no vectors: each row should be an id and its numbers")
    data = [row for row in rows[first:] if len(row) == width]
    fractional = [k for k in range(width) if any(_has_fractions(row[k]) for row in data)]
    if not fractional:
        raise FastfaError(
            f"{path} has rows of {width} and of {len(rows[first])} fields: give every row an id "
            "and the same number of values"
        )
    if first == 0 or len(rows[first - 1]) not in (width, width - 1):
        start = fractional[0]
        while start > 1 and all(row[start - 1] == "0" for row in data):
            start -= 1
        if not 1 <= start <= 3:
            problem = "has no ids" if start == 0 else f"has {start} columns before its numbers"
            raise FastfaError(f"{path} {problem}: start each row with an id, or add a header")
        roles = dict(zip(("ids", "speakers", "sessions"), range(start), strict=False))
        return first, _Layout(roles, list(range(start, width)), width)
    headers = [
        [""] * (width - len(row)) + row for row in rows[:first] if 0 <= width - len(row) <= 1
    ]
    header = max(reversed(headers), key=lambda row: len(_roles(row)))
    return first, _layout_under([_UNNAMED.sub("", x) for x in header], fractional, path)


def _layout_under(header: Row, fractional: list[int], path: Path) -> _Layout:
    """The layout that a header gives. ``fractional`` are the columns that hold fractions."""
    roles = _roles(header)
    others = [k for k in range(len(header)) if k not in roles.values()]
    numbers = _numbered_columns(header, others, fractional, path)
    if not (numbers := numbers or [k for k in others if k in fractional]):
        raise FastfaError(f"{path} has no columns of numbers: name them like x0, x1 and so on")
    unused = sorted(set(others) - set(numbers))
    if "ids" not in roles:
        if not unused:
            raise FastfaError(f"{path} has no ids: add a column named id")
        roles["ids"] = next((k for k in unused if header[k]), unused[0])  # before a row number
    if ignored := [header[k] for k in unused if header[k] and k != roles["ids"]]:
        log.warning(f"{path}: the column(s) {some(ignored)} are no part of the vectors")
    return _Layout(roles, numbers, len(header))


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


def _roles(header: Row) -> dict[str, int]:
    roles: dict[str, int] = {}
    for role, patterns in _ROLES.items():
        if free := [k for k in matching_columns(header, patterns) if k not in roles.values()]:
            roles[role] = free[0]
    return roles


def _is_data(row: Row, width: int) -> bool:
    fractions = sum(map(_has_fractions, row))
    return fractions > 1 or (fractions == 1 and len(row) == width)


def _has_fractions(field: str) -> bool:
    return field.startswith("[") or score_fit(field) == Fit.STRONG


def _vector(fields: Row, where: str) -> Array:
    if len(fields) == 1:
        fields = _IN_A_LIST.findall(fields[0])
    values = parse_numbers(fields)
    for place in np.flatnonzero(np.isnan(values)).tolist():
        if fields[place].lower() != "nan":  # which is reported with the other unusable vectors
            raise FastfaError(f"{where} has {fields[place][:40]!r} where a number should be")
    return values
