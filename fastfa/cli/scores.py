"""The commands that work on trial lists and on score files from any system."""

import json
import logging
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from fastfa.base import Array, as_targets
from fastfa.calibration.linear import Calibration
from fastfa.cli.common import cost_of, given, main_corpus
from fastfa.errors import FastfaError
from fastfa.evaluation import plots
from fastfa.evaluation.drawing import draw_trials
from fastfa.evaluation.intervals import confidence_intervals
from fastfa.evaluation.metrics import evaluate
from fastfa.files import check_writable
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.summary import summarise
from fastfa.io.lists.label_files import read_pairs
from fastfa.io.lists.names import NameIndex, split_side
from fastfa.io.lists.scores import read_score_file, read_scores, write_scores
from fastfa.io.lists.trials import Trials
from fastfa.printable import printable

log = logging.getLogger(__name__)

_TITLES = {
    "eer": "EER",
    "usual_eer": "usual EER",
    "min_dcf08": "minDCF08",
    "act_dcf08": "actDCF08",
    "min_dcf10": "minDCF10",
    "act_dcf10": "actDCF10",
    "min_dcf": "minDCF",
    "act_dcf": "actDCF",
    "cllr": "Cllr",
    "min_cllr": "minCllr",
}
_NOTES = {
    "eer": "  (of the ROC's convex hull)",
    "usual_eer": "  (where the two error rates cross, as papers quote it)",
}


def format_results(results: dict[str, Any]) -> str:
    """The metrics as lines for people, with any intervals and differences."""
    lines = [f"{'trials':10}{results['targets']} target, {results['nontargets']} non-target"]
    for name, title in _TITLES.items():
        if name in results:
            style = ".2%" if name.endswith("eer") else ".4f"
            line = f"{title:10}{results[name]:{style}}"
            if bounds := results.get("intervals", {}).get(name):
                line += f"  [{bounds['low']:{style}}, {bounds['high']:{style}}]"
            if change := results.get("difference", {}).get(name):
                value, low, high = (f"{x:+{style}}" for x in change.values())
                line += f"  {value} [{low}, {high}] from the baseline"
            lines.append(line + _NOTES.get(name, ""))
    return "\n".join(lines)


def _labelled(path: str) -> Trials:
    trials = Trials.read(path)
    as_targets(trials.is_target, len(trials), path)
    return trials


def _scored(
    trials: Trials, known: list[Array], paths: list[str], skip_missing: bool
) -> tuple[Trials, list[Array]]:
    """The trials that every file scores, and for those the ``known`` columns and each file's."""
    columns = known + [read_scores(path, trials, skip_missing=skip_missing) for path in paths]
    scored = ~np.isnan(columns).any(axis=0)
    if scored.all():
        return trials, columns
    return trials.subset(scored), [column[scored] for column in columns]


def run_trials(options: Namespace) -> None:
    data = main_corpus(options)
    check_writable(options.output)
    log.info(summarise(data, data.duration() if isinstance(data, Corpus) else None))
    trials = draw_trials(data, **given(options, "targets", "nontargets", "random_state"))
    trials.write(options.output)
    log.info(
        f"wrote {len(trials)} trials, {trials.is_target.sum()} of them targets, to {options.output}"
    )


def run_eval(options: Namespace) -> None:
    cost, paths = cost_of(options), [path for path in (options.scores, options.baseline) if path]
    if options.trials:
        trials, scores = _scored(_labelled(options.trials), [], paths, options.skip_missing)
    else:
        trials, own = read_score_file(options.scores)
        if trials.labels is None:
            raise FastfaError(
                f"{options.scores} lacks scores or labels: give both SCORES and TRIALS"
            )
        trials, scores = _scored(trials, [own], paths[1:], options.skip_missing)
    as_targets(trials.is_target, len(trials), trials.source)
    results: dict[str, Any] = evaluate(scores[0], trials.is_target, cost)
    if options.intervals or options.baseline:
        speakers = options.utt2spk and _speakers(options.utt2spk, trials)
        for key, baseline in zip(("intervals", "difference"), [None, *scores[1:]], strict=False):
            found = confidence_intervals(scores[0], trials, baseline=baseline, speakers=speakers)
            results[key] = {name: interval._asdict() for name, interval in found.items()}
    if options.plot:
        check_writable(options.plot)
        names = [Path(path).name for path in paths]
        systems = dict(zip(names if len(set(names)) == len(paths) else paths, scores, strict=True))
        plots.save_figure(plots.plot_report(systems, trials.is_target), options.plot)
    print(json.dumps(_finite(results)) if options.json else format_results(results))


def _finite(value: Any) -> Any:
    """JSON has no infinity, which Cllr can be, so that becomes null."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    return value if math.isfinite(value) else None


def _speakers(utt2spk: str, trials: Trials) -> dict[str, str]:
    pairs = read_pairs(utt2spk, "recording", "speaker")
    pairs = {speaker: speaker for speaker in pairs.values()} | pairs  # a model named as its speaker
    recordings = [name if name in pairs else split_side(name)[0] for name in trials.names]
    rows = NameIndex(list(pairs), utt2spk).rows(recordings, trials.source)
    speakers = list(pairs.values())
    return {name: speakers[row] for name, row in zip(trials.names, rows, strict=True)}


def run_calibrate(options: Namespace) -> None:
    if len(options.scores) != len(options.dev_scores):
        raise FastfaError(
            f"there are {len(options.scores)} score file(s) but {len(options.dev_scores)} in "
            "--dev-scores: give one of each for every system, in the same order"
        )
    skip = options.skip_missing
    dev, dev_columns = _scored(_labelled(options.dev_trials), [], options.dev_scores, skip)
    trials, first = read_score_file(options.scores[0])
    trials, columns = _scored(trials, [first], options.scores[1:], skip)
    _refuse_infinite(options.dev_scores, dev, dev_columns)
    _refuse_infinite(options.scores, trials, columns)
    check_writable(options.output)
    calibration = Calibration(prior=options.prior).fit(np.column_stack(dev_columns), dev.is_target)
    write_scores(options.output, trials, calibration.transform(np.column_stack(columns)))
    for path, weight in zip(options.scores, calibration.weights_, strict=True):
        print(f"weight {weight:+.6g}  {printable(path)}")
    print(f"offset {calibration.offset_:+.6g}")


def _refuse_infinite(paths: list[str], trials: Trials, columns: list[Array]) -> None:
    for path, scores in zip(paths, columns, strict=True):
        if len(infinite := np.flatnonzero(np.isinf(scores))):
            raise FastfaError(
                f"{path} has infinite scores, which no weight can calibrate: "
                f"{trials.describe(infinite)}. Replace them by large numbers"
            )
