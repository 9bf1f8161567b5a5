"""Write lists of names so that they read back the same."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from pathlib import PurePath

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike, write_whole
from fastfa.io.tables.layout import Form
from fastfa.io.tables.reading import Table
from fastfa.io.tables.text import BLOCK, COMMENT
from fastfa.printable import UNPRINTABLE

_UNWRITABLE = re.compile(rf"{UNPRINTABLE.pattern}|\A\s|\s\Z|\A\Z")
_FORMULA = re.compile(r'(\A|[,;])[\s"]*[-=+@]')  # at the start of what may become a cell
_SPREADSHEETS = (".csv", ".tsv", ".tab", ".xls")
_ROWS = BLOCK // 4  # written at a time: even the shortest fill the block that a reader judges by


def write_pairs(
    path: PathLike,
    names: Sequence[str],
    pairs: tuple[Array, Array],
    form: Form,
    roles: Sequence[str],
    last_field: Callable[[slice], list[Array]] | None = None,
) -> None:
    """Write two names on each line, and optionally a third field.

    Fields are separated by a space, or by a tab if a name holds anything like a separator.

    Parameters
    ----------
    pairs
        The index in ``names`` of each line's first name, and of its second.
    form, roles
        The kind of table, and the meaning that a reader must find in each column.
    last_field
        For some lines, arrays of text that join to give their last field and its newline.
    """
    used = np.zeros(len(names), bool)
    used[pairs[0]] = used[pairs[1]] = True
    if name := next((repr(x) for x in compress(names, used) if _UNWRITABLE.search(x)), None):
        raise FastfaError(
            f"{path} cannot hold the name {name}, which is empty, or has a control character or a "
            "blank at one end: rename it"
        )
    refuse_formulas(path, compress(names, used))
    separator = "\t" if re.search(r"[ ,;|]", "".join(compress(names, used))) else " "
    fields = np.array([_quoted(name) for name in names], object)
    firsts, seconds = fields + separator, fields + (separator if last_field else "\n")
    with write_whole(path) as file:
        for start in range(0, len(pairs[0]), _ROWS):
            rows = slice(start, start + _ROWS)
            pieces = [firsts[pairs[0][rows]], seconds[pairs[1][rows]]]
            if last_field:
                pieces += last_field(rows)
            text = "".join(np.column_stack(pieces).ravel().tolist())
            if start == 0 and not _reads_as(text, form, separator, roles):
                raise FastfaError(
                    f"{path} would not read back the same, as names in its first lines look like "
                    f"a header, labels or scores: rename them. It would start {text[:80]!r}"
                )
            file.write(text.encode())


def refuse_formulas(path: PathLike, names: Iterable[str]) -> None:
    """Refuse names that a spreadsheet would run as formulas, if one would open the file."""
    if PurePath(path).suffix.lower() not in _SPREADSHEETS:
        return
    if name := next(filter(_FORMULA.search, names), None):
        raise FastfaError(
            f"a spreadsheet would take the name {name!r} in {path} for a formula: rename it, or "
            "give the output another suffix, such as .txt"
        )


def _quoted(name: str) -> str:
    if name.startswith('"') or COMMENT.match(name):
        return '"' + name.replace('"', '""') + '"'
    return name


def _reads_as(text: str, form: Form, separator: str, roles: Sequence[str]) -> bool:
    try:
        table = Table(io.StringIO(text), "", form)
    except FastfaError:
        return False
    return (table.separator, table.layout.header, [*table.columns]) == (separator, None, [*roles])
