"""The commands that make or use a model."""

import json
import logging
import math
import zipfile
from argparse import Namespace
from dataclasses import fields

import numpy as np

from fastfa.by_sex import SexDependentVerifier
from fastfa.cli.common import cost_of, given, main_corpus, read_corpus, run_options
from fastfa.compute.threads import use_threads
from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import Cost
from fastfa.features.front_end import FrontEnd
from fastfa.features.steps import FrameSteps, GivenFeatures
from fastfa.files import MODEL, check_writable, note_inputs
from fastfa.gmm.ubm import UBM
from fastfa.inference.matching import Enrolment, names_in
from fastfa.inference.verdict import Verdict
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
from fastfa.tasks.gallery import Gallery
from fastfa.training.options import Options
from fastfa.verifier import Verifier

log = logging.getLogger(__name__)


def run_train(options: Namespace) -> None:
    verifier = Verifier(**given(options, *(field.name for field in fields(Options))))
    if options.dev_utt2spk and not options.dev:
        raise FastfaError("--dev-utt2spk needs a --dev")
    corpus = main_corpus(options)
    dev = options.dev and read_corpus(options, options.dev, options.dev_utt2spk)
    cohort = options.cohort and read_corpus(options, options.cohort)
    verifier.front_end = _front_end(options, corpus)
    ubm = options.ubm
    if ubm and not zipfile.is_zipfile(model_path(ubm)):  # as a model is
        ubm = UBM.from_kaldi(ubm)
    note_inputs(list(given(options, "ubm", "extractor").values()))
    for sounds in given(options, "noise", "rooms").values():
        Corpus.read(sounds)  # which makes them inputs too
    check_writable(options.output, MODEL)
    model = SexDependentVerifier(template=verifier) if options.by_sex else verifier
    settings = given(options, "extractor", "skip_unusable") | run_options(options)
    save_and_describe(
        model.fit(corpus, dev=dev, ubm=ubm, cohort=cohort, **settings), options.output
    )
    if isinstance(model, Verifier):
        _print_held_out(model, "speakers")
    else:
        _print_held_out(model["f"], "women")
        _print_held_out(model["m"], "men")


def _print_held_out(model: Verifier, people: str) -> None:
    if model.scorer_ is None or model.scorer_.held_out is None:
        return
    for kind, errors in model.scorer_.held_out.items():
        trials = f"held-out {people}, {kind}" if model.takes_audio else f"held-out {people}"
        print(f"{trials}: EER {errors['eer']:.1%}, Cllr {errors['cllr']:.2f}")


def _front_end(options: Namespace, corpus: Corpus | Vectors) -> FrameSteps | None:
    settings = given(options, "sample_rate", "detector", "cepstra", "deltas", "normalisation")
    if not settings:
        return None
    if isinstance(corpus, Corpus) and not corpus.has_audio:
        if options.sample_rate or options.cepstra or options.detector:
            raise FastfaError(
                "--sample-rate, --cepstra and --detector apply to audio, not to a feats.scp"
            )
        return GivenFeatures(**settings)
    return FrontEnd(filters=max(FrontEnd.filters, options.cepstra or 0), **settings)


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


def run_verify(options: Namespace) -> None:
    cost, model = cost_of(options) or Cost(), load(options.model)
    enrol = options.enrol
    if options.gallery:
        if len(enrol) > 1:
            raise FastfaError("with --gallery, give one speaker's name and then the test")
        enrol = Gallery.load(options.gallery, model)[enrol[0]]
    with use_threads(options.threads):
        audio = given(options, "channel", "upsample", "sex")
        verdict = model.verify(enrol, options.test, cost=cost, raw=options.raw, **audio)
    decision = {True: "same speaker", False: "different speakers", None: None}[verdict.same]
    sides = {"enrol": verdict.enrol, "test": verdict.test}
    if options.json:
        heard = {name: side._asdict() for name, side in sides.items()}
        print(json.dumps(verdict._asdict() | {"decision": decision} | heard | vars(cost)))
        return
    if verdict.calibrated:
        ratio = math.exp(min(abs(verdict.score), 700))
        favoured = "the same speaker" if verdict.score >= 0 else "different speakers"
        print(f"score     {verdict.score:.3f} (natural-log likelihood ratio)")
        print(f"evidence  {ratio:.3g} to 1 for {favoured}")
        print(
            f"decision  {decision} (threshold {cost.threshold:.3f} for prior {cost.prior:g}, "
            f"miss cost {cost.miss:g}, false-alarm cost {cost.false_alarm:g})"
        )
    else:
        print(f"score     {verdict.score:.3f} (uncalibrated: higher is more alike)")
        print("decision  none, as only a calibrated score has a threshold")
    for name, side in sides.items():
        condition = f", {side.condition}" if side.condition else ""
        condition += ", but it seems to hold two people" if side.two_voices else ""
        if side.seconds is not None:
            print(f"{name:10}{side.seconds:.1f} s of speech{condition}")
    if verdict.calibrated and (why := _reason_for_caution(verdict)):
        print(f"caution   {why} unlike the training audio, so the ratio is moved towards 1")


def _reason_for_caution(verdict: Verdict) -> str | None:
    enrol, test = verdict.enrol.novelty or 0, verdict.test.novelty or 0
    if min(enrol, test) > 1:
        return "both sides are"
    if max(enrol, test) >= 2:
        return "the enrolment is" if enrol > test else "the test is"
    return None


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
