"""The commands for conversations: diarise and der."""

import json
import os
from argparse import Namespace
from collections import Counter

from fastfa.cli.common import given, read_recordings, say, task_options
from fastfa.errors import FastfaError
from fastfa.evaluation import plots
from fastfa.evaluation.diarisation import der
from fastfa.files import check_writable, note_inputs
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.lists.rttm import by_recording
from fastfa.io.transcripts.transcript import Transcript
from fastfa.io.transcripts.writing import check_recordings, write_turns
from fastfa.loading import load
from fastfa.tasks.diarising.conversations import conversations_in
from fastfa.tasks.diarising.task import diarise
from fastfa.tasks.gallery import Gallery

_OPTIONS = "segments speakers min_speakers max_speakers speech link prior sex".split()


def run_diarise(options: Namespace) -> None:
    model, data = load(options.model), read_recordings(options)
    gallery = Gallery.load(options.gallery, model) if options.gallery else None
    _check_before_diarising(options, data)
    turns = diarise(model, data, gallery=gallery, **task_options(options, *_OPTIONS))
    write_turns(options.output, turns, options.transcript)
    for recording, own in by_recording(turns).items():
        seconds = Counter[str]()
        for turn in own:
            seconds[turn.speaker] += turn.end - turn.start  # type: ignore[assignment]
        say(f"{recording}: " + ", ".join(f"{name} {x:.0f} s" for name, x in seconds.items()))
    if options.plot:
        plots.save_figure(plots.plot_timeline(turns), options.plot)


def _check_before_diarising(options: Namespace, data: object) -> None:
    if options.prior is not None and not options.gallery:
        raise FastfaError("--prior is about a gallery: give --gallery too")
    note_inputs(list(given(options, "segments", "speech").values()))
    if options.transcript:
        Transcript.read(options.transcript)
    check_writable(options.output)
    if isinstance(data, Corpus):
        names = [conversation.name for conversation in conversations_in(data)]
        check_recordings(options.output, names, bool(options.transcript))
    if options.plot:
        plots.check_plot_output(options.plot)
        if os.path.abspath(options.plot) == os.path.abspath(options.output):
            raise FastfaError("--plot and --output name one file: choose two")


def run_der(options: Namespace) -> None:
    found = der(options.rttm, options.reference, **given(options, "collar", "skip_overlap", "uem"))
    if options.json:
        print(json.dumps(found))
        return
    print(f"{'speech':13}{found.pop('seconds'):.1f} s")
    for name, share in found.items():
        print(f"{'DER' if name == 'der' else name.replace('_', ' '):13}{share:.2%}")
