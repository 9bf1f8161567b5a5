"""Get the voices of the people whom an RTTM names in some conversations, to enrol them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.compute.progress import track
from fastfa.errors import FastfaError, some
from fastfa.features.sound import Sound
from fastfa.files import PathLike
from fastfa.inference.engine import Engine
from fastfa.inference.frames import report_problems
from fastfa.inference.parts import voice_of
from fastfa.inference.router import Router
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.lists.rttm import Turn, rttm_name
from fastfa.io.vectors import Vectors
from fastfa.spans import complement, intersection, union
from fastfa.tasks.diarising.conversations import Conversation, conversations_in, turns_in
from fastfa.tasks.diarising.sides import read_tracks

_PLACEHOLDER = re.compile(r"(speaker|spkr?|s)?[ _-]?\d{1,2}|[a-z]", re.IGNORECASE)


class NamedVoices(NamedTuple):
    """A system, the audio, and the one speaker who is wanted, if not all are."""

    system: Engine | Router
    corpus: Corpus
    only: str | None
    sex: str | None

    def for_gallery(
        self, turns: Iterable[Turn] | PathLike, enrolled: list[str], append: bool, skip: bool
    ) -> Vectors:
        """The voices, with their names as a gallery spells them. See ``Gallery.add``."""
        voices, spellings = self._vectors(turns, skip), {rttm_name(x): x for x in enrolled}
        voices = voices.relabelled(speakers=[spellings.get(x, x) for x in voices.labels.speakers])
        if not append:
            _refuse_placeholders(voices, enrolled)
        return voices

    def _vectors(self, turns: Iterable[Turn] | PathLike, skip_unusable: bool) -> Vectors:
        """A labelled vector for each speaker of each conversation, from where they talk alone."""
        conversations, voices, problems = conversations_in(self.corpus), [], {}
        listed = list(zip(conversations, turns_in(conversations, turns), strict=True))
        for conversation, own in track(listed, "recordings"):
            try:
                for name, voice in self._voices(conversation, own):
                    key = f"{name} in {conversation.name}"
                    if voice is None:
                        problems[key] = "too little speech in which nobody else talks"
                    else:
                        voices.append(voice.relabelled(ids=[key], speakers=[name], sessions=[key]))
            except FastfaError as error:
                problems[conversation.name] = str(error)
        if not (voices or problems):
            names = sorted({turn.speaker for _, own in listed for turn in own})
            raise FastfaError(f"the turns have no {self.only!r}, only {some(names)}")
        report_problems(problems, len(voices), skip_unusable)
        return Vectors.join(voices).relabelled(source=self.corpus.labels.source)

    def _voices(
        self, conversation: Conversation, turns: list[Turn]
    ) -> Iterator[tuple[str, Vectors | None]]:
        if not turns:
            raise FastfaError("no turn is in it")
        tracks = read_tracks(conversation, self.corpus.channel)
        front_end, rate = self.system.first.extractor.front_end.for_speech(), tracks[0].rate
        front_end.check_rate(rate, self.corpus.upsample)
        for name in dict.fromkeys(turn.speaker for turn in turns):
            if self.only is None or rttm_name(self.only) == rttm_name(name):
                spans = intersection(_alone(name, turns), conversation.cuts)[0]
                # In a call, the speaker is on the side that has most of this time for its own.
                side = max(tracks, key=lambda x: np.diff(intersection(spans, x.own)[0]).sum())
                edges = np.rint((spans - conversation.start) * rate).astype(np.intp)
                samples = np.concatenate([side.samples[:0], *(side.samples[a:b] for a, b in edges)])
                sound, voice = Sound.of(samples, rate), None
                if len(samples) > rate / 10:
                    voice = voice_of(self.system, sound, np.arange(sound.block_count), self.sex)
                yield self.only or name, voice


def _refuse_placeholders(voices: Vectors, enrolled: Iterable[str]) -> None:
    """Refuse to take names like "speaker1" or "A" in several recordings for one person's."""
    counts = Counter([*voices.labels.speakers, *set(enrolled) & set(voices.labels.speakers)])
    if names := [name for name, n in counts.items() if n > 1 and _PLACEHOLDER.fullmatch(name)]:
        raise FastfaError(
            f"{some(names)} may be someone else in each recording, or in the gallery: give the "
            "speakers their names. If each name is one person, say so with `append=True`"
        )


def _alone(name: str, turns: list[Turn]) -> Array:
    own = union([(turn.start, turn.end) for turn in turns if turn.speaker == name])
    others = union([(turn.start, turn.end) for turn in turns if turn.speaker != name])
    return intersection(own, complement(others))[0]
