"""The family of back ends from the cosine to a full PLDA."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from fastfa.backend.plda.choosing_shrinkage import COSINE, Amounts, Axes, choose
from fastfa.backend.plda.normalised import NormalisedPLDA
from fastfa.backend.plda.simplified import PLDA
from fastfa.backend.plda.validation import draw_splits
from fastfa.backend.reduction.linear import MAX_DIM, Whitener
from fastfa.backend.scatter import Scatter, sum_by
from fastfa.base import Array
from fastfa.compute.chunks import Chunks
from fastfa.compute.threads import thread_map
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned

_SQUARE_MATRICES = 80  # of D × D, held at once in training
_SAMPLE = 20_000  # vectors, which give the whitening that measures lengths
_PART = 2048  # vectors that one thread adds up at a time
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
    'cosine (as a PLDA)'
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
        return 8 * shape[0] * (_SQUARE_MATRICES * shape[0] + 20 * speakers) + 2 * chunks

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
        step = len(speakers) // _SAMPLE + 1
        sample = np.concatenate([chunk.values[::step] for chunk in data.each()])
        whitener = Whitener(shrink=True).fit(sample)
        scatters, tests = _one_pass(data, speakers, whitener, masks, tested)
        whole, for_folds = scatters[0], scatters[1 : 1 + len(folds)]

        places = np.cumsum(tested) - 1
        held = [tests[places[split.rows]] for split in splits]
        trials = list(zip(splits, scatters[1 + len(folds) :], held, strict=True))
        amounts = choose(options, whole, whitener.projection_, trials)
        settings = amounts, whitener.projection_
        self._set(whole, *settings)
        return thread_map(lambda rest: clone(self)._set(rest, *settings), for_folds)

    def _set(self, scatter: Scatter, amounts: Amounts, whitening: Array) -> Self:
        axes = Axes.of(scatter, amounts.within, whitening)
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
            name = "cosine (as a PLDA)"
        else:
            name = (
                f"PLDA shrunk by {amounts.within:g} within and {amounts.between:g} between speakers"
            )
        return f"centred {name}" if amounts.centre else name


def _one_pass(
    data: Chunks[Embedded],
    speakers: Array,
    whitener: Whitener,
    masks: Sequence[Array],
    wanted: Array,
) -> tuple[list[Scatter], Array]:
    """The scatter of all the vectors, then without those under each mask; and the wanted ones.

    In the scatters, each vector is moved along its line from the mean to one whitened length, as it
    will be in scoring.
    """
    origin, sizes, kept = whitener.mean_, np.bincount(speakers), []
    sums = np.zeros((len(sizes), len(origin)))
    squares = np.zeros((1 + len(masks), len(origin), len(origin)))  # of all, then under each mask

    def add_up(part: Embedded) -> tuple[Array, Array, list[Array]]:
        vectors = part.values - origin
        vectors *= _to_one_length(vectors @ whitener.projection_.T)[:, None]
        present, owners = np.unique(speakers[part.rows], return_inverse=True)
        groups = [vectors, *(vectors[mask[part.rows]] for mask in masks)]
        return present, sum_by(owners, vectors, len(present)), [x.T @ x for x in groups]

    for chunk in data.each("sums"):
        kept.append(chunk.values[wanted[chunk.rows]])
        parts = [chunk[start : start + _PART] for start in range(0, len(chunk), _PART)]
        for present, own_sums, own_squares in thread_map(add_up, parts):
            sums[present] += own_sums
            squares += own_squares

    scatters = [Scatter.of_sums(sizes, sums, squares[0], origin)]
    for mask, held in zip(masks, squares[1:], strict=True):
        rest = np.bincount(speakers[~mask], minlength=len(sizes)) > 0
        scatters.append(Scatter.of_sums(sizes[rest], sums[rest], squares[0] - held, origin))
    return scatters, np.concatenate(kept)


def _to_one_length(whitened: Array) -> Array:
    """The factor that gives each row the root of its dimension as its length."""
    squares = np.einsum("rd,rd->r", whitened, whitened)
    return np.sqrt(whitened.shape[1] / squares.clip(min=1e-30))
