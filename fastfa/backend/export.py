"""Write a back end in the files that Kaldi or pyannote reads."""

import shlex

import numpy as np
from scipy import linalg

from fastfa.backend.chain import Chain, ChainBackend
from fastfa.backend.plda.simplified import PLDA
from fastfa.backend.protocol import Backend
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.kaldi.models import write_kaldi_backend
from fastfa.io.pyannote import PyannoteModel

_LEAST_VARIANCE = 1e-6  # between speakers, as pyannote divides by it
_LEAST_STEP = 1e-6  # from one variance to the next, as a share, so that pyannote keeps their order


def export_to_kaldi(backend: Backend, folder: PathLike) -> str:
    """Write mean.vec, transform.mat and plda. Returns the command that scores with them."""
    chain, plda = _portable(backend)
    matrix = np.column_stack([chain.matrix, chain.offset]) if chain.offset.any() else chain.matrix
    paths = write_kaldi_backend(
        folder, chain.mean, matrix, (plda.mean_, plda.projection_, plda.between_)
    )
    mean, transform, model = (shlex.quote(str(path)) for path in paths)
    norm, normalise = chain.length_norm, "ivector-normalize-length"
    programs = [
        normalise if norm.before_mean else None,
        f"ivector-subtract-global-mean {mean}",
        normalise if norm.after_mean and chain.offset.any() else None,
        f"transform-vec {transform}",
        normalise if norm.after_matrix else None,
    ]
    steps = "".join(f" | {program} ark:- ark:-" for program in programs if program)
    vectors = shlex.quote(f"ark:copy-vector ark:VECTORS ark:-{steps} |")
    options = f"--normalize-length={'true' if norm.in_plda else 'false'}"
    if norm.in_plda == "simple":
        options += " --simple-length-normalization=true"
    return f"ivector-plda-scoring {options} {model} {vectors} {vectors} TRIALS SCORES"


def export_to_pyannote(backend: Backend, folder: PathLike) -> None:
    """Write xvec_transform.npz and plda.npz."""
    if backend.reads_profile:
        raise FastfaError(
            "pyannote has no profiles: train a back end without them, `profile=False`"
        )
    chain, plda = _portable(backend)
    if chain.length_norm.in_plda:
        raise FastfaError("pyannote cannot normalise lengths as Kaldi does: train a PLDA instead")
    arrays = chain.mean, chain.matrix.T, -chain.offset, plda.mean_, plda.projection_, plda.between_
    PyannoteModel(*arrays).write(folder)


def _portable(backend: Backend) -> tuple[Chain, PLDA]:
    """A back end's chain, and a square PLDA that takes in its reduction and its unit of length."""
    if not isinstance(backend, ChainBackend) or backend.plda_ is None:
        raise FastfaError(f"{backend.describe()} cannot be exported: train a PLDA on plain vectors")
    chain = backend.exported_chain()
    mean, rows, variances = backend.plda_.mean_, backend.plda_.projection_, backend.plda_.between_
    if chain.reduction is not None:
        mean = chain.reduction.mean_ + np.linalg.pinv(chain.reduction.projection_) @ mean
        rows = rows @ chain.reduction.projection_
    if chain.length_norm.to_one:
        mean, rows = mean * np.sqrt(len(mean)), rows / np.sqrt(len(mean))
    rows = np.vstack([rows, linalg.null_space(rows).T])  # rows that carry no voice
    variances = np.pad(variances, (0, len(rows) - len(variances))).clip(min=_LEAST_VARIANCE)
    if not chain.length_norm.in_plda:
        slope = (1 - _LEAST_STEP) ** np.arange(len(variances))
        variances = np.minimum.accumulate(variances / slope) * slope
    return chain, PLDA.from_diagonal(mean, rows, variances)
