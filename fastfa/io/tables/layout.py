"""Work out what a table's columns mean, from its header or else from what they hold."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from fastfa.io.lists.names import without_suffix

Row = list[str]

_HEADER_WITHIN = 10  # rows; those above it are a title
_NEVER_A_HEADING = re.compile(r"nontarget|[-+]?\d+\.\d+")


class Fit(IntEnum):
    """How well a field suits a role. "1" may be a label, a score or a name, so it is weak."""

    NONE = 0
    WEAK = 1
    STRONG = 2


@dataclass(frozen=True)
class Form:
    """What one kind of table may look like. A role, such as "enrol", is a column's meaning.

    Attributes
    ----------
    description
        What a row should be, for messages.
    headings
        For each role, patterns for its heading in lower case and without punctuation. Where
        several columns match, the earlier pattern wins.
    required
        The roles that a header must name.
    orders
        The roles of the columns in a table without a header, likeliest first. "" is ignored.
    fits
        For the roles that are not free text, how well a field suits each.
    headed_fits
        The same below a heading, for roles whose fields may then take more forms.
    is_data
        For tables with any number of columns: tells a row of data from a title or a header, given
        the table's usual width.
    """

    description: str
    headings: Mapping[str, Sequence[str]]
    required: Sequence[str]
    orders: Sequence[Sequence[str]] = ()
    fits: Mapping[str, Callable[[str], Fit]] = field(default_factory=dict)
    headed_fits: Mapping[str, Callable[[str], Fit]] = field(default_factory=dict)
    is_data: Callable[[Row, int], bool] | None = None


@dataclass(frozen=True)
class Layout:
    """One reading of a table.

    Attributes
    ----------
    columns
        The column of each role.
    header, header_row
        The headings, if there are any, and the last row above the data.
    evidence
        Readings are compared by this, and the greatest is taken.
    ambiguous
        Whether another order of the columns fits as well.
    """

    columns: Mapping[str, int]
    width: int
    header: Row | None = None
    header_row: int = -1
    evidence: tuple[int, ...] = ()
    ambiguous: bool = False

    def fit(self, row: Row, form: Form) -> int:
        """0 if a row does not suit this layout, and otherwise the more the better it does."""
        least = self.width if self.header is None else 1 + max(self.columns.values())
        if not least <= len(row) <= self.width:
            return 0
        fits = [form.fits[role](row[k]) for role, k in self.columns.items() if role in form.fits]
        return 0 if Fit.NONE in fits else 1 + fits.count(Fit.STRONG)


def matching_columns(header: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The columns whose headings match, the best first."""
    plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in header]
    found = (k for pattern in patterns for k, x in enumerate(plain) if re.fullmatch(pattern, x))
    return list(dict.fromkeys(found))


def roles_in(header: Sequence[str], form: Form, below: Sequence[Row] = ()) -> dict[str, int]:
    """The column of each role that a header names, given any rows below it."""
    columns: dict[str, int] = {}
    for role, patterns in form.headings.items():
        free = [k for k in matching_columns(header, patterns) if k not in columns.values()]
        if role in form.fits:  # a heading as vague as "type" counts only if its fields fit
            certain = matching_columns(header, patterns[:1])
            fit = form.headed_fits.get(role, form.fits[role])
            free = [k for k in free if k in certain or _holds(below, k, fit)]
        if free:
            columns[role] = free[0]
    return columns


def find_layout(rows: Sequence[Row], form: Form) -> Layout:
    """The layout that suits the first rows of a table best."""
    if form.is_data and rows:
        return _from_rows_above_data(rows, form, form.is_data)
    return _from_header(rows, form) or _from_fields(rows, form)


def _from_rows_above_data(
    rows: Sequence[Row], form: Form, is_data: Callable[[Row, int], bool]
) -> Layout:
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    above = rows[: next((k for k, row in enumerate(rows) if is_data(row, width)), 0)]
    # R gives its column of row names no heading.
    headers = [[""] * (width - len(row)) + row for row in above if 0 <= width - len(row) <= 1]
    if not headers:
        return Layout({}, width, None, len(above) - 1)
    header = max(reversed(headers), key=lambda row: len(roles_in(row, form)))
    return Layout(roles_in(header, form), width, header, len(above) - 1)


def _from_header(rows: Sequence[Row], form: Form) -> Layout | None:
    for number, header in enumerate(rows[:_HEADER_WITHIN]):
        below = rows[number + 1 :]
        columns = roles_in(header, form, below)
        if not all(role in columns for role in form.required):
            continue
        # Recordings may be called "enrol" or "test": then the row is data.
        names = {header[columns[role]] for role in form.required}
        if len(names) < len(form.required) or any(names.intersection(row) for row in below):
            continue
        if not any(without_suffix(x) != x or _NEVER_A_HEADING.fullmatch(x) for x in header):
            return Layout(columns, len(header), header, number, evidence=(2,))
    return None


def _holds(rows: Sequence[Row], column: int, fit: Callable[[str], Fit]) -> bool:
    """Whether most of a column's fields suit a role."""
    fields = [row[column] for row in rows if column < len(row) and row[column]]
    return 2 * sum(bool(fit(text)) for text in fields) > len(fields)


def _from_fields(rows: Sequence[Row], form: Form) -> Layout:
    readings = []
    evidence: tuple[int, ...]
    for order in form.orders:
        layout = Layout({role: k for k, role in enumerate(order) if role}, len(order))
        fits = [layout.fit(row, form) for row in rows]
        fitting = len(fits) - fits.count(0)
        if 2 * fitting > len(rows):
            evidence = (1, len(layout.columns), fitting, sum(fits) - fitting)
        else:  # the reading that will give the most useful message
            evidence = (0, sum(len(row) == len(order) for row in rows), fitting)
        readings.append(replace(layout, evidence=evidence))
    best = max(readings, key=lambda layout: layout.evidence, default=Layout({}, 0))
    # Two orders may both rest on nothing but ones and zeros, and put the label elsewhere.
    rivals = {x.columns.get("label") for x in readings if x.evidence == best.evidence}
    weak = best.evidence[:1] == (1,) and not best.evidence[-1]
    return replace(best, ambiguous=weak and len(rivals) > 1)
