"""The command that reruns a paper's experiments."""

from argparse import Namespace

from fastfa.cli.common import given, read_corpus, run_options
from fastfa.experiments.hlda import run_hlda_experiment
from fastfa.experiments.lvm import run_lvm_experiment
from fastfa.experiments.task import Task
from fastfa.io.lists.trials import Trials


def run_experiment(options: Namespace) -> None:
    task = Task.of(
        read_corpus(options, options.train, options.utt2spk),
        read_corpus(options, options.eval),
        Trials.read(options.trials),
        random_state=options.seed,
        **given(options, "components", "rank", "iterations", "by_sex"),
    )
    run = run_lvm_experiment if options.paper == "lvm" else run_hlda_experiment
    print(run(task, options.output, **run_options(options)).finish(), end="")
