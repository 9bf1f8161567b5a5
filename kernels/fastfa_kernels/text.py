"""Split, number and format the fields of long text tables, held as bytes."""

import numpy as np

from fastfa_kernels.jit import Floats, Ints, kernel

_TAB, _LF, _CR, _SPACE, _QUOTE, _HASH, _MINUS, _DOT, _ZERO = b'\t\n\r "#-.0'


@kernel
def split_fields(text: Ints, separator: int, spans: Ints, widths: Ints) -> int:
    """Find the fields of each row of ``text``, which ends in a newline, and count the rows.

    ``spans[row, k]`` gets the start and end of field k, without blanks or quotes around it.
    ``widths[row]`` gets the number of fields up to the last that is not empty. A space as
    ``separator`` stands for any run of blanks. Empty rows and ``#`` comments are left out.
    """
    row, at, blanks = 0, 0, separator == _SPACE
    while at < len(text):
        column, width, comment = 0, 0, text[at] == _HASH
        while True:
            while text[at] == _SPACE or (text[at] == _TAB and separator != _TAB):
                at += 1
            start = at
            if text[at] == _QUOTE:
                at += 1
                while text[at] != _LF and (text[at] != _QUOTE or text[at + 1] == _QUOTE):
                    at += 2 if text[at] == _QUOTE else 1
            while True:
                byte = text[at]
                if byte == separator or (byte <= _CR and (byte in (_LF, _CR) or blanks)):
                    break
                at += 1
            end = at
            while end > start and text[end - 1] <= _SPACE:
                end -= 1
            if end - start > 1 and text[start] == _QUOTE and text[end - 1] == _QUOTE:
                start, end = start + 1, end - 1
            if column < spans.shape[1]:
                spans[row, column, 0], spans[row, column, 1] = start, end
            column += 1
            if end > start:
                width = column
            at += 1
            if byte in (_LF, _CR):
                break
        if width and not comment:
            widths[row] = width
            spans[row, column:] = 0
            row += 1
    return row


@kernel
def number_fields(text: Ints, spans: Ints) -> tuple[Ints, Ints]:
    """Give equal fields equal codes. Returns each row's code, and each code's first row."""
    size = 2
    while size < 2 * len(spans):
        size *= 2
    table = np.zeros(size, np.int32)
    codes, firsts = np.empty(len(spans), np.int32), np.empty(len(spans), np.int32)
    count = 0
    for row in range(len(spans)):
        field = text[spans[row, 0] : spans[row, 1]]
        digest = 0
        for byte in field:
            digest = digest * 33 + byte
        slot = (digest * 0x2545F4914F6CDD1D >> 32) & (size - 1)
        while table[slot]:
            first = firsts[table[slot] - 1]
            other = text[spans[first, 0] : spans[first, 1]]
            if len(other) == len(field):
                difference = 0
                for k in range(len(field)):
                    difference |= field[k] ^ other[k]
                if not difference:
                    break
            slot = (slot + 1) & (size - 1)
        if not table[slot]:
            firsts[count] = row
            count += 1
            table[slot] = count
        codes[row] = table[slot] - 1
    return codes, firsts[:count]


@kernel
def pad_fields(text: Ints, spans: Ints, padded: Ints) -> None:
    """Copy each field to the start of a row of ``padded``."""
    for row in range(len(spans)):
        for k in range(spans[row, 1] - spans[row, 0]):
            padded[row, k] = text[spans[row, 0] + k]


@kernel
def format_scores(names: Ints, edges: Ints, pairs: Ints, scores: Floats, out: Ints) -> int:
    """Write two names and a score with six decimals on each line, and return the bytes used.

    Name i, with its separator, is ``names[edges[i] : edges[i + 1]]``.
    """
    at = 0
    for row in range(len(scores)):
        for side in range(2):
            name = names[edges[pairs[side, row]] : edges[pairs[side, row] + 1]]
            target = out[at:]
            for k in range(len(name)):
                target[k] = name[k]
            at += len(name)
        value = np.int64(abs(scores[row]) * 1e6 + 0.5)
        if scores[row] < 0 and value:
            out[at] = _MINUS
            at += 1
        length, rest = 8, value // 10**7
        while rest:
            length, rest = length + 1, rest // 10
        for k in range(length):
            if k == 6:
                out[at + length - 1 - k] = _DOT
            else:
                out[at + length - 1 - k] = _ZERO + value % 10
                value //= 10
        out[at + length] = _LF
        at += length + 1
    return at
