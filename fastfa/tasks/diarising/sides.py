"""Read a conversation, and find the speech on each of its sides. Most have one side."""

from typing import NamedTuple, Self

import numpy as np

from fastfa.base import Array
from fastfa.diarisation.channels import mixed, sides_of_call
from fastfa.diarisation.frames import FRONT_END
from fastfa.diarisation.speech import LONGEST_PAUSE, Speech
from fastfa.errors import FastfaError
from fastfa.features.detector import BLOCK_SECONDS
from fastfa.features.front_end import FrontEnd
from fastfa.io.audio.samples import Channel
from fastfa.io.corpus.recordings import channel_count, read_samples
from fastfa.outcomes import attempt
from fastfa.spans import complement, intersection, nearest_times, union
from fastfa.tasks.diarising.conversations import Conversation

ALWAYS = complement(np.empty((0, 2)))


class Track(NamedTuple):
    """Mono samples, and the stretches (N, 2) of the file in which they are not an echo."""

    samples: Array
    rate: int
    own: Array = ALWAYS


class Side(NamedTuple):
    """A track's speech, its stretches (N, 2) of the file, and the block that each goes with."""

    speech: Speech
    spans: Array
    blocks: Array

    @classmethod
    def of(cls, track: Track, conversation: Conversation, all_is_speech: bool) -> Self:
        """Find the speech within a conversation's cuts, or take all of them for speech."""
        sound = FRONT_END.prepare(track.samples, track.rate, upsample=True)
        origin = conversation.start + np.argmax(track.samples != 0) / track.rate
        times = origin + BLOCK_SECONDS * (np.arange(sound.block_count)[:, None] + [0, 1])
        allowed = np.zeros(len(times), bool)
        allowed[intersection(times, intersection(conversation.cuts, track.own)[0])[1]] = True
        if all_is_speech:
            speech, spoken = Speech.given(sound, allowed), conversation.cuts
        else:
            speech = Speech.found_in(sound, allowed)
            spoken, _ = intersection(union(times[speech.numbers], LONGEST_PAUSE), conversation.cuts)
        return cls(speech, *intersection(nearest_times(times[speech.numbers]), spoken))


def read_tracks(conversation: Conversation, channel: Channel) -> list[Track]:
    """The two sides of a call, or else one track: the chosen channel, or the mix of them all."""
    audio = conversation.audio
    if channel or audio.channel or channel_count(audio) != 2:
        return [Track(*read_samples(audio, channel or "mix"))]
    (left, rate), (right, _) = read_samples(audio, 1), read_samples(audio, 2)
    if not (sides := sides_of_call(left, right, rate)):
        return [Track(mixed(left, right), rate)]
    pairs = zip((left, right), sides, strict=True)
    return [Track(samples, rate, conversation.start + own) for samples, own in pairs]


def read_sides(
    conversation: Conversation, front_end: FrontEnd, channel: Channel, upsample: bool
) -> list[Side]:
    """The sides that have speech, at a rate that a model's ``front_end`` accepts."""
    if not len(conversation.cuts):
        raise FastfaError("`speech` marks no speech in it")
    tracks = read_tracks(conversation, channel)
    front_end.check_rate(tracks[0].rate, upsample)
    all_is_speech = conversation.all_is_speech and len(tracks) == 1
    outcomes = [attempt(Side.of, track, conversation, all_is_speech) for track in tracks]
    errors = [x for x in outcomes if isinstance(x, FastfaError)]
    if len(errors) == len(tracks):
        raise errors[0]
    return [x for x in outcomes if isinstance(x, Side)]
