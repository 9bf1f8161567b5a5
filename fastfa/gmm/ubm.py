"""Train the universal background model by EM."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_choice, check_count
from fastfa.compute.arrays import stackwise
from fastfa.compute.checkpoint import NO_CHECKPOINT, Checkpoint
from fastfa.compute.chunks import Chunks
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace
from fastfa.convergence import check_rise
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.files import PathLike
from fastfa.gmm.mixture import Mixture, as_frames
from fastfa.gmm.stats import Moments
from fastfa.io.kaldi.models import read_kaldi_gmm

MAX_COMPONENTS = 16384
_PIECE = 2**16  # frames in a chunk of the sample
_GROWING_FRAMES, _GROWING_ITERATIONS = 300, 4  # for each Gaussian, and at each size
_FULL_ITERATIONS = 3
_PRUNING_TOLERANCE = 1e-3  # pruned posteriors make EM, and its likelihood, approximate
_HALF_NORMAL_MEAN = 0.8  # deviations: where each half of a split Gaussian has its mean
_EMPTY = 2.0  # frames: a Gaussian with fewer has no variance of its own


class _Step(NamedTuple):
    components: int
    share: float  # of the sample
    full: bool = False


@dataclass(eq=False, kw_only=True)
class UBM(Mixture):
    """A Gaussian mixture of all speech, grown by splitting and trained by EM.

    Parameters
    ----------
    components
        The number of Gaussians, C.
    covariance
        "diag"; "whitened", which aligns frames with diagonal covariances and estimates full ones
        for the embeddings; or "full", which also rescores a diagonal shortlist with them.
    iterations
        EM iterations at the final size, on all the frames given.
    prune, shortlist
        A frame keeps at most ``shortlist`` Gaussians, those whose posterior is at least ``prune``
        times the best. ``prune=0, shortlist=None`` is exact.
    shortlist_margin
        How far, in nats, the diagonal model may misjudge a Gaussian that "full" should rescore.
    least_posterior
        Posteriors below this are then dropped too, as in Kaldi's recipes.
    variance_floor
        The least variance, as a share of the data's.
    smoothing
        A full covariance is drawn towards its diagonal as if by this many frames.
    random_state
        The seed of the order in which frames are sampled.

    Attributes
    ----------
    weights_, means_, variances_, covariances_
        (C,), (C, F), (C, F), and (C, F, F) or None.
    history_
        The log-likelihood of a frame before each iteration, those while growing included.

    Examples
    --------
    >>> frames = np.random.default_rng(0).normal(size=(5000, 3))
    >>> ubm = fastfa.UBM(components=4).fit(frames)
    >>> ubm.stats([frames[:100], frames[100:300]])
    <Stats of 2 recording(s), 4 Gaussians, 3 features>
    """

    components: int = 256
    iterations: int = 3
    variance_floor: float = 1e-3
    smoothing: float = 50.0
    random_state: int = 0

    floors_: Array = learned("F")
    history_: list[float] = learned()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("components", self.components)
        check_count("iterations", self.iterations)
        if self.components > MAX_COMPONENTS:
            raise FastfaError(
                f"`components` can be at most {MAX_COMPONENTS}, not {self.components}"
            )
        if self.variance_floor <= 0 or self.smoothing < 0:
            raise FastfaError("`variance_floor` must be positive, and `smoothing` at least 0")

    def fit(
        self,
        frames: ArrayLike | Sequence[ArrayLike],
        y: None = None,
        *,
        workspace: Workspace | None = None,
        resume: Checkpoint = NO_CHECKPOINT,
    ) -> Self:
        """Train on frames (T, F), or a list of such arrays. ``y`` is ignored.

        A ``Verifier`` gives ``workspace`` and ``resume``, to run the passes and keep their
        progress.
        """
        pieces = self._pieces(frames)
        if not resume.restore(self):
            self._start(pieces[0])
        steps = self._schedule(sum(map(len, pieces)))[len(self.history_) :]
        return self._train(pieces, steps, workspace, resume)

    def with_covariance(self, covariance: str, frames: ArrayLike | Sequence[ArrayLike]) -> Self:
        """Make a copy with "whitened" or "full" covariances, estimated on frames as in ``fit``."""
        check_choice("covariance", covariance, ("whitened", "full"))
        ubm = copy(self)
        ubm.covariance = covariance
        pieces = self._pieces(frames)
        steps = [step for step in ubm._schedule(len(pieces[0])) if step.full]
        return ubm._train(pieces, steps, None, NO_CHECKPOINT)

    def _pieces(self, frames: Any) -> list[Array]:
        """The frames in shuffled chunks, so that the start of each is a fair sample."""
        if isinstance(frames, list | tuple) and frames and np.ndim(frames[0]) == 2:
            frames = np.concatenate([as_frames(x, np.shape(frames[0])[1]) for x in frames])
        x = as_frames(frames)
        if len(x) < 2 * _EMPTY * self.components:
            raise FastfaError(
                f"{len(x)} frames of speech are too few for {self.components} Gaussians: add "
                f"speech, or use at most {int(len(x) / 2 / _EMPTY)}"
            )
        order = np.random.default_rng(self.random_state).permutation(len(x))
        parts = np.array_split(order, math.ceil(len(x) / _PIECE))
        return thread_map(partial(np.take, x, axis=0), parts)

    def _train(
        self,
        pieces: list[Array],
        steps: list[_Step],
        space: Workspace | None,
        resume: Checkpoint,
    ) -> Self:
        here = Chunks.of(pieces)
        on_workers = here if space is None else space.chunks(pieces)
        before = None
        for step in track(steps, "UBM"):
            self._grow(step.components)
            sample = (
                on_workers if step.share == 1 else here
            )  # a small step is not worth a round trip
            self.update(sample.sum(partial(self._accumulate, step)))
            if step == before:  # the same model on the same frames
                check_rise("UBM", self.history_[-2], self.history_[-1], _PRUNING_TOLERANCE)
            before = step
            resume.save(self)
        return self

    def update(self, total: Moments) -> None:
        """The M-step, from the ``moments`` of some frames."""
        self.history_ = [*self.history_, float(total.loglik / total.n.sum())]
        n = np.maximum(total.n, 1e-10)[:, None]
        shifts, full = total.f / n, total.s.ndim == 3
        if full:
            self.covariances_ = stackwise(self._covariances, total.s, shifts, n, self.variances_)
            if self.covariance == "whitened":  # the alignment stays as it is
                return
        squares = np.diagonal(total.s, axis1=1, axis2=2) if full else total.s
        used = (total.n >= _EMPTY)[:, None]
        variances = np.maximum(squares / n - shifts**2, self.floors_)
        self.variances_ = np.where(used, variances, self.variances_)
        self.means_ = self.means_ + shifts * used
        self.weights_ = n[:, 0] / n.sum()
        if not full and not used.all() and used.any():  # put the empty Gaussians to better use
            kept = used[:, 0]
            self.means_, self.variances_ = self.means_[kept], self.variances_[kept]
            self.weights_ = self.weights_[kept] / self.weights_[kept].sum()
            self._grow(len(kept))

    def _covariances(self, sums: Array, shifts: Array, n: Array, variances: Array) -> Array:
        second = sums / n[..., None]
        if self.covariance == "full":
            second = second - shifts[:, :, None] * shifts[:, None, :]
        identity = np.eye(len(self.floors_))
        trust = np.where(n >= _EMPTY, n / (n + self.smoothing), 0)[..., None]
        prior = identity * variances[:, None, :]
        smooth = trust * (second + second.transpose(0, 2, 1)) / 2 + (1 - trust) * prior
        # Floor the eigenvalues, in units of the floors, where any lies below them.
        units = np.sqrt(np.outer(self.floors_, self.floors_))
        try:
            np.linalg.cholesky(smooth / units - identity)
        except np.linalg.LinAlgError:
            values, axes = np.linalg.eigh(smooth / units)
            smooth = (axes * values.clip(min=1)[:, None, :]) @ axes.transpose(0, 2, 1) * units
        return smooth

    def _start(self, frames: Array) -> None:
        variances = frames.var(axis=0, dtype=float)
        if not variances.any():
            raise FastfaError("all frames are equal: check the features")
        variances = np.where(variances > 1e-12 * variances.max(), variances, variances.mean())
        self.floors_ = self.variance_floor * variances
        self.weights_, self.variances_ = np.ones(1), variances[None]
        self.means_ = frames.mean(axis=0, dtype=float)[None]
        self.covariances_, self.history_ = None, []

    def _schedule(self, frames: int) -> list[_Step]:
        """Double the model and its sample together, then finish on all the frames."""
        steps = []
        for power in range(1, (self.components - 1).bit_length() + 1):
            size = min(2**power, self.components)
            share = min(1, _GROWING_FRAMES * max(size, 64) / frames)
            steps += [_Step(size, share)] * _GROWING_ITERATIONS
        steps += [_Step(self.components, 1)] * self.iterations
        passes = {"diag": 0, "whitened": 1, "full": 1 + _FULL_ITERATIONS}[self.covariance]
        return steps + [_Step(self.components, 1, full=True)] * passes

    def _accumulate(self, step: _Step, frames: Array, total: Moments | None) -> Moments:
        frames = frames[: round(step.share * len(frames))]
        if step.full:
            return self.moments(frames, total, full=True)
        # Splitting magnifies the least difference. Sums of float32 values are exact in float64,
        # so with this rounding a cluster, which adds in another order, gets the same UBM.
        sums = vars(self.moments(frames)).values()
        part = Moments(*(np.float32(x).astype(float) for x in sums))
        if total is None:
            return part
        total += part
        return total

    def _grow(self, components: int) -> None:
        """Halve the heaviest Gaussians across their widest feature, until there are enough."""
        while (missing := components - len(self.weights_)) > 0:
            parents = np.argsort(-self.weights_, kind="stable")[:missing]
            weights, means = self.weights_.copy(), self.means_.copy()
            variances = self.variances_.copy()
            widest = (variances[parents] / self.floors_).argmax(axis=1)
            offsets = np.zeros_like(means[parents])
            deviations = np.sqrt(variances[parents, widest])
            offsets[np.arange(len(parents)), widest] = _HALF_NORMAL_MEAN * deviations
            twins = means[parents] + offsets
            weights[parents] /= 2
            means[parents] -= offsets
            variances[parents] -= offsets**2
            self.weights_ = np.concatenate([weights, weights[parents]])
            self.means_ = np.concatenate([means, twins])
            self.variances_ = np.concatenate([variances, variances[parents]])

    @classmethod
    def from_parameters(
        cls, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, **options: float | None
    ) -> Self:
        """Make a UBM from parameters that were trained elsewhere, and any options of the class.

        The weights are (C,), the means (C, F), and the covariances (C, F) or (C, F, F).
        """
        centres = as_array(means, "means", "C", "F")
        count, dim = centres.shape
        full = np.ndim(covariances) == 3
        shape = (count, dim, dim) if full else (count, dim)
        spread = as_array(covariances, "covariances", *shape)
        shares = as_array(weights, "weights", count)
        smallest = np.linalg.eigvalsh(spread) if full else spread
        if not centres.size or (shares <= 0).any() or (smallest <= 0).any():
            raise FastfaError("a UBM needs positive weights and positive definite covariances")
        ubm = cls(components=count, covariance="full" if full else "diag", **options)  # type: ignore[arg-type]
        ubm.weights_, ubm.means_ = shares / shares.sum(), centres
        ubm.variances_ = np.diagonal(spread, axis1=1, axis2=2).copy() if full else spread
        ubm.covariances_, ubm.history_ = spread if full else None, []
        ubm.floors_ = ubm.variance_floor * (ubm.weights_ @ ubm.variances_)
        return ubm

    @classmethod
    def from_kaldi(cls, path: PathLike) -> Self:
        """Read Kaldi's final.dubm or final.ubm, binary or text."""
        weights, scaled_means, precisions = read_kaldi_gmm(path)
        try:
            count, dim = as_array(scaled_means, "means", "C", "F").shape
            shape = (count, dim, dim)[: max(precisions.ndim, 2)]
            precisions = as_array(precisions, "precisions", *shape)
            if precisions.ndim == 3 and (precisions * (1 - np.eye(dim))).any():
                covariances = np.linalg.inv(precisions)
                means = np.einsum("cfg,cg->cf", covariances, scaled_means)
                return cls.from_parameters(weights, means, covariances)
            with np.errstate(all="ignore"):
                variances = 1 / (
                    precisions if precisions.ndim == 2 else np.einsum("cff->cf", precisions)
                )
                return cls.from_parameters(weights, scaled_means * variances, variances)
        except (FastfaError, np.linalg.LinAlgError) as error:
            raise FastfaError(f"{path} is a damaged UBM: {error}") from None
