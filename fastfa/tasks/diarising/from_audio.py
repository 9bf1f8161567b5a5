"""Divide the speech of some recordings among their speakers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from fastfa.base import Array
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_count, thread_map
from fastfa.diarisation.counting import Counts, find_speakers
from fastfa.diarisation.frames import RATE
from fastfa.errors import FastfaError
from fastfa.inference.engine import Engine
from fastfa.inference.frames import report_unusable
from fastfa.inference.memory import PROGRAM
from fastfa.inference.parts import ratios_within, voice_of
from fastfa.inference.router import Router
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import channel_count, probe
from fastfa.loading import load
from fastfa.outcomes import attempt
from fastfa.tasks.common import rows_by_speaker
from fastfa.tasks.diarising.conversations import Conversation
from fastfa.tasks.diarising.found import Found
from fastfa.tasks.diarising.sides import Side, read_sides

_ON_A_SIDE = Counts(prior=-2.0)  # most sides of a call have one speaker
_BYTES_PER_SAMPLE = 8  # of a channel, as it is read and resampled
_BYTES_PER_SECOND = 150_000  # of a side, for its speech and its frames
_WORKING_BYTES = 2**26
_VOICES_AT_ONCE = 64  # at most, that a model embeds
_FOR_EACH_THREAD = 4  # recordings in a round, so that threads seldom wait for the longest


@dataclass(frozen=True)
class AudioDiariser:
    """A system, a corpus, and what is asked. ``wants_voices`` adds each speaker's vector."""

    system: Engine | Router
    corpus: Corpus
    counts: Counts
    wants_voices: bool
    sex: str | None

    def results(
        self, conversations: list[Conversation], skip_unusable: bool
    ) -> Iterator[tuple[str, Found]]:
        """Each usable conversation's name and speakers."""
        step, problems = self._reserve(conversations), dict[int, str]()
        rounds = [conversations[k : k + step] for k in range(0, len(conversations), step)]
        for some in track(rounds, "recordings"):
            for conversation, found in zip(some, thread_map(self._attempt, some), strict=True):
                if isinstance(found, FastfaError):
                    problems |= dict.fromkeys(conversation.rows, str(found))
                else:
                    yield conversation.name, found
        failures = np.array([*problems]), np.array([*problems.values()])
        report_unusable(self.corpus, [failures], skip_unusable)

    def _reserve(self, conversations: list[Conversation]) -> int:
        """Set memory aside, and return how many conversations may be handed to the threads."""
        workspace, extractor = self.system.workspace, self.system.first.extractor
        embeddings, sizes = extractor.embeddings.values(), (*extractor.sizes, _VOICES_AT_ONCE)
        model = 8 * np.prod(sizes) + sum(embedding.memory(*sizes) for embedding in embeddings)
        needs = [model + _memory(conversation) for conversation in conversations]
        together = PROGRAM + sum(sorted(needs)[-thread_count() :])
        fits = together <= workspace.max_memory
        longest = conversations[np.argmax(needs)].name
        workspace.reserve(together if fits else PROGRAM + max(needs), f"diarising {longest}")
        return _FOR_EACH_THREAD * thread_count() if fits else 1

    def _attempt(self, conversation: Conversation) -> Found | FastfaError:
        front_end = self.system.first.extractor.front_end.for_speech()
        options = self.corpus.channel, self.corpus.upsample
        sides = attempt(read_sides, conversation, front_end, *options)
        if isinstance(sides, FastfaError):
            return sides
        return Found.join(list(map(self._found, sides, self._posteriors(sides))))

    def _posteriors(self, sides: list[Side]) -> list[Array]:
        """Each side's speakers. Any limits are on the number of them all."""
        if len(sides) == 1:
            return [self._speakers(sides[0], self.counts)]
        found = [self._speakers(side, _ON_A_SIDE) for side in sides]
        sizes = [(x.shape[1], len(x)) for x in found]
        total = sum(speakers for speakers, _ in sizes)
        for k in sorted(range(len(sides)), key=sizes.__getitem__, reverse=True):
            others = total - found[k].shape[1]
            if (wanted := max(1, self.counts.nearest(total) - others)) != found[k].shape[1]:
                found[k] = self._speakers(sides[k], _ON_A_SIDE._replace(least=wanted, most=wanted))
                total = others + found[k].shape[1]
        return found

    def _speakers(self, side: Side, counts: Counts) -> Array:
        sound = side.speech.sound
        ratios = ratios_within(self.system.first, sound) or ratios_within(_starter(), sound)
        return find_speakers(side.speech.blocks(), ratios, counts)

    def _found(self, side: Side, posteriors: Array) -> Found:
        labels = posteriors.argmax(axis=1)
        voices = [
            voice_of(self.system, side.speech.whole, side.speech.numbers[blocks], self.sex)
            if self.wants_voices
            else None
            for blocks in rows_by_speaker(labels)
        ]
        return Found(side.spans, labels[side.blocks], posteriors.max(axis=1)[side.blocks], voices)


@cache
def _starter() -> Engine:
    """The judge of a division, for a system whose own ratios are unknown or weak."""
    with load("starter").engine() as engine:
        return engine.first


def _memory(conversation: Conversation) -> float:
    """The bytes that diarising takes, apart from the model's."""
    rate, seconds = probe(conversation.audio)
    tracks = 2 if channel_count(conversation.audio) == 2 else 1
    each_second = _BYTES_PER_SAMPLE * max(rate, RATE) + _BYTES_PER_SECOND
    return _WORKING_BYTES + tracks * seconds * each_second
