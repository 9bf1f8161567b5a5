"""Read the groups of arguments that several commands share."""

import os
from argparse import Namespace
from typing import Any

from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import Cost
from fastfa.files import note_inputs
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.vectors import Vectors, holds_vectors
from fastfa.printable import printable


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Those of the named options that the user gave."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def run_options(options: Namespace) -> dict[str, Any]:
    """Where the work runs."""
    return given(options, "threads", "max_memory", "work_dir", "scheduler")


def read_corpus(
    options: Namespace, path: str, utt2spk: str | None = None, only: list[str] | None = None
) -> Corpus | Vectors:
    """A corpus, with the options for its audio and for unusable vectors."""
    settings = given(options, "channel", "upsample", "skip_unusable")
    return Corpus.read(path, utt2spk, only=only, **settings)


def main_corpus(options: Namespace, only: list[str] | None = None) -> Corpus | Vectors:
    """The command's CORPUS, with the lists that label it."""
    names = "utt2spk", "utt2session", "ids", "channel", "upsample", "skip_unusable"
    return Corpus.read(options.corpus, only=only, **given(options, *names))


def cost_of(options: Namespace) -> Cost | None:
    """The application, if any part of it was given."""
    values = given(options, "prior", "miss_cost", "false_alarm_cost")
    return Cost(**{k.removesuffix("_cost"): x for k, x in values.items()}) if values else None


def task_options(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that every task takes, and those of these others that were given."""
    return given(options, "skip_unusable", *names) | run_options(options)


def say(line: str) -> None:
    """Print a line that holds users' names."""
    print(printable(line))


def read_recordings(options: Namespace) -> Corpus | Vectors:
    """One corpus, or several files."""
    paths = list(dict.fromkeys(options.recordings))
    if turns := [path for path in paths if path.lower().endswith(".rttm")]:
        raise FastfaError(
            f"{turns[0]} is no recording: give it to enrol as --rttm, or to diarise as --speech"
        )
    if len(paths) == 1:
        return main_corpus(Namespace(**vars(options), corpus=paths[0]))
    if lists := given(options, "utt2spk", "utt2session", "ids"):
        raise FastfaError(f"`{next(iter(lists))}` goes with one corpus, and not with several files")
    if all(map(holds_vectors, paths)):
        return Vectors.join(read_corpus(options, path) for path in paths)  # type: ignore[misc]
    if folders := [path for path in paths if os.path.isdir(path)]:
        raise FastfaError(f"give one folder, or several files, but not {folders[0]} among others")
    note_inputs(paths)
    return Corpus.from_files(paths, **given(options, "channel", "upsample"))
