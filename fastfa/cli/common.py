"""Read the groups of arguments that several commands share."""

from argparse import Namespace
from typing import Any

from fastfa.evaluation.metrics import Cost
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.vectors import Vectors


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
