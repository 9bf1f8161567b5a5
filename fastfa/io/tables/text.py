"""Read UTF-8 text a block of lines at a time."""

import io
import re
from collections.abc import Iterator
from typing import TextIO

from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary

MAX_LINE = 2**24
BLOCK = 2**16  # characters: the fields of this many stay in the processor's cache

# Without the blank, "#" may start a name. Excel's "sep=;" line is a comment too.
COMMENT = re.compile(r"[ \t]*(#+(\s|$)|sep=.$)")
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


def open_text(path: PathLike) -> TextIO:
    """Open a file for ``read_block``."""
    return io.TextIOWrapper(open_binary(path), "utf-8-sig", "surrogateescape")


def read_block(file: TextIO, path: PathLike, first_line: int, longest: int = MAX_LINE) -> str:
    """The next lines, each with its newline, or "" at the end."""
    text = file.read(BLOCK) + file.readline(longest)
    if len(text) >= longest:
        raise FastfaError(f"{path} has a line of over {longest} characters: it is not a list")
    if ("\0" in text or not text.isascii()) and (found := _NOT_UTF8.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise FastfaError(f"{path}, line {line} is not UTF-8 text: save it as UTF-8")
    return text if not text or text.endswith("\n") else text + "\n"


def read_text(path: PathLike, most: int) -> str:
    """All of a file that has up to so many characters."""
    blocks, line = list[str](), 1
    with open_text(path) as file:
        while text := read_block(file, path, line, longest=most):
            blocks.append(text)
            line += text.count("\n")
            if len(blocks) * BLOCK > most:
                raise FastfaError(f"{path} has over {most} characters, the limit: cut it in parts")
    return "".join(blocks)


def read_lines(path: PathLike, strip: str | None = None) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a comment, after its place for messages."""
    number, place = 0, f"{path}, line "
    with open_text(path) as file:
        while text := read_block(file, path, number + 1):
            for line in text[:-1].split("\n"):
                number += 1
                if line.strip() and not COMMENT.match(line):
                    yield f"{place}{number}", line.strip(strip)


def words_in(line: str, most_splits: int = -1) -> list[str]:
    """Split a line at blanks and tabs. Other scripts' spaces may be part of a name."""
    if line.isascii():
        return line.split(maxsplit=most_splits)
    return re.split("[ \t]+", line.strip(" \t"), maxsplit=max(most_splits, 0))
