"""Open files for reading, and write them whole or not at all."""

import glob
import os
import secrets
import shutil
import time
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from fastfa.errors import FastfaError

PathLike = str | os.PathLike[str]

MODEL, VECTORS, GALLERY = "a model", "vectors", "a gallery"  # kinds of output
USUAL_AUDIO = frozenset("wav wave flac ogg oga opus mp3 sph aif aiff au caf w64 rf64".split())
OTHER_AUDIO = frozenset("m4a m4b aac wma amr webm mka mp4 3gp shn wv1 wv2".split())
AUDIO = USUAL_AUDIO | OTHER_AUDIO

_TRIES_ON_WINDOWS = 30

# Files and folders that exist only while work is under way.
temporaries: set[Path] = set()
_inputs: ContextVar[tuple[set[str], ...]] = ContextVar("fastfa_inputs", default=())


def remove_temporaries(*paths: Path) -> None:
    """Remove these temporary files and folders or, with none given, all of them."""
    for path in paths or list(temporaries):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()
        temporaries.discard(path)


@contextmanager
def protecting_inputs(*, outside: bool = True) -> Iterator[set[str]]:
    """Note each file that the block opens, so that ``check_writable`` refuses it as an output.

    If ``outside``, an enclosing block protects them too.
    """
    inputs: set[str] = set()
    token = _inputs.set((*_inputs.get(), inputs) if outside else (inputs,))
    try:
        yield inputs
    finally:
        _inputs.reset(token)


def note_inputs(paths: Collection[str]) -> None:
    """Protect files that the run will read later, or on other machines."""
    for inputs in _inputs.get():
        inputs.update(paths)


def open_binary(path: PathLike) -> BinaryIO:
    """Open a file for reading, or say why that failed."""
    note_inputs([os.path.abspath(path)])
    try:
        return open(path, "rb")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise FastfaError(f"cannot read {path}: {reason}. Check the path") from None


def file_stamp(path: PathLike) -> tuple[int, ...]:
    """Numbers that change whenever a file does, even if its date is then set back.

    Windows keeps no time of the last change, so there a part of the content stands for it.
    """
    status = os.stat(path)
    if os.name != "nt":
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    with open_binary(path) as file:
        file.seek(status.st_size // 2)
        return status.st_size, status.st_mtime_ns, zlib.crc32(file.read(4096))


def check_writable(path: PathLike, kind: str = "") -> None:
    """Fail now, rather than after long work, if the file cannot be written or is an input.

    A file that ``_precious_kind`` names is replaced only by one of the same ``kind``.
    """
    path = Path(path)
    if path.is_dir():
        raise FastfaError(f"cannot write {path}: it is a folder. Name a file")
    if not path.parent.is_dir():
        raise FastfaError(f"cannot write {path}: make the folder {path.parent} first")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise FastfaError(f"cannot write {path}: permission denied. Choose another place")
    if path.is_file():
        output = path.stat()
        for name in set().union(*_inputs.get()):
            if os.path.exists(name) and os.path.samestat(output, os.stat(name)):
                raise FastfaError(f"{path} is an input, and would be lost: choose another output")
        if (old := _precious_kind(path)) not in ("", kind):
            raise FastfaError(f"{path} holds {old}, which would be lost: choose another output")


def _precious_kind(path: Path) -> str:
    """What a file holds, if it is one that took work to get: as when ``-o`` lacks its own name."""
    if not path.stat().st_size:
        return ""
    if path.suffix.lower()[1:] in AUDIO:
        return "audio"
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "header.npy" in names:
            return MODEL
        return GALLERY if "gallery.npy" in names else VECTORS
    return VECTORS if path.suffix.lower() in (".npy", ".ark") else ""


def output_folder(folder: PathLike, names: Collection[str]) -> list[Path]:
    """Make a folder, and check that files of these names can be written in it."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FastfaError(f"cannot make the folder {folder}: {error.strerror}") from None
    paths = [Path(folder, name) for name in names]
    for path in paths:
        check_writable(path, VECTORS)  # any .npz of arrays counts as that
    return paths


def places_for(written: str, listed_in: PathLike) -> Iterator[Path]:
    """Where a listed path may lie: from here, as Kaldi takes it, or from the list's folders."""
    yield Path(written).absolute()
    for folder in Path(os.path.abspath(listed_in)).parents:
        yield folder / written


def find_listed(written: str, listed_in: PathLike) -> str:
    """The first of a listed file's ``places_for`` that exists, or else the first."""
    if os.path.isabs(written):
        return written
    found = next(filter(os.path.exists, places_for(written, listed_in)), None)
    return os.path.abspath(found or written)


@contextmanager
def write_whole(
    path: PathLike, *, durable: bool = True, private: bool = False
) -> Iterator[BinaryIO]:
    """Write to a temporary file that replaces ``path`` only when the block succeeds.

    A new file that is ``private`` can be read by its owner alone.
    """
    own_stream = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
    if own_stream or (os.path.exists(path) and not os.path.isfile(path)):  # a pipe or a device
        with open(path, "ab") as stream:
            yield stream
        return
    target = Path(path).resolve()
    partial = target.with_name(_partial_name(target, secrets.token_hex(4)))
    temporaries.add(partial)
    mode = 0o600 if private or target.exists() else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if target.exists():
                _copy_access(target, partial)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace(partial, target)
    except OSError as error:
        raise FastfaError(
            f"cannot write {path}: {error.strerror or error}. Any earlier file there is unchanged"
        ) from None
    finally:
        remove_temporaries(partial)


def _partial_name(target: Path, token: str) -> str:
    return f".{target.name[:100]}.{token}.partial"


def _copy_access(source: Path, target: Path) -> None:
    """Give a file another's permissions and, as far as this user may, its group and its owner."""
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    target.chmod(status.st_mode)


def _replace(source: Path, target: Path) -> None:
    """Windows cannot replace a file while someone reads it, so there this waits a little."""
    for _ in range(_TRIES_ON_WINDOWS if os.name == "nt" else 0):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.1)
    source.replace(target)


@contextmanager
def only_writer(path: PathLike) -> Iterator[None]:
    """Wait until no other thread or process is in such a block for this file, and keep them out.

    Anything that a killed writer left of the file is removed.
    """
    from filelock import FileLock  # slow to import

    target = Path(path).resolve()
    lock = FileLock(target.with_name(f".{target.name[:100]}.lock"), mode=0o666)
    try:
        if not target.parent.is_dir():  # or the lock would make it
            check_writable(path)
        lock.acquire()
    except OSError as error:
        raise FastfaError(
            f"cannot lock {path} ({error.strerror}): its folder must be writable"
        ) from None
    try:
        pattern = glob.escape(_partial_name(target, "\0")).replace("\0", "?" * 8)
        for leftover in target.parent.glob(pattern):
            remove_temporaries(leftover)
        yield
    finally:
        lock.release()
