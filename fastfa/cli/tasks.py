"""The commands that say who is speaking: enrol, identify, cluster, audit and diarise."""

import json
import logging
import os
from argparse import Namespace
from collections import Counter

import numpy as np

from fastfa.cli.common import given, main_corpus, read_corpus, run_options
from fastfa.errors import FastfaError, some
from fastfa.evaluation import plots
from fastfa.evaluation.diarisation import by_recording, der
from fastfa.files import GALLERY, check_writable, note_inputs, protecting_inputs
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.lists.label_files import write_utt2spk
from fastfa.io.lists.rttm import write_rttm
from fastfa.io.lists.scores import write_scores
from fastfa.io.lists.trials import Trials
from fastfa.io.vectors import Vectors, holds_vectors
from fastfa.loading import load
from fastfa.printable import printable
from fastfa.tasks.auditing import audit
from fastfa.tasks.clustering import cluster
from fastfa.tasks.diarising import diarise
from fastfa.tasks.enrolling import UNKNOWN
from fastfa.tasks.gallery import Gallery

log = logging.getLogger(__name__)


def _settings(options: Namespace, *names: str) -> dict:  # type: ignore[type-arg]
    return given(options, "skip_unusable", *names) | run_options(options)


def _say(line: str) -> None:
    """Print a line that holds users' names."""
    print(printable(line))


def _recordings(options: Namespace) -> Corpus | Vectors:
    """One corpus, or several files."""
    paths = list(dict.fromkeys(options.recordings))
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


def run_enrol(options: Namespace) -> None:
    if not (options.recordings or options.remove):
        raise FastfaError("give recordings to enrol, or speakers to --remove")
    model, data = load(options.model), _recordings(options) if options.recordings else None
    check_writable(options.output, GALLERY)
    with protecting_inputs(outside=False):  # it is there to be changed
        gallery = Gallery.load(options.output, model, missing_ok=not options.remove)
    before = gallery.sizes
    if options.remove:
        gallery.remove(*options.remove)
    if data is not None:
        gallery.add(data, options.name, **_settings(options, "append", "sex"))
    now = gallery.sizes
    gallery.save(options.output)
    changes = {
        "new": now.keys() - before.keys(),
        "changed": {name for name in now.keys() & before.keys() if now[name] != before[name]},
        "removed": before.keys() - now.keys(),
    }
    parts = [f"; {kind}: {some(sorted(names))}" for kind, names in changes.items() if names]
    _say(f"{options.output}: {len(gallery)} speaker(s){''.join(parts)}")


def run_identify(options: Namespace) -> None:
    gallery, data = Gallery.load(options.gallery, load(options.model)), _recordings(options)
    if options.output:
        check_writable(options.output)
    answers = gallery.identify(data, **_settings(options, "prior", "sex"))
    pairs = [(answer.recording, answer.speaker or UNKNOWN) for answer in answers]
    if options.output:
        probabilities = np.array([answer.probability for answer in answers])
        write_scores(options.output, Trials.from_pairs(pairs), probabilities)
        named = sum(answer.speaker is not None for answer in answers)
        log.info(f"named {named} of {len(answers)} recording(s) in {options.output}")
    if options.json:
        print(json.dumps([answer._asdict() for answer in answers]))
    elif not options.output:
        separator = "\t" if any(" " in name for pair in pairs for name in pair) else " "
        for pair, answer in zip(pairs, answers, strict=True):
            print(*map(printable, pair), f"{answer.probability:.4f}", sep=separator)


def run_cluster(options: Namespace) -> None:
    model, data = load(options.model), _recordings(options)
    check_writable(options.output)
    groups = cluster(model, data, **_settings(options, "speakers", "sex"))
    write_utt2spk(options.output, groups)
    _say(f"{options.output}: {len(set(groups.values()))} speaker(s) in {len(groups)} recording(s)")


def run_audit(options: Namespace) -> None:
    found = audit(load(options.model), main_corpus(options), **_settings(options))
    if options.json:
        print(json.dumps({k: [x._asdict() for x in rows] for k, rows in found._asdict().items()}))
        return
    for recording, speaker, likelier, probability in found.mislabelled:
        other = "someone unlisted" if likelier is None else likelier
        _say(f"{recording} is probably not {speaker} but {other} ({probability:.1%})")
    for first, second, probability in found.twins:
        _say(f"{first} and {second} are probably one person ({probability:.1%})")
    if not any(found):
        print("no label is probably wrong")


def run_diarise(options: Namespace) -> None:
    model, data = load(options.model), _recordings(options)
    gallery = Gallery.load(options.gallery, model) if options.gallery else None
    note_inputs(list(given(options, "segments").values()))
    check_writable(options.output)
    if options.plot:
        plots.check_plot_output(options.plot)
        if os.path.abspath(options.plot) == os.path.abspath(options.output):
            raise FastfaError("--plot and --output name one file: choose two")
    turns = diarise(model, data, gallery=gallery, **_settings(options, "segments", "speakers"))
    write_rttm(options.output, turns)
    for recording, own in by_recording(turns).items():
        seconds = Counter[str]()
        for turn in own:
            seconds[turn.speaker] += turn.end - turn.start  # type: ignore[assignment]
        _say(f"{recording}: " + ", ".join(f"{name} {x:.0f} s" for name, x in seconds.items()))
    if options.plot:
        plots.save_figure(plots.plot_timeline(turns), options.plot)


def run_der(options: Namespace) -> None:
    found = der(options.rttm, options.reference, **given(options, "collar", "skip_overlap"))
    if options.json:
        print(json.dumps(found))
        return
    print(f"{'speech':13}{found.pop('seconds'):.1f} s")
    for name, share in found.items():
        print(f"{'DER' if name == 'der' else name.replace('_', ' '):13}{share:.2%}")
