"""The family of back ends from the cosine to a full PLDA."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import numpy as np

from fastfa.backend.choosing import COSINE, Amounts, Axes, choose, draw_splits
from fastfa.backend.linear import MAX_DIM
from fastfa.backend.normalised_plda import NormalisedPLDA
from fastfa.backend.plda import PLDA
from fastfa.backend.scatter import Scatter, SpeakerSums
from fastfa.base import Array
from fastfa.compute.chunks import Chunks
from fastfa.compute.threads import thread_map
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned

_SQUARE_MATRICES = 40  # of D × D, held at once in training
_CHUNK_BYTES = 2**27  # for the chunks that are being added up


@dataclass(eq=False, kw_only=True)
class ShrunkPLDA(NormalisedPLDA):
    """A PLDA whose covariances are drawn towards spheres, as far as held-out speakers advise.

    With both amounts at 1 and no centring, its scores are a linear function of the cosine. With
    both at 0 it is a full PLDA on whitened vectors of one length. "auto" takes the member nearest
    the cosine that no other clearly beats.

    Parameters
    ----------
    within
        How far to draw the within-speaker covariance towards a multiple of the identity, in the
        vectors' own axes: from 0 to 1.
    between
        How far to draw the between-speaker covariance towards a multiple of that result.
    centre
        Whether to subtract the training vectors' mean.
    random_state
        The seed by which speakers are held out.

    Attributes
    ----------
    within_, between_, centre_
        What was used.

    Examples
    --------
    >>> fastfa.ShrunkPLDA().fit(vectors, speakers).describe()
    'cosine'
    """

    within: float | Literal["auto"] = "auto"
    between: float | Literal["auto"] = "auto"
    centre: bool | Literal["auto"] = "auto"
    random_state: int = 0

    within_: float = learned()
    between_: float = learned()
    centre_: bool = learned()

    def __post_init__(self) -> None:
        for name, value in {"within": self.within, "between": self.between}.items():
            if value != "auto" and not (isinstance(value, int | float) and 0 <= value <= 1):
                raise FastfaError(f"`{name}` must be auto, or from 0 to 1, not {value!r}")
        if self.centre not in ("auto", True, False):
            raise FastfaError(f"`centre` must be auto, True or False, not {self.centre!r}")

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        if len(shape) != 1 or not 2 <= shape[0] <= MAX_DIM:
            raise FastfaError(f"this back end takes 2 to {MAX_DIM} dimensions, not {shape}")

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        chunks = min(_CHUNK_BYTES, 32 * shape[0] * recordings)
        return 8 * shape[0] * (_SQUARE_MATRICES * shape[0] + 40 * speakers) + 2 * chunks

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        self.fit_folds(data, speakers, np.arange(len(speakers)), [])
        return self

    def fit_folds(
        self, data: Chunks[Embedded], speakers: Array, sessions: Array, folds: Sequence[Array]
    ) -> list[Self]:
        options = self.within, self.between, self.centre
        splits = draw_splits(speakers, sessions, self.random_state) if "auto" in options else []
        masks = [*folds, *(split.held_out for split in splits)]
        tested = np.zeros(len(speakers), bool)
        for split in splits:
            tested[split.rows] = True
        scatters, tests = _one_pass(data, speakers, masks, tested)
        whole, for_folds = scatters[0], scatters[1 : 1 + len(folds)]

        places = np.cumsum(tested) - 1
        held = [tests[places[split.rows]] for split in splits]
        trials = list(zip(splits, scatters[1 + len(folds) :], held, strict=True))
        amounts = choose(options, whole, trials)
        self._set(whole, amounts)
        return thread_map(lambda rest: clone(self)._set(rest, amounts), for_folds)

    def _set(self, scatter: Scatter, amounts: Amounts) -> Self:
        axes = Axes.of(scatter, amounts.within)
        ratios = axes.shrunk_ratios(amounts.between)
        self.within_, self.between_, self.centre_ = amounts
        self.mean_ = scatter.mean * amounts.centre
        self.projection_ = axes.rows / np.sqrt(1 + ratios)[:, None]
        self.offset_ = np.zeros(len(ratios))
        self.plda_ = PLDA.from_diagonal(self.offset_, np.diag(np.sqrt(1 + ratios)), ratios)
        return self

    def describe(self) -> str:
        amounts = Amounts(self.within_, self.between_, self.centre_)
        if amounts._replace(centre=False) == COSINE:
            name = "cosine"
        else:
            name = f"PLDA shrunk by {amounts.within:g} within and {amounts.between:g} between speakers"
        return f"centred {name}" if amounts.centre else name


def _one_pass(
    data: Chunks[Embedded], speakers: Array, masks: Sequence[Array], wanted: Array
) -> tuple[list[Scatter], Array]:
    """The scatter of all the vectors, then without those under each mask; and the wanted ones."""
    count, origin, kept = int(speakers.max()) + 1, None, []
    totals: list[SpeakerSums] = []

    def sums_under(vectors: Array, rows: Array, mask: Array | None) -> SpeakerSums:
        chosen = slice(None) if mask is None else mask[rows]
        return SpeakerSums.of(vectors[chosen], speakers[rows[chosen]], count)

    for chunk in data.each("sums"):
        assert chunk.rows is not None
        if origin is None:  # near the mean, so that squares lose no precision
            origin = chunk.values.mean(axis=0, dtype=float)
        kept.append(chunk.values[wanted[chunk.rows]])
        parts = thread_map(partial(sums_under, chunk.values - origin, chunk.rows), [None, *masks])
        for total, part in zip(totals, parts, strict=False):
            total += part
        totals = totals or parts
    assert origin is not None
    whole, *held = totals
    scatters = [whole.scatter(origin), *((whole - part).scatter(origin) for part in held)]
    return scatters, np.concatenate(kept)
