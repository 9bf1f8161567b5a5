"""The commands that make or use a model."""

import logging
import zipfile
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from fastfa.by_sex import SexDependentVerifier
from fastfa.cli.common import given, main_corpus, read_corpus, run_options
from fastfa.errors import FastfaError
from fastfa.features.front_end import FrontEnd
from fastfa.features.steps import FrameSteps, GivenFeatures
from fastfa.files import MODEL, check_writable, note_inputs
from fastfa.gmm.ubm import UBM
from fastfa.inference.matching import Enrolment, names_in
from fastfa.inference.router import SEXES
from fastfa.inference.scorer import Scorer
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.lists.label_files import read_enrolment
from fastfa.io.lists.scores import write_scores
from fastfa.io.lists.trials import Trials
from fastfa.io.vectors import SIZES, Vectors
from fastfa.io.vectors.kaldi_files import is_named_as_means, read_num_utts
from fastfa.loading import load
from fastfa.model_file import model_path
from fastfa.printable import printable
from fastfa.system import System
from fastfa.training.options import Options
from fastfa.training.stages import build_front_end
from fastfa.verifier import Verifier

log = logging.getLogger(__name__)


def run_train(options: Namespace) -> None:
    verifier = Verifier(**given(options, *(field.name for field in fields(Options))))
    if options.dev_utt2spk and not options.dev:
        raise FastfaError("--dev-utt2spk needs a --dev")
    corpus = main_corpus(options)
    dev = options.dev and read_corpus(options, options.dev, options.dev_utt2spk)
    cohort = options.cohort and read_corpus(options, options.cohort)
    verifier.front_end = _front_end(options, corpus, verifier)
    ubm = options.ubm
    if ubm and not zipfile.is_zipfile(model_path(ubm)):  # as a model is
        ubm = UBM.from_kaldi(ubm)
    note_inputs(list(given(options, "ubm", "extractor", "network").values()))
    for sounds in given(options, "noise", "rooms").values():
        Corpus.read(sounds)  # which makes them inputs too
    check_writable(options.output, MODEL)
    model = SexDependentVerifier(template=verifier) if options.by_sex else verifier
    settings = given(options, "extractor", "skip_unusable") | run_options(options)
    save_and_describe(
        model.fit(corpus, dev=dev, ubm=ubm, cohort=cohort, **settings), options.output
    )
    _print_held_out(model)


def _print_held_out(model: System) -> None:
    for people, scorer in _scorers(model).items():
        for kind, errors in (scorer.held_out or {}).items():
            is_plain = not model.takes_audio and kind == "clean"
            print(
                printable(f"held-out {people}{'' if is_plain else f', {kind}'}: {_errors(errors)}")
            )


def _print_worth(model: System) -> None:
    """Say what a new calibration gained, and how far it can be trusted."""
    for people, scorer in _scorers(model).items():
        if (worth := scorer.recalibration) is None or scorer.limits is None:
            continue
        if "eer_before" in worth:
            print(f"held-out {people}, before: {_errors(worth, '_before')}")
        print(f"held-out {people}, after: {_errors(worth)}")
        against, towards = np.exp(np.abs(scorer.limits))
        print(f"largest ratios: {towards:,.0f} to 1 for a match, {against:,.0f} to 1 against")


def _scorers(model: System) -> dict[str, Scorer]:
    """A system's scorers, by the people that each is for."""
    systems: dict[str, Any] = {"speakers": model}
    if isinstance(model, SexDependentVerifier):
        systems = {people: model[sex] for sex, people in SEXES.items()}
    return {people: x.scorer_ for people, x in systems.items() if x.scorer_ is not None}


def _errors(errors: Mapping[str, float], suffix: str = "") -> str:
    return f"EER {errors['eer' + suffix]:.1%}, Cllr {errors['cllr' + suffix]:.2f}"


def _front_end(options: Namespace, corpus: Corpus | Vectors, model: Options) -> FrameSteps | None:
    settings = given(options, "sample_rate", "detector", "cepstra", "deltas", "normalisation")
    if not settings:
        return None
    if isinstance(corpus, Corpus) and not corpus.has_audio:
        if options.sample_rate or options.cepstra or options.detector:
            raise FastfaError(
                "--sample-rate, --cepstra and --detector apply to audio, not to a feats.scp"
            )
        return GivenFeatures(**settings)
    return build_front_end(model, filters=max(FrontEnd.filters, options.cepstra or 0), **settings)


def save_and_describe(model: System, path: str) -> None:
    """Write a model, and say what it is."""
    check_writable(path, MODEL)
    model.save(path)
    print(f"{printable(path)}: {model.describe()}")


def run_embed(options: Namespace) -> None:
    model, corpus = load(options.model), main_corpus(options)
    settings = given(options, "skip_unusable") | run_options(options)
    count = model.embed_to(options.output, corpus, **settings)
    skipped = f", and skipped {len(corpus) - count}" if count < len(corpus) else ""
    log.info(f"wrote {count} vectors to {options.output}{skipped}")


def run_score(options: Namespace) -> None:
    model, trials = load(options.model), Trials.read(options.trials)
    enrolment = options.enrol and read_enrolment(options.enrol)
    names = list(names_in(trials, enrolment))
    data = main_corpus(options, names)
    enrol_from = options.enrol_from and read_corpus(options, options.enrol_from, None, names)
    cohort = options.cohort and read_corpus(options, options.cohort)
    if options.num_utts:
        _count_recordings(options.num_utts, enrol_from or data, trials, enrolment)
    elif (
        isinstance(enrol_from, Vectors)
        and SIZES not in enrol_from.arrays
        and is_named_as_means(options.enrol_from)
    ):
        log.warning(
            f"{options.enrol_from} has no num_utts.ark beside it, so each of its vectors counts as "
            "one recording. If they are means, give --num-utts"
        )
    check_writable(options.output)
    scores = model.score(
        data,
        trials,
        enrolment=enrolment,
        enrol_from=enrol_from,
        cohort=cohort,
        **given(options, "raw", "top", "skip_unusable"),
        **run_options(options),
    )
    scored = ~np.isnan(scores)
    if unscored := np.count_nonzero(~scored):
        trials, scores = trials.subset(scored), scores[scored]
    write_scores(options.output, trials, scores)
    ratios = model.calibrated and not (options.raw or options.cohort)
    kind = "calibrated log-likelihood ratios" if ratios else "uncalibrated scores"
    log.info(f"wrote {len(trials)} {kind} to {options.output}")
    if unscored:
        log.warning(
            f"{options.output} has no line for {unscored} trial(s): see eval --skip-missing"
        )


def _count_recordings(
    path: str, means: Corpus | Vectors, trials: Trials, enrolment: Enrolment | None
) -> None:
    """Mark vectors as the means of the numbers of recordings that a list gives."""
    if not isinstance(means, Vectors):
        raise FastfaError("--num-utts is for vectors that are speakers' means, and not for audio")
    models = [trials.names[k] for k in np.unique(trials.enrol).tolist()]
    enrolled = (name for model in models for name in (enrolment or {}).get(model, [model]))
    rows = set(map(means.labels.index.find, enrolled))
    unneeded = (name for row, name in enumerate(means.ids) if row not in rows)
    means.arrays[SIZES] = read_num_utts(path, means.ids, unneeded)


def _system_and_corpus(options: Namespace) -> tuple[System, Corpus | Vectors]:
    model, corpus = load(options.model), main_corpus(options)
    check_writable(options.output, MODEL)
    return model, corpus


def run_adapt(options: Namespace) -> None:
    model, corpus = _system_and_corpus(options)
    settings = given(options, "within", "between", "skip_unusable") | run_options(options)
    adapted = model.adapted(corpus, **settings)
    save_and_describe(adapted, options.output)


def run_recalibrate(options: Namespace) -> None:
    trials = options.trials and Trials.read(options.trials)
    cohort = options.cohort and read_corpus(options, options.cohort)
    model, corpus = _system_and_corpus(options)
    settings = given(options, "skip_unusable") | run_options(options)
    save_and_describe(model.calibrate(corpus, trials, cohort=cohort, **settings), options.output)
    _print_worth(model)
