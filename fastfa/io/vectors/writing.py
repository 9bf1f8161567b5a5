"""Write vectors as an .npz, or as a Kaldi archive."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.disk_arrays import Spool
from fastfa.errors import FastfaError, some
from fastfa.files import VECTORS, PathLike, check_writable, protecting_inputs, write_whole
from fastfa.io.kaldi.archives import check_key, is_index_of, write_ark
from fastfa.io.lists.labels import LABELS, Labels
from fastfa.io.npz import write_npz
from fastfa.io.vectors.arrays import (
    EXTRAS,
    LEAVE_ON_DISK,
    MALE,
    STANDARD_ARRAYS,
    first_values,
)


def _suffix(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".npz", ".ark", ".scp"):
        raise FastfaError(f"{path}: a file of vectors must end in .npz, .ark or .scp")
    return suffix


def _kaldi_files(path: Path) -> tuple[Path, Path | None, Path, Path]:
    """The archive that writing to ``path`` makes, its index if any, and the two files beside it.

    An old index of the archive is written anew, as its offsets would be those of other keys.
    """
    archive = path if _suffix(path) == ".ark" else path.with_suffix(".ark")
    index = path if _suffix(path) == ".scp" else path.with_suffix(".scp")
    with protecting_inputs(outside=False):
        has_index = index == path or (index.is_file() and is_index_of(index, archive))
    return (
        archive,
        index if has_index else None,
        path.with_suffix(".utt2speech"),
        path.with_suffix(EXTRAS),
    )


def check_vector_output(path: PathLike) -> None:
    """Refuse now an output of which any file cannot be written, or is an input."""
    check_writable(path, VECTORS)
    if _suffix(path) != ".npz":
        for file in filter(None, _kaldi_files(Path(path))):
            check_writable(file, VECTORS)


def write_vectors(
    path: PathLike,
    labels: Labels,
    batches: Iterable[Mapping[str, Array]],
    provenance: Mapping[str, Array],
) -> int:
    """Write batches as they come, so that they need not fit in memory, and count the recordings.

    A batch has the arrays of some recordings and, as ``rows``, their places in ``labels``.
    """
    spools: dict[str, Spool] = {}

    def keep(batch: Mapping[str, Array]) -> None:
        for name, values in batch.items():
            spool = spools.setdefault(name, Spool(LEAVE_ON_DISK // 4, Path(path).parent))
            spool.append(values if name == "rows" else np.asarray(values, "<f4"))

    def entries() -> Iterator[tuple[str, Array]]:
        for batch in batches:
            if "vectors" not in batch:
                keep(batch)
                continue
            keep({**batch, "vectors": first_values(batch["vectors"])})
            yield from zip(
                (labels.ids[row] for row in batch["rows"]), batch["vectors"], strict=True
            )

    is_archive = _suffix(path) != ".npz"
    if is_archive:
        for key in labels.ids:
            check_key(key)
        archive, index, durations, extras = _kaldi_files(Path(path))
        write_ark(archive, entries(), index)
    else:
        for batch in batches:
            keep(batch)
    labels = labels.subset(spools.pop("rows").finish())
    arrays = {name: spool.finish() for name, spool in spools.items()}
    if is_archive:
        _write_beside_archive(durations, extras, labels, arrays, provenance)
    else:
        _write_npz(path, labels, arrays, provenance)
    return len(labels)


def _write_npz(
    path: PathLike, labels: Labels, arrays: Mapping[str, Any], provenance: Mapping[str, Array]
) -> None:
    ids = np.array(labels.ids)
    if changed := [repr(x) for x, stored in zip(labels.ids, ids, strict=True) if x != stored]:
        raise FastfaError(f"{path} cannot hold the id(s) {some(changed)}: rename them")
    known = {name: np.array(x) for name in LABELS if any(x := getattr(labels, name))}
    if extras := [name for name in arrays if name.removeprefix(MALE) not in STANDARD_ARRAYS]:
        known["extras"] = np.array(extras)
    write_npz(path, {"ids": ids, **arrays, **known, **provenance})


def _write_beside_archive(
    durations: Path,
    extras: Path,
    labels: Labels,
    arrays: Mapping[str, Any],
    provenance: Mapping[str, Array],
) -> None:
    """An archive holds only the vectors. The seconds go in a text file, and the rest in an .npz."""
    durations.unlink(missing_ok=True)
    extras.unlink(missing_ok=True)
    if "seconds" in arrays:
        with write_whole(durations) as file:
            for name, value in zip(labels.ids, np.asarray(arrays["seconds"]).tolist(), strict=True):
                file.write(f"{name}\t{value:.7g}\n".encode())
    if provenance or arrays.keys() - {"vectors", "seconds"}:
        _write_npz(extras, labels, arrays, provenance)
