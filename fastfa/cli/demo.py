"""A whole run that needs no data."""

import logging
from argparse import Namespace

import numpy as np

from fastfa.cli.scores import format_results
from fastfa.compute.workspace import Workspace
from fastfa.evaluation.drawing import draw_trials
from fastfa.evaluation.metrics import evaluate
from fastfa.io.corpus.corpus import Corpus
from fastfa.synthetic import write_corpus
from fastfa.verifier import Verifier

log = logging.getLogger(__name__)

_TRAINING_VOICES, _TEST_VOICES = 48, 16
_NEXT = """
Now try your own recordings:
  fastfa verify starter a.wav b.wav              Is it the same person?
  fastfa diarise starter talk.wav -o talk.rttm   Who spoke when?
  fastfa train FOLDER -o model.npz               Train on a folder with a folder for each speaker"""


def run_demo(options: Namespace) -> None:
    with Workspace() as workspace:
        log.info(f"synthesising {_TRAINING_VOICES} voices to train on and {_TEST_VOICES} to test")
        train = Corpus.read(write_corpus(workspace.temporary_folder(), _TRAINING_VOICES))
        test = Corpus.read(write_corpus(workspace.temporary_folder(), _TEST_VOICES, random_state=1))
        log.info("training (the first run also compiles the kernels)")
        verifier = Verifier().fit(train, threads=options.threads)
        trials = draw_trials(test.labels)
        scores = verifier.score(test, trials, threads=options.threads)
    results = evaluate(scores, trials.is_target)
    right = np.mean((scores > 0) == trials.is_target)
    print(
        f"fastfa made up {_TRAINING_VOICES} voices and trained on them. It then compared "
        f"{len(trials)} pairs of recordings\nof {_TEST_VOICES} other voices, and told one speaker "
        f"from two in {right:.1%} of them. Real voices are harder.\n"
    )
    print(f"{'model':10}{verifier.describe()}")
    print(format_results(results))
    print(_NEXT)
