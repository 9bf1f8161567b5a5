"""Samples to frames. Threads share recordings, so one recording runs on one."""

import tempfile
from pathlib import Path

import numpy as np

import fastfa
from fastfa.features.augment.damage import CHANNELS_IN_A_SET, Damage
from fastfa.features.detector import packaged_detector
from fastfa.features.kaldi import KaldiFrontEnd
from fastfa.features.sound import Sound
from fastfa.io.audio.resampling import resample
from fastfa.io.corpus.recordings import Samples
from fastfa.synthetic import Voice

from .common import Benchmark, sizes


class FrontEnd(Benchmark):
    params = (sizes(60, 600), [1])
    param_names = ("seconds", "threads")

    def prepare(self, seconds: int) -> None:
        self.samples = np.tile(Voice.random(self.rng).speak(10, self.rng), seconds // 10)
        self.cepstra = fastfa.mfcc(self.samples, 16000)
        self.frames = fastfa.FrontEnd().transform(self.samples, 16000)
        fastfa.warp_features(self.frames[:10])
        self.damage = Damage(16000, 0, [self.samples[:100_000]])
        with tempfile.TemporaryDirectory() as folder:  # empty files give Kaldi's defaults
            for name in ("mfcc.conf", "vad.conf"):
                Path(folder, name).touch()
            self.kaldi = KaldiFrontEnd.read(folder, Path(folder, "final.ie"), 39)
        self.time_damage()
        self.time_kaldis()
        self.time_resampling()

    def time_whole(self, *_: object) -> None:
        fastfa.FrontEnd().transform(self.samples, 16000)

    def peakmem_whole(self, *_: object) -> None:
        fastfa.FrontEnd().transform(self.samples, 16000)

    def time_mfcc(self, *_: object) -> None:
        fastfa.mfcc(self.samples, 16000)

    def time_deltas(self, *_: object) -> None:
        fastfa.add_deltas(self.cepstra)

    def time_sliding_mean(self, *_: object) -> None:
        fastfa.sliding_mean_normalise(self.frames)

    def time_warping(self, *_: object) -> None:
        fastfa.warp_features(self.frames)

    def time_resampling(self, *_: object) -> None:
        resample(self.samples, 48000, 16000)

    def time_kaldis(self, *_: object) -> None:
        self.kaldi.features_of(Samples(self.samples, 16000), None, False)

    def time_speech_detection(self, *_: object) -> None:
        Sound.of(self.samples, 16000).speech(packaged_detector())

    def time_damage(self, *_: object) -> None:
        for channel, part in enumerate(np.array_split(self.samples, CHANNELS_IN_A_SET)):
            self.damage.apply(part, channel, self.rng)
