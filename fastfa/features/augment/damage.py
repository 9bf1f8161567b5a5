"""A set of channels, each of which damages speech in its own fixed way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fastfa.base import Array
from fastfa.features.augment import faults
from fastfa.features.augment.channels import Fault, microphone, telephone
from fastfa.features.augment.noises import (
    mix_babble,
    simulate_music,
    simulate_noise,
    unit_power,
)
from fastfa.features.augment.rooms import Room, simulate_room
from fastfa_kernels.batches import table_of
from fastfa_kernels.damage import mix_and_filter

# Each condition, and its share of the channels. The first is that of the recordings as given.
CONDITIONS = {
    "clean": 0.0,
    "room": 0.21,
    "noise": 0.19,
    "babble": 0.13,
    "telephone": 0.21,
    "distorted": 0.1,
    "muffled": 0.05,
    "processed": 0.11,
}

CHANNELS_IN_A_SET = 64

_FAULTS = {
    "distorted": faults.DISTORTING,
    "muffled": faults.MUFFLING,
    "processed": faults.PROCESSING,
}
_SNR = {"noise": (2, 20), "babble": (5, 20)}  # dB
_FAINT_SNR = (15, 35)
_ALSO_IN_A_ROOM, _ALSO_FAINT_NOISE, _MUSIC = 0.12, 0.3, 0.3  # shares of channels
_USERS_SHARE = 0.5  # of rooms and noises, where the user gives some
_TALKERS = (1, 2, 3, 4, 5, 6, 8, 12)
_NOTHING = np.empty(0, np.float32)


def condition_of(channels: Array) -> Array:
    """The index in ``CONDITIONS`` of each channel. Every set of channels has the same shares."""
    places = (channels % CHANNELS_IN_A_SET + 0.5) / CHANNELS_IN_A_SET
    return np.searchsorted(np.cumsum(list(CONDITIONS.values())), places)


@dataclass(frozen=True)
class _Channel:
    room: Room | None
    background: Array  # already at its level; it may be empty
    fault: Fault


@dataclass(eq=False, repr=False)
class Damage:
    """Damages speech at one sample rate. The same seeds give the same result on any machine.

    Several recordings go through each channel, so that calibration can see what two strangers in
    one room, or on one line, look like.

    Attributes
    ----------
    voices, noises, rooms
        Speech to make babble of, and any sounds and impulse responses of the user's.
    """

    rate: int
    random_state: int
    voices: Sequence[Array]
    noises: Sequence[Array] = ()
    rooms: Sequence[Array] = ()
    _made: dict[int, _Channel] = field(default_factory=dict)

    def apply(self, samples: Array, number: int, rng: np.random.Generator) -> Array:
        """Send float32 samples through one channel. ``rng`` picks the stretch of its noise."""
        return self.apply_all([samples], [number], [rng.random()])[0]

    def apply_all(
        self, sounds: Sequence[Array], numbers: Sequence[int], places: Sequence[float]
    ) -> list[Array]:
        """Send each sound through its channel. Its noise starts at a place from 0 to 1."""
        for number in numbers:
            if number not in self._made:
                self._made[number] = self._draw(number)
        channels = [self._made[number] for number in numbers]
        heard = [
            np.ascontiguousarray(x if y.room is None else y.room.apply(x), np.float32)
            for x, y in zip(sounds, channels, strict=True)
        ]
        out = [np.empty_like(samples) for samples in heard]
        loops = table_of([channel.background for channel in channels])
        filters = [channel.fault.filter for channel in channels]
        taps = table_of([_NOTHING if x is None else x.taps for x in filters])
        leads = np.array([0 if x is None else x.lead for x in filters])
        mix_and_filter(table_of(heard), loops, np.array(places), taps, leads, table_of(out))
        return [
            x if y.fault.step is None else np.asarray(y.fault.step(x), np.float32)
            for x, y in zip(out, channels, strict=True)
        ]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_made": {}}  # which holds closures, and is drawn again

    def _draw(self, number: int) -> _Channel:
        rng = np.random.default_rng([self.random_state, number])
        condition = list(CONDITIONS)[condition_of(np.array(number))]
        room, background = None, _NOTHING
        if condition == "room" or rng.random() < _ALSO_IN_A_ROOM:
            room = Room(self._users_or(self.rooms, simulate_room, rng))
        if condition in _SNR or rng.random() < _ALSO_FAINT_NOISE:
            level = 10 ** (-rng.uniform(*_SNR.get(condition, _FAINT_SNR)) / 20)
            background = np.float32(level) * unit_power(self._background(condition, rng))
        fault = telephone if condition == "telephone" else microphone
        if condition in _FAULTS:
            kinds = _FAULTS[condition]
            fault = kinds[(number + number // CHANNELS_IN_A_SET) % len(kinds)]
        settings = np.random.default_rng(rng.integers(2**32))
        return _Channel(room, background, fault(self.rate, settings))

    def _background(self, condition: str, rng: np.random.Generator) -> Array:
        if condition != "babble":
            return self._users_or(self.noises, simulate_noise, rng)
        if rng.random() < _MUSIC or not self.voices:
            return simulate_music(self.rate, rng)
        return mix_babble(self.voices, int(rng.choice(_TALKERS)), rng)

    def _users_or(
        self,
        given: Sequence[Array],
        simulate: Callable[[int, np.random.Generator], Array],
        rng: np.random.Generator,
    ) -> Array:
        if given and rng.random() < _USERS_SHARE:
            return given[int(rng.integers(len(given)))]
        return simulate(self.rate, rng)
