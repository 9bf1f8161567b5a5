"""Kaldi's UBMs, i-vector extractors and PLDAs."""

import shlex
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastfa.base import Array, as_array
from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary, output_folder, write_whole
from fastfa.io.kaldi_objects import KaldiReader


@contextmanager
def _reading(path: PathLike) -> Iterator[KaldiReader]:
    with open_binary(path) as file:
        reader = KaldiReader(file, path)
        reader.begin()
        yield reader


def read_kaldi_plda(path: PathLike) -> tuple[Array, Array, Array]:
    """Read a PLDA model: its mean, its transform and its between-speaker variances."""
    with _reading(path) as reader:
        reader.expect("<Plda>")
        mean, transform, between = reader.array(), reader.array(), reader.array()
        reader.expect("</Plda>")
    return mean, transform, between


def read_kaldi_gmm(path: PathLike) -> tuple[Array, Array, Array]:
    """Read a GMM: its weights, its precisions times its means, and those precisions.

    They are (C, F) for a diagonal model, and (C, F, F) for a full one.
    """
    with _reading(path) as reader:
        opening = reader.expect("<DiagGMM>", "<DiagGMMBegin>", "<FullGMM>", "<FullGMMBegin>")
        if reader.expect("<WEIGHTS>", "<GCONSTS>") == "<GCONSTS>":
            reader.array()
            reader.expect("<WEIGHTS>")
        weights = reader.array()
        reader.expect("<MEANS_INVVARS>", "<MEANS_INVCOVARS>")
        scaled_means = reader.array()
        reader.expect("<INV_VARS>", "<INV_COVARS>")
        is_full = opening.startswith("<Full")
        precisions = reader.stack(len(weights), reader.symmetric) if is_full else reader.array()
        reader.expect("</DiagGMM>", "<DiagGMMEnd>", "</FullGMM>", "<FullGMMEnd>")
    return weights, scaled_means, precisions


def read_kaldi_extractor(path: PathLike) -> tuple[Array, Array, float]:
    """Read an i-vector extractor: M (C, F, J), its precisions (C, F, F) and its prior offset."""
    with _reading(path) as reader:
        reader.expect("<IvectorExtractor>")
        reader.expect("<w>")
        if reader.array().size:
            raise FastfaError(
                f"{path} was trained with --use-weights=true, which fastfa does not implement: "
                "Kaldi's speaker recipes train without it"
            )
        reader.expect("<w_vec>")
        reader.array()
        reader.expect("<M>")
        count = reader.count()
        loadings = reader.stack(count, reader.array)
        reader.expect("<SigmaInv>")
        precisions = reader.stack(count, reader.symmetric)
        reader.expect("<IvectorOffset>")
        offset = reader.number()
        reader.expect("</IvectorExtractor>")
    loadings = as_array(loadings, f"M in {path}", count, "F", "J")
    dim = loadings.shape[1]
    precisions = as_array(precisions, f"SigmaInv in {path}", count, dim, dim)
    return loadings, precisions, float(as_array(offset, f"the prior offset in {path}"))


class KaldiModel(NamedTuple):
    """A back end as Kaldi's programs apply it.

    Attributes
    ----------
    mean, transform
        The transform may have an offset as its last column.
    plda
        Its mean, its square transform, and its between-speaker variances.
    normalisations
        Whether lengths are normalised at the start, after the mean, after the transform, and by
        the PLDA.
    simple_length_norm
        Whether the PLDA does so with --simple-length-normalization.
    """

    mean: Array
    transform: Array
    plda: tuple[Array, Array, Array]
    normalisations: tuple[bool, bool, bool, bool]
    simple_length_norm: bool = False

    def write(self, folder: PathLike) -> str:
        """Write mean.vec, transform.mat and plda. Returns the command that scores with them."""
        mean, transform, plda = output_folder(folder, ("mean.vec", "transform.mat", "plda"))
        contents = {
            mean: _binary(self.mean),
            transform: _binary(self.transform),
            plda: b"<Plda> " + b"".join(map(_binary, self.plda)) + b"</Plda> ",
        }
        for path, content in contents.items():
            with write_whole(path) as file:
                file.write(b"\0B" + content)
        return self._command(*(shlex.quote(str(Path(path))) for path in contents))

    def _command(self, mean: str, transform: str, plda: str) -> str:
        steps = ["copy-vector ark:VECTORS ark:-"]
        for step, normalises in zip(
            [None, f"ivector-subtract-global-mean {mean}", f"transform-vec {transform}"],
            self.normalisations,
            strict=False,
        ):
            if step is not None:
                steps.append(f"{step} ark:- ark:-")
            if normalises:
                steps.append("ivector-normalize-length ark:- ark:-")
        vectors = shlex.quote(f"ark:{' | '.join(steps)} |")
        option = f"--normalize-length={str(self.normalisations[-1]).lower()}"
        if self.simple_length_norm:
            option += " --simple-length-normalization=true"
        return f"ivector-plda-scoring {option} {plda} {vectors} {vectors} TRIALS SCORES"


def _binary(array: Array) -> bytes:
    sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
    return (b"DV " if array.ndim == 1 else b"DM ") + sizes + np.asarray(array, "<f8").tobytes()
