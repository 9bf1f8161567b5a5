"""Find how many people speak in some blocks, and which blocks are whose."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastfa.backend.linkage import Linkage
from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.diarisation.alignment import align, blind_space, speaker_space
from fastfa.diarisation.judge import Ratios, closest_pair, log_odds, own_cues, verifier_cues
from fastfa.diarisation.spectral import Spectrum
from fastfa.diarisation.voice_model import Blocks

MOST_AT_ONCE = 6  # speakers in one division; with more, each group is divided again
_HOPELESS = 2.5  # log odds below the best division's, at which no further one is tried
_ONE_PERSON = 3.0  # the verifier's log ratio at which speakers from different groups are joined
# What is added to each division's log odds to reach a given number of speakers. Where there are
# only two, the second seldom says next to nothing.
_LENIENCE, _LENIENCE_FOR_TWO = 0.5, 2.0


class Counts(NamedTuple):
    """The least and the most speakers in a recording, and prior log odds for each further one."""

    least: int = 1
    most: int = sys.maxsize
    prior: float = -0.3

    def nearest(self, count: int) -> int:
        """The allowed number that is nearest to another."""
        return min(max(count, self.least), self.most)


class Division(NamedTuple):
    """Each block's probability (B, K) of being each speaker's, and the cues that describe that."""

    posteriors: Array
    cues: Array

    def log_odds(self, ratios: Ratios | None) -> float:
        """The log odds that there are at least K speakers."""
        return log_odds(self.cues, ratios and verifier_cues(ratios, self.posteriors))


def divisions(blocks: Blocks, counts: range) -> Iterator[Division]:
    """Divide the speech among each number of speakers in turn, for as long as there is enough."""
    blind = blind_space(blocks)
    spectrum = Spectrum.of(blind, max([MOST_AT_ONCE, *counts]))
    for count in counts:
        labels = spectrum.divide(count)
        if labels.max() + 1 < count:
            return
        posteriors = align(blocks, labels)
        yield Division(posteriors, own_cues(blocks, blind, spectrum, posteriors))


def find_speakers(blocks: Blocks, ratios: Ratios | None, counts: Counts) -> Array:
    """Each block's probability (B, K) of being each speaker's. Each is the likeliest somewhere.

    K stays below ``counts.least`` if the other speakers cannot be heard. They have then said
    little, and to cut someone else's speech in half for them would do far more harm.
    """
    for lenience in (0.0, _LENIENCE_FOR_TWO if counts.least == 2 else _LENIENCE):
        most = counts.least if lenience else counts.most
        posteriors = _search(blocks, ratios, most, counts.prior + lenience)
        while posteriors.shape[1] > most:
            posteriors = _with_one_fewer(blocks, posteriors)
        if posteriors.shape[1] >= counts.least:
            break
    return posteriors


def _search(blocks: Blocks, ratios: Ratios | None, most: int, lenience: float) -> Array:
    """Find the best division. Each one's log odds add to those of the one before."""
    best, lead = np.ones((len(blocks.counts), 1)), 0.0
    for division in divisions(blocks, range(2, min(most, MOST_AT_ONCE) + 1)):
        lead += division.log_odds(ratios) + lenience
        if lead > 0:
            best, lead = division.posteriors, 0.0
        elif lead < -_HOPELESS:
            break
    if best.shape[1] == MOST_AT_ONCE < most:
        best = align(blocks, _subdivided(blocks, ratios, best.argmax(axis=1), lenience))
    return without_silent(best)


def _subdivided(blocks: Blocks, ratios: Ratios | None, groups: Array, lenience: float) -> Array:
    """Find the speakers within each of some groups, and join those who are in several."""

    def within(group: int) -> list[Array]:
        rows = np.flatnonzero(groups == group)
        if len(rows) == len(groups):
            return [rows]
        labels = _search(blocks.subset(rows), _among(ratios, rows), len(rows), lenience).argmax(1)
        return [rows[labels == label] for label in np.unique(labels)]

    speakers = [rows for found in thread_map(within, np.unique(groups)) for rows in found]
    people = Linkage.of(ratios(speakers)).above(_ONE_PERSON) if ratios else range(len(speakers))
    labels = np.empty_like(groups)
    for rows, person in zip(speakers, people, strict=True):
        labels[rows] = person
    return labels


def _among(ratios: Ratios | None, rows: Array) -> Ratios | None:
    """The same ratios, for parts that count their blocks among some rows."""
    return ratios and (lambda parts: ratios([rows[part] for part in parts]))


def without_silent(posteriors: Array) -> Array:
    """Drop the speakers who are nowhere the likeliest."""
    return posteriors[:, np.unique(posteriors.argmax(axis=1))]


def _with_one_fewer(blocks: Blocks, posteriors: Array) -> Array:
    """Join the two most alike speakers."""
    first, second = closest_pair(speaker_space(blocks, posteriors), blocks, posteriors)[0]
    joined = posteriors.copy()
    joined[:, first] += joined[:, second]
    return without_silent(np.delete(joined, second, axis=1))
