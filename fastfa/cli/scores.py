"""The commands that work on trial lists and on score files from any system."""

import json
import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from fastfa.backend.calibration import Calibration
from fastfa.base import as_targets
from fastfa.cli.common import check_output, cost_of, given
from fastfa.errors import FastfaError
from fastfa.evaluation import plots
from fastfa.evaluation.drawing import draw_trials
from fastfa.evaluation.intervals import confidence_intervals
from fastfa.evaluation.metrics import evaluate
from fastfa.io.corpus import Corpus
from fastfa.io.labels import read_pairs
from fastfa.io.names import NameIndex
from fastfa.io.trials import Trials, read_score_file, read_scores, write_scores

log = logging.getLogger(__name__)

_TITLES = {
    "eer": "EER",
    "min_dcf08": "minDCF08",
    "act_dcf08": "actDCF08",
    "min_dcf10": "minDCF10",
    "act_dcf10": "actDCF10",
    "min_dcf": "minDCF",
    "act_dcf": "actDCF",
    "cllr": "Cllr",
    "min_cllr": "minCllr",
}


def format_results(results: dict[str, Any]) -> str:
    """The metrics as lines for people, with any intervals and differences."""
    lines = [f"{'trials':10}{results['targets']} target, {results['nontargets']} non-target"]
    for name, title in _TITLES.items():
        if name in results:
            style = ".2%" if name == "eer" else ".4f"
            line = f"{title:10}{results[name]:{style}}"
            if bounds := results.get("intervals", {}).get(name):
                line += f"  [{bounds['low']:{style}}, {bounds['high']:{style}}]"
            if change := results.get("difference", {}).get(name):
                value, low, high = (f"{x:+{style}}" for x in change.values())
                line += f"  {value} [{low}, {high}] from the baseline"
            lines.append(line)
    return "\n".join(lines)


def _labelled(path: str) -> Trials:
    trials = Trials.read(path)
    as_targets(trials.is_target, len(trials), path)
    return trials


def run_trials(options: Namespace) -> None:
    check_output(options)
    labels = Corpus.read(options.corpus, options.utt2spk).labels
    trials = draw_trials(labels, **given(options, "targets", "nontargets", "random_state"))
    trials.write(options.output)
    log.info(
        f"wrote {len(trials)} trials, {trials.is_target.sum()} of them targets, to {options.output}"
    )


def run_eval(options: Namespace) -> None:
    cost, trials = cost_of(options), _labelled(options.trials)
    paths = [path for path in (options.scores, options.baseline) if path]
    scores = [read_scores(path, trials) for path in paths]
    results: dict[str, Any] = evaluate(scores[0], trials.is_target, cost)
    if options.plot:
        names = [Path(path).name for path in paths]
        systems = dict(zip(names if len(set(names)) == len(paths) else paths, scores, strict=True))
        plots.save_figure(plots.plot_report(systems, trials.is_target), options.plot)
    if options.intervals or options.baseline:
        speakers = options.utt2spk and _speakers(options.utt2spk, trials)
        for key, baseline in zip(("intervals", "difference"), [None, *scores[1:]], strict=False):
            found = confidence_intervals(scores[0], trials, baseline=baseline, speakers=speakers)
            results[key] = {name: interval._asdict() for name, interval in found.items()}
    print(json.dumps(results) if options.json else format_results(results))


def _speakers(utt2spk: str, trials: Trials) -> dict[str, str]:
    pairs = read_pairs(utt2spk, "recording", "speaker")
    pairs = {speaker: speaker for speaker in pairs.values()} | pairs  # a model named as its speaker
    rows, speakers = (
        NameIndex(list(pairs), utt2spk).rows(trials.names, trials.source),
        [*pairs.values()],
    )
    return {name: speakers[row] for name, row in zip(trials.names, rows, strict=True)}


def run_calibrate(options: Namespace) -> None:
    check_output(options)
    if len(options.scores) != len(options.dev_scores):
        raise FastfaError(
            f"there are {len(options.scores)} score file(s) but {len(options.dev_scores)} in "
            "--dev-scores: give one of each for every system, in the same order"
        )
    dev = _labelled(options.dev_trials)
    columns = np.column_stack([read_scores(path, dev) for path in options.dev_scores])
    calibration = Calibration(prior=options.prior).fit(columns, dev.is_target)
    trials, first = read_score_file(options.scores[0])
    columns = np.column_stack([first, *(read_scores(path, trials) for path in options.scores[1:])])
    write_scores(options.output, trials, calibration.transform(columns))
    for path, weight in zip(options.scores, calibration.weights_, strict=True):
        print(f"weight {weight:+.6g}  {path}")
    print(f"offset {calibration.offset_:+.6g}")
