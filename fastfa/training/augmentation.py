"""Damaged copies of the training recordings."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.calibration.folds import FOLDS
from fastfa.calibration.trial_lists import Utterances
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.threads import thread_map
from fastfa.errors import FastfaError
from fastfa.evaluation.folds import NO_FOLD
from fastfa.features.augment.damage import CHANNELS_IN_A_SET, Damage, condition_of
from fastfa.features.augment.rooms import trim_response
from fastfa.features.front_end import FrontEnd
from fastfa.features.sound import Sound, measured
from fastfa.features.steps import Features
from fastfa.files import PathLike
from fastfa.inference.frames import Analyser
from fastfa.io.audio.resampling import resample
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import Recording, StoredFeatures, read_samples
from fastfa.outcomes import then

log = logging.getLogger(__name__)

COPY_SECONDS = (3, 9)  # a copy is cut to a length between these

_VOICES, _VOICE_SECONDS = 32, 8  # for babble
_MOST_FILES, _NOISE_SECONDS = 64, 16  # of the user's


class Augmentation(NamedTuple):
    """The options that describe the copies."""

    copies: int
    noise: PathLike | None
    rooms: PathLike | None
    random_state: int


@dataclass(frozen=True, eq=False)
class Copier:
    """The ``Variants`` that are damaged copies, each through one of ``channels`` (R, copies).

    ``draws`` (R, copies, 3), from 0 to 1, choose a copy's length, its start, and that of its noise.
    """

    damage: Damage
    channels: Array
    draws: Array

    @classmethod
    def of(
        cls, corpus: Corpus, fold_of: Array, front_end: FrontEnd, options: Augmentation
    ) -> "Copier":
        """Choose the channels. Each fold has a set of its own, so its back end has not met them."""
        rate, rng = front_end.sample_rate, np.random.default_rng(options.random_state)
        assert rate is not None
        shape = len(corpus), options.copies
        folds = fold_of[:, None]
        sets = np.where(folds == NO_FOLD, rng.integers(FOLDS, size=shape), folds)
        channels = CHANNELS_IN_A_SET * sets + rng.integers(CHANNELS_IN_A_SET, size=shape)
        noises = _read_all(options.noise, rate, rng, lambda x: _middle(x, _NOISE_SECONDS * rate))
        rooms = _read_all(options.rooms, rate, rng, lambda x: trim_response(x, rate))
        damage = Damage(rate, options.random_state, _voices(corpus, front_end, rng), noises, rooms)
        return cls(damage, channels, rng.random((*shape, 3)))

    def identity(self) -> str:
        """A name that changes whenever a copy of the same recordings would."""
        damage = self.damage
        sounds = [list(x) for x in (damage.voices, damage.noises, damage.rooms)]
        return fingerprint(self.channels, self.draws, damage.random_state, *sounds)

    @property
    def most(self) -> int:
        """The copies of one recording."""
        return self.channels.shape[1]

    def features(
        self, analyser: Analyser, speech: list[Sound], rows: list[int]
    ) -> list[list[Features | FastfaError]]:
        """Make and analyse some recordings' copies."""
        rate, parts, places = self.damage.rate, [], []
        for sound, draws in zip(speech, self.draws[rows].tolist(), strict=True):
            for size, place, noise_place in draws:
                seconds = COPY_SECONDS[0] + size * (COPY_SECONDS[1] - COPY_SECONDS[0])
                length = min(round(rate * seconds), len(sound.samples))
                parts.append(
                    sound.samples[int(place * (len(sound.samples) - length + 1)) :][:length]
                )
                places.append(noise_place)
        damaged = self.damage.apply_all(parts, self.channels[rows].ravel().tolist(), places)
        copies = measured(damaged, [rate] * len(damaged))
        if analyser.sample_embedding is not None:  # which, unlike a front end, may hear the level
            levels = (sound.deviation for sound in speech for _ in range(self.most))
            for copy, level in zip(copies, levels, strict=True):
                copy.samples = copy.samples * np.float32(level / copy.deviation)
                copy.deviation = level
        found = then(analyser.features, analyser.front_end.for_speech().select(copies))
        return [found[k : k + self.most] for k in range(0, len(found), self.most)]


def utterances_of(corpus: Corpus, copier: Copier | None) -> Utterances:
    """A corpus's recordings, each with its copies if there are any."""
    utterances = Utterances.undamaged(corpus.labels)
    if copier is None:
        return utterances
    channels = np.hstack([utterances.channels, copier.channels])
    return Utterances(
        corpus.labels, channels, np.hstack([utterances.conditions, condition_of(copier.channels)])
    )


def _voices(corpus: Corpus, front_end: FrontEnd, rng: np.random.Generator) -> list[Array]:
    def read(row: int) -> Sound | FastfaError:
        return front_end.speech_of([corpus.recordings[row]], corpus.channel, corpus.upsample)[0]

    # One that is unusable is reported with the others, when all are read.
    voices = thread_map(read, rng.permutation(len(corpus))[:_VOICES].tolist())
    return [_middle(x.samples, _VOICE_SECONDS * x.rate) for x in voices if isinstance(x, Sound)]


def _read_all(
    path: PathLike | None, rate: int, rng: np.random.Generator, cut: Callable[[Array], Array]
) -> list[Array]:
    """Some of the user's noises or impulse responses: the first channel, cut to size."""
    if path is None:
        return []
    sounds = Corpus.read(path)
    if not isinstance(sounds, Corpus) or not sounds.has_audio:
        raise FastfaError(f"{path} should be audio, or a folder of it")

    def read(row: int) -> Array:
        recording: Recording = sounds.recordings[row]
        assert not isinstance(recording, StoredFeatures)
        samples, own_rate = read_samples(recording, 1)
        samples = cut(resample(samples, own_rate, rate)) if len(samples) else samples
        if not samples.any():
            raise FastfaError(f"{path} has {sounds.ids[row]}, which is silent: remove it")
        return samples

    if len(sounds) > _MOST_FILES:
        log.info(f"{path}: using {_MOST_FILES} of its {len(sounds)} files, chosen at random")
    return thread_map(read, rng.permutation(len(sounds))[:_MOST_FILES].tolist())


def _middle(samples: Array, most: int) -> Array:
    start = max(0, (len(samples) - most) // 2)
    return samples[start : start + most].copy()
