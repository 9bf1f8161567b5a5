"""The command that compares one speaker with one recording."""

import hashlib
import json
import math
import os
from argparse import Namespace

from fastfa.cli.common import cost_of, given
from fastfa.compute.threads import use_threads
from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import Cost
from fastfa.files import PathLike
from fastfa.inference.verdict import Verdict
from fastfa.loading import load
from fastfa.model_file import model_path
from fastfa.tasks.gallery import Gallery
from fastfa.version import __version__

_DECISIONS = {True: "same speaker", False: "different speakers", None: None}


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
    if options.json:
        print(json.dumps(_report(verdict, cost, options)))
    else:
        _print(verdict, cost)


def _report(verdict: Verdict, cost: Cost, options: Namespace) -> dict[str, object]:
    """The verdict, with all that is needed to repeat it."""
    enrolled = [options.gallery] if options.gallery else options.enrol
    return {
        **verdict._asdict(),
        "decision": _DECISIONS[verdict.same],
        "enrol": verdict.enrol._asdict() | {"files": [_record(path) for path in enrolled]},
        "test": verdict.test._asdict() | {"files": [_record(options.test)]},
        **vars(cost),
        "model": {"path": options.model, "sha256": _sha256(model_path(options.model))},
        "version": __version__,
    }


def _print(verdict: Verdict, cost: Cost) -> None:
    decision, sides = _DECISIONS[verdict.same], {"enrol": verdict.enrol, "test": verdict.test}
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
        print(f"caution   {why} unlike the training audio, so the ratio is weakened")


def _record(path: str) -> dict[str, str | None]:
    return {"path": path, "sha256": _sha256(path)}


def _sha256(path: PathLike) -> str | None:
    """None for what is no file, such as a pipe, which cannot be read again."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _reason_for_caution(verdict: Verdict) -> str | None:
    enrol, test = verdict.enrol.novelty or 0, verdict.test.novelty or 0
    if min(enrol, test) > 1:
        return "both sides are"
    if max(enrol, test) >= 2:
        return "the enrolment is" if enrol > test else "the test is"
    return None
