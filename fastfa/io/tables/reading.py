"""Text tables of millions of rows, separated by blanks, tabs, commas or semicolons."""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, filterfalse
from operator import itemgetter
from typing import Any, NamedTuple, TextIO, TypeVar

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.tables.layout import Form, Layout, Row, find_layout
from fastfa.io.tables.text import COMMENT, open_text, read_block

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_SEPARATORS = "\t;,| "  # a space stands for any run of blanks
_QUOTED = re.compile(r'"([^"]|"")*"')
_LEAST_ROWS, _SAMPLE_ROWS = 50, 200  # decide the separator and the layout


class Line(NamedTuple):
    """The fields of one row, without blanks around them or empty ones at the end."""

    number: int
    fields: Row


class Names:
    """Numbers distinct names in the order that they come. Blanks around a name do not count."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._codes: dict[str, int] = {}

    def codes(self, fields: Sequence[str]) -> Array:
        """The number of the name in each field."""
        if len(fields) > 1:
            with suppress(KeyError):  # the quickest way, once every name has been seen
                return np.fromiter(itemgetter(*fields)(self._codes), np.int32, len(fields))
        for field in filterfalse(self._codes.__contains__, fields):
            code = self._codes[field] = self._codes.setdefault(field.strip(), len(self.names))
            if code == len(self.names):
                self.names.append(field.strip())
        return np.fromiter(map(self._codes.__getitem__, fields), np.int32, len(fields))


@dataclass(frozen=True)
class Block:
    """Some rows of a table: the fields of each column, and the line that each row is on."""

    table: "Table"
    columns: Sequence[Sequence[str]]
    lines: Sequence[int]

    def __getitem__(self, role: str) -> Sequence[str]:
        return self.columns[self.table.columns[role]]

    def error(self, row: int, problem: str) -> FastfaError:
        """An error that quotes a row and gives its line number."""
        return self.table.error(Line(self.lines[row], [x[row] for x in self.columns]), problem)

    def codes(self, fields: Sequence[str], known: Names) -> Array:
        """The number of the name in each of a column's fields. ``known`` is extended."""
        first_new = len(known.names)
        codes = known.codes(fields)
        for code, name in enumerate(known.names[first_new:], first_new):
            if not name or "\n" in name:
                problem = "opens a quote: close it" if name else "has an empty field: fill it in"
                raise self.error(int(np.argmax(codes == code)), problem)
        return codes

    def names(self, role: str) -> list[str]:
        """A column in which every row must have a name."""
        known = Names()
        return [known.names[code] for code in self.codes(self[role], known).tolist()]

    def parse(self, role: str, read: Callable[[str], Value | None], remedy: str) -> list[Value]:
        """The value of each field in a column. ``read`` gives None for a field that it refuses."""
        fields, values = self[role], {}
        for field in dict.fromkeys(fields):
            if (value := read(field.strip())) is None:
                raise self.error(fields.index(field), f"has the {role} {field!r}: {remedy}")
            values[field] = value
        return list(map(values.__getitem__, fields))


@contextmanager
def open_table(path: PathLike, form: Form) -> Iterator["Table"]:
    """Open a file as a table of one kind."""
    with open_text(path) as file:
        yield Table(file, path, form)


class Table:
    """A table that is read once, in order, so that it may come from a pipe.

    Attributes
    ----------
    separator, layout
        Those that suit the first rows best.
    sample
        The first rows below any header.
    """

    def __init__(self, file: TextIO, path: PathLike, form: Form) -> None:
        self._file, self.path, self._form = file, path, form
        self._head, self._next_line = "", 1
        while (count := self._head.count("\n")) < _LEAST_ROWS and (
            text := read_block(file, path, count + 1)
        ):
            self._head += text
        self.separator, self.layout, lines = self._choose_layout()
        self.columns = self.layout.columns
        if not lines:
            raise FastfaError(f"{path} is empty")
        header_row, self._first_line = self.layout.header_row, lines[0].number
        self._header_line = lines[header_row].number if header_row >= 0 else 0
        self.sample = [line.fields for line in lines[header_row + 1 :]]
        if not self.sample:
            raise FastfaError(f"{path} has a header and no rows")
        title = [x.fields for x in lines[: max(header_row, 0)] if x.fields != self.layout.header]
        if any(len(fields) == self.layout.width for fields in title):
            log.warning(f"{path}: took the {header_row} line(s) above its header for a title")
        if self.layout.ambiguous:
            raise self.error(lines[0], "has two fields that could be its label: add a header")

    def error(self, line: Line, problem: str) -> FastfaError:
        """An error that quotes a line and gives its number."""
        text = self.separator.join(line.fields).strip()
        if self.layout.header is None and line.number == self._first_line:
            problem += ". If it is a title, or a header with unknown names, put '# ' before it"
        return FastfaError(f"{self.path}, line {line.number}: {text[:200]!r} {problem}")

    def lines(self) -> Iterator[Line]:
        """Each row below any header, however many fields it has."""
        for text in self._texts():
            yield from self._lines_of(text)

    def blocks(self) -> Iterator[Block]:
        """The rows below any header, each of which must suit the layout."""
        width = self.layout.width
        for text in self._texts():
            if block := self._plain_block(text):
                yield block
            elif lines := [line for line in self._lines_of(text) if self._is_row(line)]:
                rows = (line.fields + [""] * (width - len(line.fields)) for line in lines)
                yield Block(self, list(zip(*rows, strict=True)), [x.number for x in lines])

    def _texts(self) -> Iterator[str]:
        text = self._head
        while text:
            yield text
            text = read_block(self._file, self.path, self._next_line)

    def _choose_layout(self) -> tuple[str, Layout, list[Line]]:
        texts = [x + "\n" for x in self._head.split("\n")]
        filled = [x for x in texts if x.strip(_SEPARATORS + "\n") and not COMMENT.match(x)]
        filled = filled[:_SAMPLE_ROWS]
        readings = []
        for separator in _SEPARATORS:
            if separator == " " or 2 * sum(separator in x for x in filled) >= max(len(filled), 1):
                lines = _first_lines(texts, separator)
                layout = find_layout([line.fields for line in lines], self._form)
                readings.append((separator, layout, lines))
        return max(readings, key=lambda reading: reading[1].evidence)

    def _plain_block(self, text: str) -> Block | None:
        """Split a regular block in one go, which is three times as fast as row by row."""
        mark, width = self.separator, self.layout.width
        marks = text.encode().translate(None, _ordinary_bytes(mark))
        count = len(marks) // width
        if text is self._head or marks != f"{mark * (width - 1)}\n".encode() * count:
            return None
        fields = text[:-1].replace("\n", mark).split(mark)
        if not all(fields):
            return None
        lines = range(self._next_line, self._next_line + count)
        self._next_line += count
        return Block(self, [fields[k::width] for k in range(width)], lines)

    def _lines_of(self, text: str) -> list[Line]:
        texts, first = [x + "\n" for x in text[:-1].split("\n")], self._next_line
        title = texts[: max(0, self._header_line - first + 1)]
        texts[: len(title)] = ["\n"] * len(title)
        # A quoted field may run on into the lines after this block.
        rows = _csv_rows(chain(texts, self._file), self.separator, strict=True)
        found = []
        try:
            while rows.line_num < len(texts):
                number = first + rows.line_num
                found.append(Line(number, _tidy(next(rows), self.separator)))
        except csv.Error as error:
            line = Line(number, [texts[number - first]])
            raise self.error(line, f"has a stray or unclosed quote ({error})") from None
        self._next_line += rows.line_num
        return [line for line in found if line.fields]

    def _is_row(self, line: Line) -> bool:
        """False for a comment with no blank after its "#". A row of the wrong width is refused."""
        layout, count = self.layout, len(line.fields)
        if line.fields[0].startswith("#") and not layout.fit(line.fields, self._form):
            log.warning(f"{self.path}: took line {line.number} for a comment")
            return False
        may_be_short = layout.header is not None and self.separator != " "
        if count > layout.width or (count < layout.width and not may_be_short):
            wanted = f"at most {layout.width}" if layout.header else self._form.description
            raise self.error(line, f"has {count} field(s), and should have {wanted}")
        return True


@cache
def _ordinary_bytes(separator: str) -> bytes:
    """All but the bytes that shape a table: separators, newlines, quotes and comment marks."""
    special = f'{separator}\n\t"#'.encode()
    return bytes(byte for byte in range(256) if byte not in special)


def _csv_rows(texts: Iterable[str], separator: str, *, strict: bool) -> Any:
    """A ``csv.reader`` of some lines, for which a comment is an empty row."""
    texts = ("\n" if COMMENT.match(text) else text for text in texts)
    if separator == " ":
        texts = (text.replace("\t", " ") for text in texts)
    # Tab-separated files, such as Common Voice's, leave the quotes in their sentences open.
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    return csv.reader(
        texts, delimiter=separator, skipinitialspace=True, quoting=quoting, strict=strict
    )


def _first_lines(texts: Iterable[str], separator: str) -> list[Line]:
    """The first rows, as far as they can be read with this separator."""
    rows, lines = _csv_rows(texts, separator, strict=False), []
    with suppress(csv.Error):
        for row in rows:
            if fields := _tidy(row, separator):
                lines.append(Line(rows.line_num, fields))
            if len(lines) == _SAMPLE_ROWS:
                break
    return lines


def _tidy(row: Row, separator: str) -> Row:
    fields = [field.strip() for field in row]
    if separator == " ":  # Kaldi and NumPy print brackets around a vector
        fields = [field for field in fields if field not in ("[", "]")]
    while fields and not fields[-1]:
        fields.pop()
    if separator == "\t":
        return [x[1:-1].replace('""', '"') if _QUOTED.fullmatch(x) else x for x in fields]
    return fields
