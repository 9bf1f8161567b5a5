"""Text tables of millions of rows, separated by blanks, tabs, commas or semicolons."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from fastfa.base import Array
from fastfa.compute.arrays import join_rows
from fastfa.compute.threads import thread_map
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike, read_utf8
from fastfa.io.names import without_suffix
from fastfa_kernels import text as kernels

log = logging.getLogger(__name__)

MAX_LINE = 2**16
MAX_COLUMNS = 64
_MAX_NUMBER = 64
_BLOCK = 2**23
_HEADER_WITHIN = 10


@dataclass
class _Block:
    start: int  # in the file's bytes
    text: Array
    spans: Array  # (rows, columns, 2)
    widths: Array  # (rows,)

    def field(self, row: int, column: int) -> str:
        start, end = self.spans[row, column]
        return self.text[start:end].tobytes().decode().replace('""', '"')


class Table:
    """The rows of a file, and the meaning of its columns if it has a header.

    ``roles`` maps each role to a pattern for its names in a header, which are compared in
    lower case and without punctuation. A header is a row near the top that names the first two
    roles; what stands above it is a title. ``usual`` is the most columns without a header.
    """

    def __init__(self, path: PathLike, roles: Mapping[str, str], usual: int) -> None:
        self.path = path
        self._data = read_utf8(path)
        if b"\0" in self._data:
            raise FastfaError(f"{path} is not UTF-8 text: save it as UTF-8")
        if not self._data.endswith(b"\n"):
            self._data += b"\n"
        if self._data.find(b"\n") == len(self._data) - 1:
            self._data = self._data.replace(b"\r", b"\n")
        lines = self._data[:MAX_LINE].decode(errors="ignore").splitlines()
        sample = list(islice((x for x in lines if x.strip(" \t,;") and x[0] != "#"), 100))
        self._separator = _separator(sample, usual)
        mark = self._separator.strip(" ") or None
        seen = max((len(line.split(mark)) for line in sample), default=0)
        self._capacity = min(max(usual, seen), MAX_COLUMNS)
        blocks = thread_map(self._split, pairwise(self._block_edges()))
        self._blocks = [block for block in blocks if len(block.widths)]
        if not self._blocks:
            raise FastfaError(f"{path} is empty")
        self.columns = self._take_header(roles)
        self._widths = join_rows([block.widths for block in self._blocks])
        if not len(self):
            raise FastfaError(f"{path} has a header and no rows")

    def __len__(self) -> int:
        return len(self._widths)

    def usual_width(self) -> int:
        """The number of fields in most of the first rows."""
        return int(np.bincount(self._widths[: 10**5]).argmax())

    def require(self, width: int, form: str) -> None:
        """Refuse a row that lacks a column of the header or, with none, has not ``width``."""
        if self.columns:
            wrong = (self._widths <= max(self.columns.values())) | (self._widths > self._named)
        else:
            wrong = self._widths != width
        if wrong.any():
            row = int(wrong.argmax())
            hint = " If it is a title, delete it or start it with #" if row < 3 else ""
            raise self.error(row, f"has {self._widths[row]} field(s), and should be {form}.{hint}")

    def error(self, row: int, problem: str) -> FastfaError:
        """An error that quotes a row and gives its line number."""
        for block in self._blocks:
            if row < len(block.widths):
                break
            row -= len(block.widths)
        at = block.start + int(block.spans[row, 0, 0])
        line = self._data[self._data.rfind(b"\n", 0, at) + 1 : self._data.find(b"\n", at)]
        number = self._data.count(b"\n", 0, at) + 1
        return FastfaError(f"{self.path}, line {number}: {line.decode().strip()[:200]!r} {problem}")

    def sample(self, column: int) -> list[str]:
        """The first thousand or so fields of a column."""
        block = self._blocks[0]
        return [block.field(row, column) for row in range(min(len(block.widths), 1000))]

    def words(self, column: int, known: dict[str, int] | None = None) -> tuple[list[str], Array]:
        """A column's distinct values, and each row's index into them. ``known`` is extended."""
        known = {} if known is None else known

        def number(block: _Block) -> tuple[Array, Array]:
            codes, firsts = kernels.number_fields(block.text, block.spans[:, column])
            return codes, block.spans[firsts, column].astype(np.int64) + block.start

        # First within each block, then across them, so that Python sees each value only once.
        local, distinct = zip(*thread_map(number, self._blocks), strict=True)
        spans = np.concatenate(distinct)
        shared, firsts = kernels.number_fields(np.frombuffer(self._data, np.uint8), spans)
        values = (self._data[a:b].decode().replace('""', '"') for a, b in spans[firsts].tolist())
        final = np.array([known.setdefault(x, len(known)) for x in values], np.int32)[shared]
        lookups = np.split(final, np.cumsum([*map(len, distinct)]))
        codes = join_rows(thread_map(lambda k: lookups[k].take(local[k]), range(len(local))))
        if "" in known:
            raise self.error(int(np.argmax(codes == known[""])), "has an empty field: fill it in")
        return list(known), codes

    def numbers(self, column: int) -> Array:
        """A column as floats, with NaN for a field that is not a number."""
        return np.concatenate([self._numbers(block, column) for block in self._blocks])

    def _numbers(self, block: _Block, column: int) -> Array:
        spans = block.spans[:, column]
        spans = np.where(np.diff(spans) > _MAX_NUMBER, 0, spans)
        padded = np.zeros((len(spans), np.diff(spans).max(initial=1)), np.uint8)
        kernels.pad_fields(block.text, spans, padded)
        if self._separator != "," and not (padded == ord(".")).any():
            padded[padded == ord(",")] = ord(".")  # a spreadsheet's decimal comma
        padded[padded == ord("_")] = ord("?")  # Python would read the id 1_2 as twelve
        fields = padded.view(f"S{padded.shape[1]}")[:, 0]
        try:
            with np.errstate(over="ignore"):
                return fields.astype(float)
        except ValueError:
            return np.array([_number(field) for field in fields.tolist()])

    def _block_edges(self) -> list[int]:
        edges = [0]
        while edges[-1] < len(self._data):
            start = min(edges[-1] + _BLOCK, len(self._data) - 1)
            end = self._data.find(b"\n", start, start + MAX_LINE)
            if end < 0:
                raise FastfaError(f"{self.path} has a line of over {MAX_LINE} bytes: not a list")
            edges.append(end + 1)
        return edges

    def _split(self, edges: tuple[int, int]) -> _Block:
        start, end = edges
        text = np.frombuffer(self._data, np.uint8, end - start, start)
        most = np.count_nonzero(text <= ord("\r")) + 1
        spans, widths = np.empty((most, self._capacity, 2), np.int32), np.empty(most, np.int32)
        rows = kernels.split_fields(text, ord(self._separator), spans, widths)
        return _Block(start, text, spans[:rows], widths[:rows])

    def _take_header(self, roles: Mapping[str, str]) -> dict[str, int]:
        block = self._blocks[0]
        for row, width in enumerate(block.widths[:_HEADER_WITHIN]):
            cells = [block.field(row, k) for k in range(min(width, self._capacity))]
            found: dict[str, int] = {}
            for column, cell in enumerate(cells):
                name = re.sub(r"[\W_]", "", cell.lower())
                for role in roles:
                    if role not in found and re.fullmatch(roles[role], name):
                        found[role] = column
                        break
            needed = [found.get(role) for role in list(roles)[:2]]
            names = {cells[column] for column in needed if column is not None}
            files = any(without_suffix(cell) != cell for cell in cells)
            if len(names) == 2 and not files and not self._used_below(row, names):
                if (block.widths[:row] == width).any():
                    log.warning(f"{self.path}: took the {row} line(s) above its header for a title")
                block.spans, block.widths = block.spans[row + 1 :], block.widths[row + 1 :]
                self._named = width
                return found
        return {}

    def _used_below(self, row: int, names: set[str]) -> bool:
        """Recordings may be called "enrol" or "test": then the row is data, not a header."""
        return any(names.intersection(self.sample(k)[row + 1 :]) for k in range(self._capacity))


def _separator(lines: list[str], usual: int) -> str:
    def in_most(mark: str) -> bool:
        return 2 * sum(mark in line for line in lines) >= max(len(lines), 1)

    if in_most("\t"):
        widths = {len(line.split()) for line in lines}
        mixed = any(len(line.split()) != len(line.split("\t")) for line in lines)
        return " " if mixed and len(widths) == 1 and max(widths) <= usual else "\t"
    return next((mark for mark in ";,|" if in_most(mark)), " ")


def _number(field: bytes) -> float:
    try:
        return float(field)
    except ValueError:
        return np.nan
