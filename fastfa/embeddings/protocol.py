"""What the system asks of an embedding, and what an embedding gives to a back end."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_codes, check_choice
from fastfa.compute.checkpoint import NO_CHECKPOINT, Checkpoint, fingerprint
from fastfa.compute.chunks import Chunks
from fastfa.compute.rows import chunks_among
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, clone
from fastfa.gmm.stats import Stats, check_stats, in_batches
from fastfa.gmm.ubm import UBM


@dataclass(repr=False)
class Embedded:
    """One embedding of R recordings, with what else is known of them.

    Parameters
    ----------
    values : (R, ...)
        The embedding.
    occupancy : (R, C), optional
        The frames in each Gaussian. A back end that reads it sets ``needs_occupancy``.
    seconds : (R,), optional
        The seconds of speech.
    rows : (R,), optional
        In a chunk of a larger set, each recording's place in that set.
    profile : (R, P), optional
        The long-term spectrum and pitch, then measures of the recording's condition. A back end
        that reads it sets ``reads_profile``, and must also work without it.
    sizes : (R,), optional
        The number of recordings that each is the mean of.
    """

    values: Array
    occupancy: Array | None = None
    seconds: Array | None = None
    rows: Array | None = None
    profile: Array | None = None
    sizes: Array | None = None

    def __repr__(self) -> str:
        return f"<Embedded: {len(self)} recording(s) of shape {self.values.shape[1:]}>"

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: slice | Array) -> "Embedded":
        return Embedded(**{name: x[chosen] for name, x in vars(self).items() if x is not None})


def join_embedded(parts: Iterable[Embedded], count: int) -> Embedded:
    """Join parts that have ``count`` recordings in all, holding only one of them at a time."""
    joined: dict[str, Array] = {}
    filled = 0
    for part in parts:
        if len(part) == count:
            return part
        for name, array in vars(part).items():
            if array is not None:
                if name not in joined:
                    joined[name] = np.empty((count, *array.shape[1:]), array.dtype)
                joined[name][filled : filled + len(part)] = array
        filled += len(part)
    if filled != count:
        raise FastfaError("some recordings changed or vanished during training: run it again")
    return Embedded(**joined)


class CrossFitting(NamedTuple):
    """The job of training an embedding, and copies of it that each leave a fold out.

    Attributes
    ----------
    stats, ubm, speakers
        As in ``Embedding.fit_chunks``.
    folds
        For each copy, a mask (R,) of the recordings to leave out.
    workspace, name
        Where work is kept, and a name that covers all that it depends on.
    """

    stats: Chunks[Any]
    ubm: UBM
    speakers: Array | None
    folds: list[Array]
    workspace: Workspace
    name: str

    def checkpoint(self, *step: object) -> Checkpoint:
        """The checkpoint of one step of the job."""
        return self.workspace.checkpoint(f"{self.name}-{fingerprint(*step)}")


class Embedding(Estimator):
    """A stage that turns a recording's statistics into values of a fixed shape.

    To add one, subclass this and write ``shape``, ``fit_chunks`` and ``transform``.

    Attributes
    ----------
    holding_out
        How calibration gets vectors of speakers that the embedding has not seen. "refit" trains
        it again for each fold, which is always right. "none" is for one too small to fit its own
        speakers. "sums" is for one whose ``fit_folds`` gives copies with its own axes.
    """

    holding_out: ClassVar[Literal["refit", "sums", "none"]] = "refit"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "fit_chunks" in vars(cls) and "holding_out" not in vars(cls):
            cls.holding_out = "refit"  # what held for its parent's training may not for its own
        has_own_way = cls.fit_folds is not Embedding.fit_folds
        ways = ("refit", "none", "sums") if has_own_way else ("refit", "none")
        check_choice("holding_out", cls.holding_out, ways)

    def shape(self, components: int, dim: int) -> tuple[int, ...]:
        """Give the shape of one recording's values for a UBM's sizes, or refuse those sizes."""
        raise NotImplementedError

    def fit_chunks(
        self, stats: Chunks[Stats], ubm: UBM, speakers: Array | None, resume: Checkpoint
    ) -> Self:
        """Train on chunks of a UBM's statistics, which need not fit in memory together.

        ``speakers`` (R,) count from 0, and those of a chunk are ``speakers[chunk.rows]``. To keep
        progress, call ``resume.restore`` at the start and ``resume.save`` after each pass.
        """
        raise NotImplementedError

    def fit_folds(self, job: CrossFitting) -> Iterator[Self]:
        """Train, and then make calibration's copy for each fold, as ``holding_out`` says.

        The copies are made one at a time, as they are asked for. With "none" there are none.
        """
        self.fit_chunks(job.stats, job.ubm, job.speakers, job.checkpoint())
        if self.holding_out != "refit" or job.speakers is None:
            return
        for held_out in job.folds:
            stats, speakers = chunks_among(~held_out, job.stats, job.speakers)
            other = clone(self)
            other.fit_chunks(stats, job.ubm, speakers, job.checkpoint(held_out))
            yield other

    def folds_memory(self, components: int, dim: int, folds: int, recordings: int) -> float:
        """Estimate the bytes that ``fit_folds``, and the vectors of its copies, keep."""
        values = folds * recordings * math.prod(self.shape(components, dim))
        return 4 * values if self.holding_out == "refit" else 0

    def transform(self, stats: Stats) -> Array:
        """Embed (R, ...) recordings, from their statistics under the UBM of training."""
        raise NotImplementedError

    def fit(self, stats: Stats, ubm: UBM, speakers: ArrayLike | None = None) -> Self:
        """Train on a UBM's statistics in memory, with each recording's speaker if it uses those."""
        if not len(stats):
            raise FastfaError("there are no statistics to train on")
        check_stats(stats, *ubm.means_.shape)
        self.shape(*ubm.means_.shape)
        codes = None if speakers is None else as_codes(speakers, len(stats))
        return self.fit_chunks(Chunks.of(in_batches(stats)), ubm, codes, NO_CHECKPOINT)

    def memory(self, components: int, dim: int, batch: int) -> float:
        """Estimate the bytes that the model and ``transform`` need, for ``batch`` recordings.

        Their statistics are counted elsewhere.
        """
        return 2 * 8 * batch * (components * dim + math.prod(self.shape(components, dim)))

    def training_memory(self, components: int, dim: int, batch: int) -> float:
        """Estimate the bytes that ``fit_chunks`` needs, as ``memory`` does for ``transform``."""
        return 2 * self.memory(components, dim, batch)

    def describe(self) -> str:
        """Name the embedding and its size."""
        return type(self).__name__
