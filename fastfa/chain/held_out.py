"""Train the total variability model, and get i-vectors as if their speakers were unseen.

T fits its own training speakers closely: their i-vectors have about twice the variance of a new
speaker's, and are much easier to tell apart. A calibration learned on them is overconfident,
even if the back end never saw them. So the last EM iteration keeps each fold's sums apart, and a
fold's trials are embedded with the T that the sums of everyone else give.
"""

from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial
from operator import attrgetter

import numpy as np

from fastfa.base import Array
from fastfa.chain.features import CorpusStats
from fastfa.chain.training import Training
from fastfa.compute.arrays import take_rows
from fastfa.compute.chunks import Chunks
from fastfa.compute.workspace import Workspace, fingerprint
from fastfa.embeddings.ivector import IVectorSums, TotalVariability
from fastfa.gmm.mixture import Mixture
from fastfa.gmm.stats import Stats


def fit_holding_out(
    model: TotalVariability,
    stats: Chunks[Stats],
    ubm: Mixture,
    data: Training,
    space: Workspace,
    name: str,
) -> list[Array]:
    """Train ``model``, and return the i-vectors of each of the data's folds."""
    assert data.folds
    folds, stop = data.folds, model.iterations - 1
    model.fit(stats, ubm, space.checkpoint(f"{name}-to-{stop}"), stop=stop)
    groups = np.full(len(data.rows), len(folds))
    for k, fold in enumerate(folds):
        groups[np.isin(data.speakers, fold.speakers)] = k
    name += "-" + fingerprint(model, groups.tolist(), [fold.rows.tolist() for fold in folds])
    label = f"{model.title} {model.iterations}/{model.iterations}, part"
    before, contents = copy(model), list(stats.map(attrgetter("rows")).each())

    def chosen(rows: Array) -> Chunks[Stats]:
        """Only the chunks that hold these rows are read, and at least one."""
        holders = [k for k, held in enumerate(contents) if np.isin(held, rows).any()]
        return stats.only(holders or [0]).map(partial(_only, rows))

    count, started = int(groups.max()) + 1, dict[int, Callable[[], IVectorSums]]()

    def part(k: int) -> IVectorSums:
        """A cluster works on the next part while this one travels."""
        for j in sorted({k, k + 1} - {count, *started}):
            rows = chosen(data.rows[groups == j])
            started[j] = rows.sum_later(before.accumulate, f"{label} {j + 1}")
        return started.pop(k)()

    parts = space.keep(Chunks(count, part), IVectorSums, f"{name}-sums")
    total = deepcopy(parts.make(0))
    for k in range(1, parts.count):
        total.add(parts.make(k))
    started.clear()
    before = copy(before)  # drops its large derived matrices
    mixing = model.update(total)

    def vectors(k: int) -> dict[str, Array]:
        means = chosen(data.rows[folds[k].rows]).map(
            before.without(total, parts.make(k), mixing).means
        )
        return {"vectors": np.concatenate(list(means.each()))}

    held = space.keep(Chunks(len(folds), vectors), dict, f"{name}-vectors")
    found = [chunk["vectors"] for chunk in held.each("held-out i-vectors")]
    parts.release()
    return found


def _only(rows: Array, stats: Stats) -> Stats:
    assert isinstance(stats, CorpusStats)
    chosen = np.flatnonzero(np.isin(stats.rows, rows))
    return Stats(stats.n[chosen], take_rows(stats.f, chosen))
