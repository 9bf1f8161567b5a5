"""Lists that give recordings their labels: utt2spk, spk2gender and enrolment maps."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.lists.names import without_suffix
from fastfa.io.lists.trials import SIDE_HEADINGS, with_sides
from fastfa.io.tables.fields import channel_fit, parse_sex, sex_fit
from fastfa.io.tables.layout import Form, Row, matching_columns
from fastfa.io.tables.reading import Line, Table, open_table
from fastfa.io.tables.writing import write_pairs

log = logging.getLogger(__name__)

_SPEAKER, _MODEL = "(spk|speaker|subject|client)(id|name)?", "(model|enroll?(ment)?)(id|name)?"
PATH_HEADING = "(audio|wav)?(file|path|filepath|filename)s?|wav|audio"
HEADINGS = {
    "recording": (
        f"(utt|utterance|recording|segment|file|wav|audio)s?(ids?|name)?|id|{PATH_HEADING}",
    ),
    "speaker": (_SPEAKER, _MODEL, "label"),
    "model": (_MODEL, _SPEAKER, "label"),
    "session": ("(session|chapter|video)(id)?",),
    "original": ("original|uniq",),
    "count": ("count|recordings|numutts",),
    "sex": ("sex|gender",),
    "domain": ("domain",),
}
_ENROLMENT = Form(
    description="'model recording...'",
    headings={
        "model": HEADINGS["model"],
        "recording": HEADINGS["recording"],
        "side": SIDE_HEADINGS,
    },
    required=("model", "recording"),
    fits={"side": channel_fit},
)
_ID_ROLES = ("recording", "speaker", "session")
_ID_LIST = Form(
    description="'id', 'id speaker' or 'id speaker session'",
    headings={role: HEADINGS[role] for role in _ID_ROLES},
    required=("recording",),
    orders=[_ID_ROLES[:count] for count in (1, 2, 3)],
)
_LIST_MARK = re.compile(r"[,;](?! )")  # between the recordings of 'model a,b,c'


def read_pairs(
    path: PathLike, key: str, value: str, is_known: Callable[[str], bool] | None = None
) -> dict[str, str]:
    """Read two columns, with or without a header, as a mapping.

    If several columns could hold the keys, such as id and path, ``is_known`` picks one.
    """
    pairs: dict[str, str] = {}
    with open_table(path, _pair_form(key, value)) as table:
        if is_known is not None and table.layout.header is not None:
            candidates = matching_columns(table.layout.header, HEADINGS[key])
            best = max(candidates, key=lambda k: sum(map(is_known, _fields(table.sample, k))))
            table.columns = {**table.columns, key: best}
        for block in table.blocks():
            if value == "sex":
                values = block.parse(value, parse_sex, "use f or m")
            else:
                values = block.names(value)
            for row, (name, word) in enumerate(zip(block.names(key), values, strict=True)):
                if pairs.setdefault(name, word) != word:
                    raise block.error(row, f"gives {name} a second {value}: keep one")
    if not pairs:
        raise FastfaError(f"{path} holds nothing but comments")
    return pairs


def _fields(rows: Iterable[Row], column: int) -> Iterator[str]:
    return (row[column] for row in rows if column < len(row))


def read_id_list(path: PathLike) -> dict[str, list[str]]:
    """Read ``id [speaker [session]]`` lines, in order, as ids and any speakers and sessions."""
    columns: dict[str, list[str]] = {}
    with open_table(path, _ID_LIST) as table:
        for block in table.blocks():
            for role in table.columns:
                name = "ids" if role == "recording" else f"{role}s"
                columns.setdefault(name, []).extend(block.names(role))
    return columns or {"ids": []}


def write_utt2spk(path: PathLike, speakers: Mapping[str, str]) -> None:
    """Write ``recording speaker`` lines."""
    rows = np.arange(len(speakers))
    names, roles = [*speakers, *speakers.values()], ("recording", "speaker")
    write_pairs(path, names, (rows, len(rows) + rows), _pair_form(*roles), roles)


def _pair_form(key: str, value: str) -> Form:
    headings = {role: HEADINGS[role] for role in (key, value)}
    return Form(f"'{key} {value}'", headings, (key, value), [(key, value)], {"sex": sex_fit})


def read_enrolment(path: PathLike) -> dict[str, list[str]]:
    """Read the names of each model's recordings, from lines such as those of Kaldi's spk2utt.

    A model may take several lines. Blanks, tabs, commas or semicolons may separate the names. A
    table may have a header that names its model and recording columns, and a column of sides, which
    gives names such as "call:b".
    """
    models: dict[str, list[str]] = {}
    with open_table(path, _ENROLMENT) as table:
        rows = _named_rows(table) if table.layout.header else _unnamed_rows(table)
        for model, *recordings in rows:
            models.setdefault(model, []).extend(recordings)
    if not models:
        raise FastfaError(f"{path} enrols nobody: write 'model recording...' on each line")
    warn_of_near_twins(models, path)
    return models


def _named_rows(table: Table) -> Iterator[Row]:
    for block in table.blocks():
        block.names("recording")  # refuses an empty one
        recordings = with_sides(block, "recording", "side")
        for model, recording in zip(block.names("model"), recordings, strict=True):
            yield [model, *_split_list(recording.strip())]


def _unnamed_rows(table: Table) -> Iterator[Row]:
    blank_after_model = table.separator in ",;" and _blank_after_model(table.sample)
    for line in table.lines():
        model, *recordings = line.fields
        if not recordings and table.separator != " ":  # this line has only blanks
            model, *recordings = model.split()
        elif blank_after_model and " " in model:
            model, first = model.split(maxsplit=1)
            recordings.insert(0, first)
        elif table.separator == " " or (table.separator == "\t" and len(recordings) == 1):
            model, *recordings = _split_lists(line, table.separator)
        if recordings := [name for name in recordings if name]:
            if not model:
                raise table.error(line, "has no model: fill it in")
            yield [model, *recordings]
        elif not model.startswith("#"):
            raise table.error(line, f"should be {_ENROLMENT.description}")


def _split_lists(line: Line, separator: str) -> Row:
    """The fields of a line that blanks or a tab separate, with lists such as a,b,c taken apart."""
    if separator == "\t":
        return [line.fields[0], *_split_list(line.fields[1])]
    return [name for field in line.fields for name in _LIST_MARK.split(field)]


def _split_list(field: str) -> Row:
    """The names in a field like a,b,c. In "Lee,Ann/1.wav" only the last is a file: it is one."""
    names = _LIST_MARK.split(field)
    return names if len({without_suffix(name) == name for name in names}) == 1 else [field]


def _blank_after_model(rows: list[Row]) -> bool:
    """Tell 'model a,b,c' from 'Ann Lee,b,c': there the word after the blank is like the others."""

    def look(name: str) -> tuple[int, ...]:
        if without_suffix(name) != name:
            return ()
        return any(map(str.isdigit, name)), len(name) if name.isdigit() else 0, name[:1].isupper()

    lists = [row for row in rows if len(row) > 1]
    if not all(" " in row[0] for row in lists):
        return False
    alike = [look(row[0].split(maxsplit=1)[1]) in map(look, row[1:]) for row in lists]
    return 2 * sum(alike) >= len(alike)


def warn_of_near_twins(names: Iterable[str], path: PathLike) -> None:
    """Names are compared exactly, so say if two look like one that was typed twice."""
    forms: dict[str, set[str]] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().strip(". ")
        forms.setdefault(plain, set()).add(name)
    if twins := [" and ".join(sorted(group)) for group in forms.values() if len(group) > 1]:
        log.warning(f"{path}: these names count as different speakers: {some(twins)}")
