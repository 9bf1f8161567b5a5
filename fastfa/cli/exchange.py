"""The commands that take other programs' files in, and give ours out."""

import logging
from argparse import Namespace

from fastfa.cli.common import given
from fastfa.cli.models import save_and_describe
from fastfa.io.corpus.summary import summarise
from fastfa.io.vectors import Vectors, check_vector_output
from fastfa.loading import load
from fastfa.verifier import Verifier

log = logging.getLogger(__name__)


def run_join(options: Namespace) -> None:
    vectors = Vectors.join(Vectors.read(path) for path in options.parts)
    check_vector_output(options.output)
    vectors.write(options.output)
    log.info(summarise(vectors))


def run_import_kaldi(options: Namespace) -> None:
    files = options.plda, options.mean, options.transform
    settings = given(options, "length_norm", "normalise_first", "ubm", "extractor", "conf")
    settings["simple_length_norm"] = options.simple_length_normalization == "true"
    settings["apply_cmn"] = options.apply_cmn == "true"
    save_and_describe(Verifier.from_kaldi(*files, **settings), options.output)


def run_import_pyannote(options: Namespace) -> None:
    save_and_describe(Verifier.from_pyannote(options.folder), options.output)


def run_export(options: Namespace) -> None:
    command = load(options.model).export(options.output, options.to)
    log.info(f"wrote the back end for {options.to} to {options.output}")
    if command is not None:
        print(command)
