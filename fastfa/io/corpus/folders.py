"""Walk a folder of recordings."""

import os
from collections.abc import Iterator

from fastfa.errors import FastfaError
from fastfa.files import PathLike


def files_below(
    folder: PathLike, prefix: str = "", ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder's files, after its relative path. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        entries = [x for x in os.scandir(folder) if not x.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise FastfaError(f"cannot list {folder}: {error.strerror}") from None
    yield prefix, [entry for entry in entries if not entry.is_dir()]
    for entry in filter(os.DirEntry.is_dir, entries):
        yield from files_below(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
