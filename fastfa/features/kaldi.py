"""The front end of Kaldi's speaker recipes, for the models that they trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fastfa.base import Array, as_array, check_choice
from fastfa.errors import FastfaError
from fastfa.features.detector import packaged_detector
from fastfa.features.front_end import NO_SPEECH
from fastfa.features.mfcc import Analysis, MelTables, mel_tables
from fastfa.features.sound import Sound
from fastfa.features.steps import Features, FrameSteps
from fastfa.files import PathLike
from fastfa.io.audio.resampling import resample, sharp
from fastfa.io.audio.samples import Channel
from fastfa.io.corpus.recordings import StoredFeatures, read_samples
from fastfa.io.kaldi.options import read_options

_FULL_SCALE = 32768  # Kaldi's samples are 16-bit whole numbers
_EPSILON = float(np.finfo(np.float32).eps)  # its floor for an energy
_WINDOW_POWERS = {"povey": 0.85, "hanning": 1.0, "rectangular": 0.0}

# Kaldi's defaults, and the options that fastfa has only at theirs.
_MFCC = {
    "sample-frequency": 16000.0,
    "frame-length": 25.0,
    "frame-shift": 10.0,
    "low-freq": 20.0,
    "high-freq": 0.0,
    "num-mel-bins": 23,
    "num-ceps": 13,
    "cepstral-lifter": 22.0,
    "preemphasis-coefficient": 0.97,
    "window-type": "povey",
    "snip-edges": True,
    "dither": 1.0,
    "energy-floor": 0.0,
    "allow-downsample": False,
    "allow-upsample": False,
}
_FIXED_MFCC = {
    **dict.fromkeys(
        ("use-energy", "raw-energy", "remove-dc-offset", "round-to-power-of-two"), True
    ),
    **dict.fromkeys(("htk-compat", "subtract-mean"), False),
    "vtln-warp": 1.0,
}
_VAD = {
    "vad-energy-threshold": 5.0,
    "vad-energy-mean-scale": 0.5,
    "vad-frames-context": 0,
    "vad-proportion-threshold": 0.6,
}
_DELTAS = {"delta-window": 2, "delta-order": 2}
_RECIPES_DELTAS = {"delta-window": 3, "delta-order": 2}  # what their scripts put in delta_opts
_LARGEST_OPTION = 1e6
_CUTOFF, _ZERO_CROSSINGS = 0.99, 6  # of Kaldi's resampler: a share of the lower Nyquist rate


def _check_option(name: str, value: Any, kind: type) -> None:
    is_number = isinstance(value, int | kind) and kind is not str
    if not (abs(value) <= _LARGEST_OPTION if is_number else isinstance(value, kind)):
        raise FastfaError(f"{value!r:.60} is no value for --{name}")


def _kaldis_filter(factor: int) -> Array:
    """A sinc under a Hann window, with ``factor`` taps for each sample at the lower rate."""
    reach = int(_ZERO_CROSSINGS * factor / _CUTOFF)
    places = np.arange(-reach, reach + 1) * _CUTOFF / factor
    return np.sinc(places) * np.cos(np.pi * places / _ZERO_CROSSINGS / 2) ** 2 * _CUTOFF / factor


@dataclass(eq=False, kw_only=True)
class KaldiFeatures(FrameSteps):
    """Takes a feats.scp of finished features, or of cepstra with a vad.scp.

    Cepstra get deltas and a sliding mean, and only then lose their unvoiced frames.
    """

    takes_audio = False

    size: int = 0  # of the finished features
    normalisation: str = "mean"

    @classmethod
    def for_extractor(cls, path: PathLike, size: int, **options: Any) -> Self:
        """With the deltas that a file delta_opts beside an extractor names, or else the usual."""
        listed = Path(path).with_name("delta_opts")
        deltas = read_options(listed, _DELTAS, {}) if listed.is_file() else _RECIPES_DELTAS
        order, window = deltas["delta-order"], deltas["delta-window"]
        return cls(size=size, deltas=order, delta_window=window, **options)

    @property
    def dim(self) -> int:
        return self.size

    def describe(self) -> str:
        return f"{self.size} of Kaldi's stored features"

    def completed(self, usual: int | None) -> Self:
        return self

    def features_of(self, recording: Any, channel: Channel, upsample: bool) -> Features:
        frames, voiced = recording.read()
        frames = as_array(frames, "features", "T", "F", dtype=np.float32)
        cepstra = self.size // (self.deltas + 1)
        if frames.shape[1] not in (self.size, cepstra) or not len(frames):
            raise FastfaError(
                f"it has the shape {frames.shape}, and this model takes {cepstra} cepstra, or "
                f"{self.size} finished features"
            )
        if voiced is not None and voiced.shape != (len(frames),):
            raise FastfaError(f"it has {len(frames)} frames, but {voiced.size} in vad.scp")
        if frames.shape[1] == self.size:
            return self._voiced_only(frames, slice(None) if voiced is None else voiced)
        return self._from_cepstra(frames, voiced)

    def _from_cepstra(self, cepstra: Array, voiced: Array | None) -> Features:
        marks = self._voiced(cepstra[:, 0]) if voiced is None else voiced
        return self._voiced_only(self._from_static(cepstra, None), marks)

    def _voiced_only(self, frames: Array, voiced: Array | slice) -> Features:
        if not len(frames := frames[voiced]):
            raise FastfaError("silent: Kaldi's VAD marks none of its frames as voiced")
        return Features(frames, np.empty(0, np.float32))

    def _voiced(self, log_energy: Array) -> Array:
        if self.normalisation == "none":  # diarisation recipes cut out the speech beforehand
            return np.ones(len(log_energy), bool)
        raise FastfaError("cepstra need a vad.scp beside their feats.scp, or a model with `conf`")


@dataclass(eq=False, kw_only=True)
class KaldiFrontEnd(KaldiFeatures):
    """Also takes audio. ``mfcc`` and ``vad`` are Kaldi's options, under its names."""

    takes_audio = True

    mfcc: dict[str, Any]
    vad: dict[str, Any]

    @classmethod
    def read(cls, folder: PathLike, extractor: PathLike, size: int, **options: Any) -> Self:
        """Read a folder's mfcc.conf and vad.conf, for an extractor of ``size`` features."""
        if Path(folder).is_file():
            raise FastfaError(f"`conf` is the folder of mfcc.conf and vad.conf, and not {folder}")
        mfcc = read_options(Path(folder, "mfcc.conf"), _MFCC, _FIXED_MFCC)
        vad = read_options(Path(folder, "vad.conf"), _VAD, {})
        for name, least in {
            "frame-shift": 1,
            "num-mel-bins": mfcc["num-ceps"],
            "vad-frames-context": 0,
        }.items():
            if (value := (mfcc | vad)[name]) < least:
                raise FastfaError(f"in {folder}, --{name} must be at least {least}, not {value}")
        front_end = cls.for_extractor(
            extractor, size, mfcc=mfcc, vad=vad, hop_seconds=mfcc["frame-shift"] / 1000, **options
        )
        if mfcc["num-ceps"] * (front_end.deltas + 1) != size:
            raise FastfaError(
                f"{Path(folder, 'mfcc.conf')} gives {mfcc['num-ceps']} cepstra with "
                f"{front_end.deltas} deltas, but {extractor} takes {size} features: give the "
                "folder that it was trained with"
            )
        return front_end

    def __post_init__(self) -> None:
        super().__post_init__()
        for options, defaults in ((self.mfcc, _MFCC), (self.vad, _VAD)):
            for name, default in defaults.items():
                _check_option(name, options[name], type(default))
        check_choice("window-type", self.mfcc["window-type"], _WINDOW_POWERS)
        self._mel_tables()  # checks the rate and the band

    @property
    def _rate(self) -> int:
        return round(self.mfcc["sample-frequency"])

    def describe(self) -> str:
        return f"{self.size} of Kaldi's features at {self._rate} Hz"

    def features_of(self, recording: Any, channel: Channel, upsample: bool) -> Features:
        if isinstance(recording, StoredFeatures):
            return super().features_of(recording, channel, upsample)
        samples, rate = read_samples(recording, channel)
        is_allowed = self.mfcc["allow-upsample" if rate < self._rate else "allow-downsample"]
        if rate < self._rate and not (upsample or is_allowed):
            raise FastfaError(
                f"its rate of {rate} Hz is below the model's {self._rate} Hz: accept worse scores "
                "with `upsample=True`"
            )
        if Sound.without_silence(samples, rate).speech(packaged_detector()) is None:
            raise FastfaError(NO_SPEECH)
        samples = resample(samples, rate, self._rate, _kaldis_filter if is_allowed else sharp)
        return self._from_cepstra(self._cepstra(samples), None)

    def _cepstra(self, samples: Array) -> Array:
        options, tables = self.mfcc, self._mel_tables()
        samples = samples * np.float32(_FULL_SCALE)
        if options["dither"]:  # seeded, so that a recording always gets one score
            noise = np.random.default_rng(0).standard_normal(len(samples), np.float32)
            samples += np.float32(options["dither"]) * noise
        if not options["snip-edges"]:  # frames are centred on their hops, and the ends mirrored
            length, hop = self._samples_in("frame-length"), self._samples_in("frame-shift")
            count, before = (len(samples) + hop // 2) // hop, length // 2 - hop // 2
            samples = np.pad(samples, (max(before, 0), length), "symmetric")[max(-before, 0) :]
            samples = samples[: (count - 1) * hop + length]
        cepstra = tables.cepstra(tables.energies(samples, 1.0), _EPSILON, _EPSILON)
        if not len(cepstra):
            raise FastfaError("too short: it has no whole frame")
        if options["energy-floor"] > 0:
            cepstra[:, 0] = cepstra[:, 0].clip(min=np.log(options["energy-floor"]))
        return cepstra

    def _voiced(self, log_energy: Array) -> Array:
        bar = (
            self.vad["vad-energy-threshold"] + self.vad["vad-energy-mean-scale"] * log_energy.mean()
        )
        reach, places = self.vad["vad-frames-context"], np.arange(len(log_energy))
        starts, stops = (places - reach).clip(min=0), (places + reach + 1).clip(max=len(places))
        loud = np.append(0, np.cumsum(log_energy > bar))
        share = np.float32(self.vad["vad-proportion-threshold"])
        return loud[stops] - loud[starts] >= (stops - starts).astype(np.float32) * share

    def _samples_in(self, option: str) -> int:
        return int(self._rate * self.mfcc[option] / 1000)

    def _mel_tables(self) -> MelTables:
        options, high = self.mfcc, self.mfcc["high-freq"]
        analysis = Analysis(
            sample_rate=self._rate,
            cepstra=options["num-ceps"],
            filters=options["num-mel-bins"],
            low=options["low-freq"],
            high=high if high > 0 else self._rate / 2 + high,
            frame_seconds=self._samples_in("frame-length") / max(self._rate, 1),
            hop_seconds=self._samples_in("frame-shift") / max(self._rate, 1),
            window_power=_WINDOW_POWERS[options["window-type"]],
            preemphasis=options["preemphasis-coefficient"],
            lifter=options["cepstral-lifter"],
        )
        return mel_tables(analysis)
