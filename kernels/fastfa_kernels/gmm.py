"""Frame posteriors of a Gaussian mixture, and the statistics that they weight.

Posteriors are sparse: frame t has ``sizes[t]`` Gaussians, in ``chosen[t]``, with ``weights[t]``.
"""

import numpy as np

from fastfa_kernels.blas import gemm
from fastfa_kernels.features import maximum
from fastfa_kernels.jit import Floats, Ints, helper, jobs, kernel, rows_of
from fastfa_kernels.packs import WIDTH, aligned, at_least, larger, largest, load, lowest_bit, spread

BLOCK = 256  # frames in one matrix product
_BITS = 64  # Gaussians whose survivors are marked in one number


@helper
def _select(scores: Floats, t: int, margin: float, chosen: Ints, kept: Floats) -> int:
    """Keep frame t's best scores within ``margin`` of the top, as many as fit, and count them."""
    components, best = scores.shape[1], spread(-np.inf)
    for c in range(0, components, WIDTH):
        best = larger(load(scores, t, c), best)
    bar, size, worst = spread(largest(best) - margin), 0, 0
    for first in range(0, components, _BITS):
        survivors = 0
        for c in range(first, min(first + _BITS, components), WIDTH):
            survivors |= at_least(load(scores, t, c), bar) << (c - first)
        while survivors:
            c = first + lowest_bit(survivors)
            survivors &= survivors - 1
            if size < len(chosen):
                chosen[size], kept[size] = c, scores[t, c]
                size += 1
            elif scores[t, c] > kept[worst]:
                chosen[worst], kept[worst] = c, scores[t, c]
            else:
                continue
            for k in range(size if size == len(chosen) else 0):
                worst = k if kept[k] < kept[worst] else worst
    return size


@helper
def _normalise(scores: Floats) -> float:
    """Turn log scores into posteriors in place, and return the logarithm of their sum."""
    best, total = maximum(scores), np.float32(0)
    for k in range(len(scores)):
        scores[k] = np.exp(scores[k] - best)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] /= total
    return float(best) + float(np.log(total))


@kernel
def diagonal_posteriors(
    queue: Ints,
    frames: Floats,
    blocks: Ints,
    centre: Floats,
    table: Floats,
    margin: float,
    sizes: Ints,
    chosen: Ints,
    weights: Floats,
    logliks: Floats,
) -> None:
    """Posteriors and log-likelihoods, from ``[x, x², 1] @ table`` with x = frame - centre.

    Block b is ``frames[blocks[b] : blocks[b + 1]]``, of up to ``BLOCK`` frames. Columns of NaN
    pad the table to whole packs.
    """
    dim = frames.shape[1]
    powers, scores = aligned(BLOCK, 2 * dim + 1), aligned(BLOCK, table.shape[1])
    for b in jobs(queue):
        first, count = blocks[b], blocks[b + 1] - blocks[b]
        for t in range(count):
            frame, linear, squares = frames[first + t], powers[t], powers[t, dim:]
            for f in range(dim):
                linear[f] = frame[f] - centre[f]
            for f in range(dim):
                squares[f] = (frame[f] - centre[f]) * (frame[f] - centre[f])
            squares[dim] = 1
        gemm(powers[:count], False, table, False, 0.0, scores[:count])
        for t in range(first, first + count):
            sizes[t] = _select(scores, t - first, margin, chosen[t], weights[t])
            logliks[t] = _normalise(weights[t, : sizes[t]])


@kernel
def group_by_gaussian(sizes: Ints, chosen: Ints, components: int) -> tuple[Ints, Ints]:
    """Sort the flat positions in ``chosen`` by Gaussian. Returns the edges and the positions."""
    edges = np.zeros(components + 1, np.int64)
    for t in range(len(sizes)):
        for k in range(sizes[t]):
            edges[chosen[t, k] + 1] += 1
    for c in range(components):
        edges[c + 1] += edges[c]
    places, free = np.empty(edges[-1], np.int64), edges.copy()
    for t in range(len(sizes)):
        for k in range(sizes[t]):
            places[free[chosen[t, k]]] = t * chosen.shape[1] + k
            free[chosen[t, k]] += 1
    return edges, places


@helper
def _gather(frames: Floats, places: Ints, width: int, mean: Floats, out: Floats) -> None:
    for i in range(len(places)):
        frame, row = frames[places[i] // width], out[i]
        for f in range(len(mean)):
            row[f] = frame[f] - mean[f]


@kernel
def full_scores(
    queue: Ints,
    frames: Floats,
    edges: Ints,
    places: Ints,
    means: Floats,
    whiteners: Floats,
    constants: Floats,
    scores: Floats,
) -> None:
    """Set each shortlisted score to ``constants[c] - |whiteners[c] @ (x - means[c])|² / 2``."""
    flat, dim = scores.reshape(-1), frames.shape[1]
    centred = np.empty((BLOCK, dim), np.float32)
    white = np.empty((BLOCK, dim), np.float32)
    for c in jobs(queue):
        for start in range(edges[c], edges[c + 1], BLOCK):
            part = places[start : min(start + BLOCK, edges[c + 1])]
            _gather(frames, part, scores.shape[1], means[c], centred)
            gemm(centred[: len(part)], False, whiteners[c], True, 0.0, white[: len(part)])
            for i in range(len(part)):
                total, row = np.float32(0), white[i]
                for f in range(dim):
                    total += row[f] * row[f]
                flat[part[i]] = constants[c] - total / 2


@kernel
def prune_scores(
    queue: Ints, margin: float, sizes: Ints, chosen: Ints, scores: Floats, logliks: Floats
) -> None:
    """Drop log scores more than ``margin`` below their frame's best, and normalise the rest."""
    for job in jobs(queue):
        start, stop = rows_of(job, queue, len(sizes))
        for t in range(start, stop):
            bar, size = maximum(scores[t, : sizes[t]]) - margin, 0
            for k in range(sizes[t]):
                if scores[t, k] >= bar:
                    chosen[t, size], scores[t, size] = chosen[t, k], scores[t, k]
                    size += 1
            sizes[t] = size
            logliks[t] = _normalise(scores[t, :size])


@kernel
def drop_posteriors(queue: Ints, least: float, sizes: Ints, chosen: Ints, weights: Floats) -> None:
    """Drop posteriors below ``least``, but never a frame's best, and normalise the rest."""
    for job in jobs(queue):
        start, stop = rows_of(job, queue, len(sizes))
        for t in range(start, stop):
            bar, size, total = min(least, maximum(weights[t, : sizes[t]])), 0, np.float32(0)
            for k in range(sizes[t]):
                if weights[t, k] >= bar:
                    chosen[t, size], weights[t, size] = chosen[t, k], weights[t, k]
                    size, total = size + 1, total + weights[t, k]
            sizes[t] = size
            for k in range(size):
                weights[t, k] /= total


@kernel
def baum_welch(
    queue: Ints,
    frames: Floats,
    edges: Ints,
    sizes: Ints,
    chosen: Ints,
    weights: Floats,
    means: Floats,
    n: Floats,
    f: Floats,
) -> None:
    """Add to the counts n (R, C) and centred sums f (R, C, F) of each recording.

    Recording r has ``frames[edges[r] : edges[r + 1]]``.
    """
    for r in jobs(queue):
        for t in range(edges[r], edges[r + 1]):
            frame = frames[t]
            for k in range(sizes[t]):
                c, weight = chosen[t, k], weights[t, k]
                n[r, c] += weight
                total, mean = f[r, c], means[c]
                for i in range(len(frame)):
                    total[i] += weight * (frame[i] - mean[i])


@kernel
def diagonal_moments(
    queue: Ints,
    frames: Floats,
    sizes: Ints,
    chosen: Ints,
    weights: Floats,
    means: Floats,
    n: Floats,
    f: Floats,
    s: Floats,
) -> None:
    """Add to each Gaussian's count, centred sum and centred squares, in float64.

    Each job owns some Gaussians and adds in frame order, so the number of jobs does not
    change the sums.
    """
    for job in jobs(queue):
        low, high = rows_of(job, queue, len(n))
        for t in range(len(frames)):
            frame = frames[t]
            for k in range(sizes[t]):
                c = chosen[t, k]
                if low <= c < high:
                    weight, mean, first, second = weights[t, k], means[c], f[c], s[c]
                    n[c] += weight
                    for i in range(len(frame)):
                        offset = frame[i] - mean[i]
                        first[i] += weight * offset
                        second[i] += weight * offset * offset


@kernel
def full_moments(
    queue: Ints,
    frames: Floats,
    edges: Ints,
    places: Ints,
    weights: Floats,
    means: Floats,
    n: Floats,
    f: Floats,
    s: Floats,
) -> None:
    """Add to each Gaussian's count, centred sum and centred outer products, in float64."""
    flat, dim = weights.reshape(-1), frames.shape[1]
    centred = np.empty((BLOCK, dim), np.float32)
    scaled = np.empty((BLOCK, dim), np.float32)
    outer = np.empty((dim, dim), np.float32)
    for c in jobs(queue):
        first = f[c]
        for start in range(edges[c], edges[c + 1], BLOCK):
            part = places[start : min(start + BLOCK, edges[c + 1])]
            _gather(frames, part, weights.shape[1], means[c], centred)
            for i in range(len(part)):
                weight, source, target = flat[part[i]], centred[i], scaled[i]
                n[c] += weight
                for j in range(dim):
                    target[j] = weight * source[j]
                    first[j] += target[j]
            gemm(scaled[: len(part)], True, centred[: len(part)], False, 0.0, outer)
            for i in range(dim):
                for j in range(dim):
                    s[c, i, j] += outer[i, j]
