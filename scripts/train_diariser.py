"""Train the diariser's voice model and its judge on simulated dialogues. It needs scikit-learn.

    python -m scripts.train_diariser CORPUS... -o fastfa/diarisation/diariser.npz

Three quarters of a corpus's speakers train the voice model, and the others the judge, as do all of
a corpus with under 40. docs/diarisation.md names the corpora behind the weights in the package.
"""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import linalg
from scipy.optimize import linear_sum_assignment
from sklearn.neural_network import MLPClassifier

import fastfa
from fastfa import Corpus
from fastfa.compute.threads import thread_map
from fastfa.diarisation.counting import MOST_AT_ONCE, divisions
from fastfa.diarisation.frames import BlockFrames, block_frames
from fastfa.diarisation.judge import verifier_cues
from fastfa.diarisation.speech import Speech
from fastfa.diarisation.voice_model import VoiceModel, supervectors
from fastfa.features.augment.noises import simulate_noise, stretch_of, unit_power
from fastfa.features.detector import BLOCK_SECONDS
from fastfa.features.sound import Sound
from fastfa.inference.parts import Parts
from scripts.dialogues import RATE, conversation

GAUSSIANS, RANK, RIDGE = 32, 40, 0.5
NOISE_WEIGHT = 50  # of the directions in which noise moves a voice, which the projection avoids
PIECE = 8  # blocks, over which one voice's variation is measured
SMALL_CORPUS = 40  # speakers
DIALOGUES = 25  # for the voice model, times the root of a corpus's speakers; thrice for the judge
UNITS, NETWORKS = 12, 4  # the hidden layer joins so many networks, each with so many units


def dialogues(corpus: Corpus, times: int, use: Callable[[Speech, np.ndarray], object]) -> list:
    """Apply ``use`` to simulated speech and each block's speaker, or -1 for none or several."""

    def one(number: int) -> object:
        samples, turns = conversation(corpus, np.random.default_rng([times, number]), "")
        try:
            speech = Speech.found_in(Sound.of(samples.astype(np.float32), RATE))
        except fastfa.FastfaError:
            return None
        centres, names = BLOCK_SECONDS * (speech.numbers + 0.5), sorted({x.speaker for x in turns})
        talks = np.zeros((len(centres), len(names)), bool)
        for _, start, end, name in turns:
            talks[:, names.index(name)] |= (start <= centres) & (centres < end)
        return use(speech, np.where(talks.sum(axis=1) == 1, talks.argmax(axis=1), -1))

    count = round(times * DIALOGUES * len(set(corpus.labels.speakers)) ** 0.5)
    return [result for result in thread_map(one, range(count)) if result is not None]


def example(speech: Speech, speakers: np.ndarray) -> tuple[BlockFrames, np.ndarray, BlockFrames]:
    """Some frames, their speakers, and the same frames with noise under the second half."""
    samples, rng = speech.sound.samples.copy(), np.random.default_rng(len(speakers))
    half = samples[len(samples) // 2 :]
    level = speech.sound.deviation * 10 ** (-rng.uniform(5, 20) / 20)
    half += level * unit_power(stretch_of(simulate_noise(RATE, rng), len(half), rng))
    return speech.frames, speakers, block_frames(Sound.of(samples, RATE))


def change_at_half(mixture: fastfa.UBM, frames: BlockFrames) -> np.ndarray:
    """The mean statistics of the second half of some frames, less those of the first."""
    arrays = supervectors(mixture, frames), frames.voiced.sum(axis=1)
    halves = zip(*(np.array_split(x, 2) for x in arrays), strict=True)
    first, second = (values.sum(axis=0) / (counts.sum() + 1) for values, counts in halves)
    return second - first


def train_voice_model(examples: list[tuple[BlockFrames, np.ndarray, BlockFrames]]) -> VoiceModel:
    """LDA, between the speakers of one dialogue and within short pieces of each and noises."""
    sample = np.concatenate([frames.features[frames.voiced][::8] for frames, *_ in examples])
    mixture = fastfa.UBM(components=GAUSSIANS, covariance="diag").fit(sample)
    deviations, differences, noise = [], [], 0.0
    for frames, speakers, _ in examples:
        values, counts, means, totals = supervectors(mixture, frames), frames.voiced.sum(1), [], []
        for rows in (np.flatnonzero(speakers == k) for k in range(speakers.max() + 1)):
            if len(rows) >= 3 * PIECE:
                pieces = rows[: len(rows) // PIECE * PIECE].reshape(-1, PIECE)
                sums, sizes = values[pieces].sum(axis=1), counts[pieces].sum(axis=1)[:, None]
                means.append(sums.sum(axis=0) / sizes.sum())
                totals.append(sizes.sum())
                spread = np.sqrt((sizes + 1) * (1 - 1 / len(pieces)))
                deviations.append(np.float32((sums - sizes * means[-1]) / spread))
        if len(means) > 1:
            differences.append((means - np.mean(means, axis=0)) / np.sqrt(1 - 1 / len(means)))
            noise += np.sum(1 / np.array(totals))
    within, between = (x.T @ x / len(x) for x in map(np.vstack, (deviations, differences)))
    between -= within * noise / sum(map(len, differences))

    # The ridge is on standardised statistics, with the plain sum of the frames as further ones.
    dim = sample.shape[1]
    scales = np.append(mixture.variances_.ravel() ** -0.5, np.ones(GAUSSIANS))
    plain_sum = np.vstack([np.tile(np.eye(dim), (GAUSSIANS, 1)), mixture.means_]) / sample.std(0)
    basis = np.hstack([np.diag(scales), plain_sum])
    ridged = basis.T @ within @ basis
    ridged += RIDGE * np.mean(np.diag(ridged)) * np.eye(len(ridged))
    shifts = [
        change_at_half(mixture, y) - change_at_half(mixture, x) for x, _, y in examples
    ] @ basis
    ridged += NOISE_WEIGHT * shifts.T @ shifts / len(shifts)
    axes = basis @ linalg.eigh(basis.T @ between @ basis, ridged)[1][:, -RANK:]
    variances, turn = linalg.eigh(axes.T @ between @ axes, axes.T @ within @ axes)
    return VoiceModel(mixture, np.float32(axes @ turn), variances)


def judged(model: VoiceModel, parts: Parts, speech: Speech, speakers: np.ndarray) -> list[tuple]:
    """Each division's two sets of cues, and whether the best division has as many speakers."""
    blocks, truth = model.blocks(speech.frames, speech.numbers), speakers[:, None] == range(99)
    found = list(divisions(blocks, range(2, min(speakers.max() + 3, MOST_AT_ONCE) + 1)))
    agreements = [truth.sum(axis=0).max()]
    for division in found:
        shared = truth.T @ np.eye(MOST_AT_ONCE)[division.posteriors.argmax(axis=1)]
        agreements.append(shared[linear_sum_assignment(shared, maximize=True)].sum())
    best = int(np.argmax(agreements))
    return [
        (division.cues, verifier_cues(parts.ratios, division.posteriors), k < best)
        for k, division in enumerate(found[: best + 2])
    ]


def train_network(name: str, cues: np.ndarray, is_real: np.ndarray) -> dict[str, np.ndarray]:
    """Average several small networks, as one wider network that takes the cues as they are."""
    limits = np.quantile(cues, [0.002, 0.998], axis=0)
    mean, deviation = cues.mean(axis=0), cues.std(axis=0)
    hidden, output, offset = [], [], 0.0
    for seed in range(NETWORKS):
        network = MLPClassifier((UNITS,), alpha=1.0, max_iter=1000, random_state=seed)
        network.fit((cues.clip(*limits) - mean) / deviation, is_real)
        weights = network.coefs_[0] / deviation[:, None]
        hidden.append(np.vstack([weights, network.intercepts_[0] - mean @ weights]))
        output.append(network.coefs_[1][:, 0])
        offset += network.intercepts_[1][0]
    return {
        f"{name}_range": limits,
        f"{name}_hidden": np.hstack(hidden),
        f"{name}_output": np.append(output, offset) / NETWORKS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    examples, for_judge = [], []
    for corpus in map(Corpus.read, options.corpora):
        speakers = corpus.labels.speaker_codes()
        is_held_out = (speakers % 4 == 0) | (speakers.max() < SMALL_CORPUS)
        for_judge.append(corpus.subset(is_held_out))
        if not is_held_out.all():
            examples += dialogues(corpus.subset(~is_held_out), 1, example)
    model = train_voice_model(examples)

    with fastfa.load("starter").engine() as engine:

        def use(speech: Speech, speakers: np.ndarray) -> list[tuple]:
            return judged(model, Parts(engine.first, speech.sound), speech, speakers)

        rows = [row for corpus in for_judge for x in dialogues(corpus, 3, use) for row in x]
    own, of_verifier, is_real = map(np.array, zip(*rows, strict=True))
    np.savez(
        options.output,
        **{name: getattr(model.mixture, name) for name in ("weights_", "means_", "variances_")},
        projection=model.projection,
        speaker_variances=model.variances,
        **train_network("own", own, is_real),
        **train_network("both", np.hstack([own, of_verifier]), is_real),
    )


if __name__ == "__main__":
    main()
