"""Read the groups of arguments that several commands share."""

import os
from argparse import Namespace
from typing import Any

from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import Cost
from fastfa.io.corpus import Corpus
from fastfa.io.files import check_writable
from fastfa.io.vectors import Vectors

_INPUTS = "corpus trials scores dev dev_scores dev_trials cohort enrol utt2spk plda mean transform"


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Those of the named options that the user gave."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def run_options(options: Namespace) -> dict[str, Any]:
    """Where the work runs."""
    return given(options, "threads", "max_memory", "work_dir", "scheduler")


def read_corpus(options: Namespace, path: str, utt2spk: str | None = None) -> Corpus | Vectors:
    """A corpus, with the options for its audio."""
    return Corpus.read(path, utt2spk, channel=options.channel, upsample=options.upsample)


def cost_of(options: Namespace) -> Cost | None:
    """The application, if any part of it was given."""
    values = given(options, "prior", "miss_cost", "false_alarm_cost")
    return Cost(**{k.removesuffix("_cost"): x for k, x in values.items()}) if values else None


def check_output(options: Namespace, *also_inputs: str) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    check_writable(options.output)
    for value in given(options, *_INPUTS.split(), *also_inputs).values():
        for path in value if isinstance(value, list) else [value]:
            both = os.path.isfile(path) and os.path.exists(options.output)
            if both and os.path.samefile(path, options.output):
                raise FastfaError(f"{path} is an input, and would be lost: choose another output")
