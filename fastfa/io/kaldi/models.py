"""Kaldi's UBMs, i-vector extractors and PLDAs."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fastfa.base import Array, as_array
from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary, output_folder, write_whole
from fastfa.io.kaldi.objects import KaldiReader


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


def write_kaldi_backend(
    folder: PathLike, mean: Array, transform: Array, plda: tuple[Array, Array, Array]
) -> list[Path]:
    """Write mean.vec, transform.mat and plda, and return their paths.

    ``plda`` is as ``read_kaldi_plda`` gives it.
    """
    paths = output_folder(folder, ("mean.vec", "transform.mat", "plda"))
    model = b"<Plda> " + b"".join(map(_binary, plda)) + b"</Plda> "
    for path, content in zip(paths, (_binary(mean), _binary(transform), model), strict=True):
        with write_whole(path) as file:
            file.write(b"\0B" + content)
    return paths


def _binary(array: Array) -> bytes:
    sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
    return (b"DV " if array.ndim == 1 else b"DM ") + sizes + np.asarray(array, "<f8").tobytes()
