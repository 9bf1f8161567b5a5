"""Vectors in Kaldi's archives, with the files that fastfa writes beside them."""

from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.disk_arrays import row_slices
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.kaldi.archives import read_ark, read_binary_integers, read_scp, read_script
from fastfa.io.lists.labels import Labels
from fastfa.io.tables.fields import parse_numbers
from fastfa.io.vectors.arrays import (
    EXTRAS,
    SIZES,
    Arrays,
    check_sizes,
    first_values,
    is_provenance,
    some_rows,
)
from fastfa.io.vectors.numpy_files import read_npz_vectors, stacked

# The index in a data folder, as Kaldi's recipes, WeSpeaker and ESPnet name it.
INDEXES = ("xvector.scp", "ivector.scp", "embedding.scp", "embeddings.scp")


def read_kaldi_vectors(path: Path, only: Container[str] | None) -> Arrays:
    """Read an .ark or an .scp."""
    read = read_ark if path.suffix.lower() == ".ark" else read_scp
    if not (arrays := stacked(read(path, only), path)):
        return {}
    if (sidecar := path.with_suffix(".utt2speech")).exists():
        texts = {key: text for _, key, text in read_script(sidecar, set(arrays["ids"]))}
        arrays["seconds"] = _numbers_for(arrays["ids"], texts, sidecar, "seconds")
    if is_named_as_means(path) and (sidecar := path.with_name("num_utts.ark")).exists():
        arrays[SIZES] = read_num_utts(sidecar, arrays["ids"])
    return _beside_archive(path, arrays) | arrays


def is_named_as_means(path: PathLike) -> bool:
    """Whether a file has the name that Kaldi's recipes give to speakers' mean vectors."""
    return Path(path).name.startswith("spk_")


def read_num_utts(path: PathLike, ids: Sequence[str], unneeded: Iterable[str] = ()) -> Array:
    """The number of recordings that each id is the mean of. ``unneeded`` ids may lack a line."""
    texts = read_binary_integers(path)
    if not texts:
        column = Labels.of(ids, "the means").column_from(path, "count", partial=True)
        texts = {name: text for name, text in zip(ids, column, strict=True) if text}
    sizes = _numbers_for(ids, dict.fromkeys(unneeded, "1") | texts, path, "count")
    check_sizes(sizes, path)
    return sizes


def _numbers_for(ids: Sequence[str], texts: Mapping[str, str], path: PathLike, what: str) -> Array:
    values = parse_numbers([texts.get(key, "") for key in ids]).astype(np.float32)
    if missing := [ids[row] for row in np.flatnonzero(np.isnan(values)).tolist()]:
        raise FastfaError(
            f"{path} has no {what} for {some(missing)}: give each a line with a number"
        )
    return values


def _beside_archive(path: Path, arrays: Mapping[str, Any]) -> Arrays:
    """The other arrays of an archive's vectors, unless another program has changed those since."""
    if not (beside := path.with_suffix(EXTRAS)).exists():
        return {}
    extras = read_npz_vectors(beside, None)
    known = {name: row for row, name in enumerate(extras["ids"])}
    if not all(name in known for name in arrays["ids"]):
        return {}
    provenance = {name: extras.pop(name) for name in list(extras) if is_provenance(name)}
    extras = some_rows(extras, np.array([known[name] for name in arrays["ids"]]))
    checks = [first_values(arrays["vectors"][rows]) for rows in row_slices(arrays["vectors"])]
    is_same = np.allclose(np.concatenate(checks), extras["vectors"], 1e-4, 1e-6)
    return extras | provenance if is_same else {}
