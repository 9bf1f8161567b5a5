"""Judge whether a division of some speech among K speakers is real, or has cut one voice in two.

Any clustering finds groups that differ, if only in their words or their noise. So a small network
weighs a dozen cues. ``scripts/train_diariser.py`` trained it on simulated dialogues.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fastfa.base import Array
from fastfa.diarisation.alignment import Space, speaker_space
from fastfa.diarisation.spectral import Spectrum
from fastfa.diarisation.voice_model import Blocks, packaged_arrays

# Takes N sets of blocks, and gives a verifier's log ratios (N, N) among them; 0 for no evidence.
Ratios = Callable[[Sequence[Array]], Array]

_WINDOW_FRAMES = 100
_DRIFT_FRAMES = 400  # a voice drifts, so its mean is never known better than from so many frames


def own_cues(blocks: Blocks, blind: Space, spectrum: Spectrum, posteriors: Array) -> Array:
    """Describe a division (B, K), and above all its two most alike speakers."""
    count, frames = posteriors.shape[1], blocks.counts @ posteriors + 1
    space = speaker_space(blocks, posteriors)
    pair, ratio = closest_pair(space, blocks, posteriors)

    labels = posteriors.argmax(axis=1)
    turns = np.bincount(labels[np.diff(labels, prepend=-1) != 0], minlength=count)
    turn_lengths = posteriors.sum(axis=0) / (turns + 0.5) + 1
    traits = posteriors.T @ blocks.traits / (posteriors.T @ blocks.trait_weights + 1)
    distances = [_distance(x, posteriors[:, pair], frames[pair]) for x in (blind, space)]
    return np.hstack(
        [
            [count == 2, np.log(count)],
            spectrum.values[count - 2 : count + 1],
            np.log([frames.min(), *np.sort(frames[pair]), frames.sum()]),
            np.log(np.sort(turn_lengths[pair])),
            np.arcsinh(ratio / 3),
            np.log(distances),
            np.sqrt(np.abs(traits[pair[0]] - traits[pair[1]])),
        ]
    )


def verifier_cues(ratios: Ratios, posteriors: Array) -> Array:
    """How a verifier scores the two most alike speakers, beside each one's own two halves."""
    labels, count = posteriors.argmax(axis=1), posteriors.shape[1]
    halves = [x for k in range(count) for x in np.array_split(np.flatnonzero(labels == k), 2)]
    scores = ratios(halves).reshape(count, 2, count, 2)
    within, between = np.diagonal(scores[:, 0, :, 1]), scores.mean(axis=(1, 3))
    np.fill_diagonal(between, -np.inf)
    pair = list(np.unravel_index(between.argmax(), between.shape))
    best = scores[pair[0], :, pair[1]].max()
    excess = np.max(between - (within + within[:, None]) / 2)
    return np.array([between.max(), best, *np.sort(within[pair]), within.max(), excess])


def log_odds(own: Array, of_verifier: Array | None) -> float:
    """The log odds that there are at least as many speakers as a division has.

    One network hears only the recording. With a verifier, a second one joins it, and their odds
    are averaged, since a verifier may mistake one room for one person.
    """
    odds = [_network("own", own)]
    if of_verifier is not None:
        odds.append(_network("both", np.append(own, of_verifier)))
    return float(np.mean(odds))


def _network(name: str, cues: Array) -> float:
    """One hidden layer. The cues are first kept within the range that it was trained on."""
    arrays = packaged_arrays()
    cues = cues.clip(*arrays[f"{name}_range"])
    hidden = np.append(cues, 1) @ arrays[f"{name}_hidden"]
    return float(np.append(hidden.clip(min=0), 1) @ arrays[f"{name}_output"])


def closest_pair(space: Space, blocks: Blocks, posteriors: Array) -> tuple[list[int], float]:
    """The two most alike speakers, and the voice model's log ratio that they are one person."""
    frames = blocks.counts @ posteriors + 1
    firsts, seconds = np.triu_indices(len(frames), 1)
    means = posteriors.T @ space.sums / frames[:, None]
    squares = (means[firsts] - means[seconds]) ** 2
    same = (1 / frames[firsts] + 1 / frames[seconds] + 2 / _DRIFT_FRAMES)[:, None]
    different = same + 2 * space.variances
    ratios = np.sum(np.log(different / same) - squares / same + squares / different, axis=1) / 2
    return [firsts[ratios.argmax()], seconds[ratios.argmax()]], ratios.max()


def _distance(space: Space, posteriors: Array, frames: Array) -> float:
    """The squared distance of two speakers' means, on average over the axes that matter."""
    first, second = posteriors.T @ space.sums / frames[:, None]
    reliability = space.variances / (space.variances + 1 / _WINDOW_FRAMES)
    return float(np.average((first - second) ** 2, weights=reliability)) + 1e-9
