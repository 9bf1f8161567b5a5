"""Damaged copies of the training recordings."""

import logging
from collections.abc import Callable
from contextlib import suppress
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
from fastfa.features.sound import Sound
from fastfa.features.steps import Features
from fastfa.files import PathLike
from fastfa.inference.frames import Analyser
from fastfa.io.audio.resampling import resample
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import Recording, StoredFeatures, read_samples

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
    """The ``Variants`` that are damaged copies, each through one of ``channels`` (R, copies)."""

    damage: Damage
    channels: Array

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
        return cls(damage, channels)

    def identity(self) -> str:
        """A name that changes whenever a copy of the same recordings would."""
        damage = self.damage
        sounds = [list(x) for x in (damage.voices, damage.noises, damage.rooms)]
        return fingerprint(self.channels, damage.random_state, *sounds)

    @property
    def most(self) -> int:
        """The copies of one recording."""
        return self.channels.shape[1]

    def features(self, analyser: Analyser, speech: Sound, row: int) -> list[Features]:
        """Make and analyse one recording's copies."""
        rng = np.random.default_rng([self.damage.random_state, row, 1])
        rate, found = speech.rate, []
        for channel in self.channels[row].tolist():
            length = min(round(rate * rng.uniform(*COPY_SECONDS)), len(speech.samples))
            start = rng.integers(len(speech.samples) - length + 1)
            damaged = self.damage.apply(speech.samples[start : start + length], channel, rng)
            try:
                kept = analyser.front_end.for_speech().select(Sound.of(damaged, rate))
                found.append(analyser.features(kept))
            except FastfaError:  # too little of the speech is left
                found.append(analyser.features(speech))
        return found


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
    def read(row: int) -> Array | None:
        with suppress(FastfaError):  # it is reported with the others, when all are read
            speech = front_end.speech_of(corpus.recordings[row], corpus.channel, corpus.upsample)
            return _middle(speech.samples, _VOICE_SECONDS * speech.rate)
        return None

    voices = thread_map(read, rng.permutation(len(corpus))[:_VOICES].tolist())
    return [samples for samples in voices if samples is not None]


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
