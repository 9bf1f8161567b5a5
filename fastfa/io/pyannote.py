"""The two files in which pyannote keeps the PLDA of its VBx clustering."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fastfa.base import Array, as_array
from fastfa.errors import FastfaError
from fastfa.files import PathLike, output_folder
from fastfa.io.npz import read_npz, write_npz

_FILES = {"xvec_transform.npz": ("mean1", "lda", "mean2"), "plda.npz": ("mu", "tr", "psi")}


class PyannoteModel(NamedTuple):
    """pyannote's arrays, under its names. ``NormalisedPLDA`` says how they are applied."""

    mean1: Array  # (D,)
    lda: Array  # (D, Q)
    mean2: Array  # (Q,)
    mu: Array  # (Q,)
    tr: Array  # (Q, Q)
    psi: Array  # (Q,)

    @classmethod
    def read(cls, folder: PathLike) -> Self:
        """Read a folder with both files, or the pipeline's folder that has them in ``plda``."""
        root, arrays = Path(folder), dict[str, Array]()
        if (root / "plda/plda.npz").is_file():
            root /= "plda"
        for name, keys in _FILES.items():
            if not (root / name).is_file():
                raise FastfaError(f"{folder} should be a folder with {' and '.join(_FILES)}")
            found = read_npz(root / name, "one of pyannote's files")
            if lacking := [key for key in keys if key not in found]:
                raise FastfaError(f"{root / name} lacks the array {lacking[0]}: copy it again")
            arrays |= {key: found[key] for key in keys}
        size, reduced = as_array(arrays["lda"], f"lda in {root}", "D", "Q").shape
        shapes = {"mean1": (size,), "lda": (size, reduced), "tr": (reduced, reduced)}
        model = cls(
            **{
                k: as_array(x, f"{k} in {root}", *shapes.get(k, (reduced,)))
                for k, x in arrays.items()
            }
        )
        if not reduced or model.psi.min() <= 0:
            raise FastfaError(f"psi in {root} must be above 0: it is damaged")
        return model

    def write(self, folder: PathLike) -> None:
        """Write both files, and make their folder if need be."""
        for path, keys in zip(output_folder(folder, _FILES), _FILES.values(), strict=True):
            write_npz(path, {key: np.ascontiguousarray(getattr(self, key)) for key in keys})
