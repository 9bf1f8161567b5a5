"""Notice a recording that holds two people, by the diariser's judgement."""

import numpy as np

from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.diarisation.counting import Counts, find_speakers
from fastfa.diarisation.frames import FRONT_END
from fastfa.diarisation.speech import Speech
from fastfa.errors import FastfaError
from fastfa.inference.engine import Engine
from fastfa.inference.parts import ratios_within
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import Recording, read_samples

_MOST_SECONDS = 120  # that are checked, in some stretches that are spread evenly
_STRETCHES = 12


def hold_two_voices(engine: Engine, corpus: Corpus) -> Array:
    """Mark the recordings of a corpus that seem to hold two people or more."""

    def holds_two(recording: Recording) -> bool:
        samples, rate = read_samples(recording, corpus.channel)  # type: ignore[arg-type]
        if len(samples) > _MOST_SECONDS * rate:
            length = _MOST_SECONDS * rate // _STRETCHES
            samples = np.concatenate([x[:length] for x in np.array_split(samples, _STRETCHES)])
        try:
            speech = Speech.found_in(FRONT_END.prepare(samples, rate, upsample=True))
        except FastfaError:
            return False
        ratios = ratios_within(engine, speech.sound)
        return bool(find_speakers(speech.blocks(), ratios, Counts(1, 2)).shape[1] > 1)

    return np.array(thread_map(holds_two, corpus.recordings), np.float32)
