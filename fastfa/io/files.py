"""Open files for reading, and write them whole or not at all."""

import codecs
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fastfa.errors import FastfaError

PathLike = str | os.PathLike[str]

# Files and folders that exist only while work is under way.
temporaries: set[Path] = set()


def remove_temporaries(*paths: Path) -> None:
    """Remove these temporary files and folders or, with none given, all of them."""
    for path in paths or list(temporaries):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()
        temporaries.discard(path)


def open_binary(path: PathLike) -> BinaryIO:
    """Open a file for reading, or say why that failed."""
    try:
        return open(path, "rb")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise FastfaError(f"cannot read {path}: {reason}. Check the path") from None


def read_utf8(path: PathLike) -> bytes:
    """The bytes of a UTF-8 file, without a byte order mark."""
    with open_binary(path) as file:
        data = file.read().removeprefix(codecs.BOM_UTF8)
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FastfaError(f"{path}, line {line} is not UTF-8 text: save it as UTF-8") from None
    return data


def read_lines(path: PathLike) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a ``#`` comment, after its place for messages."""
    for number, line in enumerate(read_utf8(path).decode().splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield f"{path}, line {number}", line


def check_writable(path: PathLike) -> None:
    """Fail now, rather than after long work, if the file cannot be written."""
    path = Path(path)
    if path.is_dir():
        raise FastfaError(f"cannot write {path}: it is a folder. Name a file")
    if not path.parent.is_dir():
        raise FastfaError(f"cannot write {path}: make the folder {path.parent} first")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise FastfaError(f"cannot write {path}: permission denied. Choose another place")


@contextmanager
def write_whole(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write to a temporary file that replaces ``path`` only when the block succeeds."""
    own_stream = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
    if own_stream or (os.path.exists(path) and not os.path.isfile(path)):  # a pipe or a device
        with open(path, "ab") as stream:
            yield stream
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    temporaries.add(partial)
    try:
        with open(partial, "xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise FastfaError(
            f"cannot write {path}: {error.strerror or error}. Any earlier file there is unchanged"
        ) from None
    finally:
        remove_temporaries(partial)
