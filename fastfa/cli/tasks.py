"""The commands that say who is speaking: enrol, identify, cluster and audit."""

import json
import logging
from argparse import Namespace

import numpy as np

from fastfa.cli.common import (
    main_corpus,
    read_recordings,
    say,
    task_options,
)
from fastfa.errors import FastfaError, some
from fastfa.files import GALLERY, check_writable, protecting_inputs
from fastfa.io.lists.label_files import write_utt2spk
from fastfa.io.lists.scores import write_scores
from fastfa.io.lists.trials import Trials
from fastfa.loading import load
from fastfa.printable import printable
from fastfa.tasks.auditing import audit
from fastfa.tasks.clustering import cluster
from fastfa.tasks.enrolling import UNKNOWN
from fastfa.tasks.gallery import Gallery

log = logging.getLogger(__name__)


def run_enrol(options: Namespace) -> None:
    if not (options.recordings or options.remove):
        raise FastfaError("give recordings to enrol, or speakers to --remove")
    model, data = load(options.model), read_recordings(options) if options.recordings else None
    check_writable(options.output, GALLERY)
    with protecting_inputs(outside=False):  # it is there to be changed
        gallery = Gallery.load(options.output, model, missing_ok=not options.remove)
    before = gallery.sizes
    if options.remove:
        gallery.remove(*options.remove)
    if data is not None:
        gallery.add(data, options.name, **task_options(options, "rttm", "append", "sex"))
    now = gallery.sizes
    gallery.save(options.output)
    changes = {
        "new": now.keys() - before.keys(),
        "changed": {name for name in now.keys() & before.keys() if now[name] != before[name]},
        "removed": before.keys() - now.keys(),
    }
    parts = [f"; {kind}: {some(sorted(names))}" for kind, names in changes.items() if names]
    say(f"{options.output}: {len(gallery)} speaker(s){''.join(parts)}")


def run_identify(options: Namespace) -> None:
    gallery, data = Gallery.load(options.gallery, load(options.model)), read_recordings(options)
    if options.output:
        check_writable(options.output)
    answers = gallery.identify(data, **task_options(options, "prior", "sex"))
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
    model, data = load(options.model), read_recordings(options)
    check_writable(options.output)
    groups = cluster(model, data, **task_options(options, "speakers", "sex"))
    write_utt2spk(options.output, groups)
    say(f"{options.output}: {len(set(groups.values()))} speaker(s) in {len(groups)} recording(s)")


def run_audit(options: Namespace) -> None:
    found = audit(load(options.model), main_corpus(options), **task_options(options))
    if options.json:
        print(json.dumps({k: [x._asdict() for x in rows] for k, rows in found._asdict().items()}))
        return
    for recording, speaker, likelier, probability in found.mislabelled:
        other = "someone unlisted" if likelier is None else likelier
        say(f"{recording} is probably not {speaker} but {other} ({probability:.1%})")
    for first, second, probability in found.twins:
        say(f"{first} and {second} are probably one person ({probability:.1%})")
    if not any(found):
        print("no label is probably wrong")
