"""Frame posteriors of a Gaussian mixture, and the statistics that they weight.

Posteriors are sparse: frame t has ``sizes[t]`` Gaussians, in ``chosen[t]``, with ``weights[t]``.
"""

import numpy as np

from fastfa_kernels.blas import gemm
from fastfa_kernels.jit import Floats, Ints, inlined_kernel, jobs, kernel, rows_of

_BLOCK = 256


@kernel
def _maximum(values: Floats) -> float:
    """Floats compared as integers, because LLVM will not vectorise a maximum that may see NaN."""
    bits, best = values.view(np.int32), np.int32(-(2**31))
    for i in range(len(bits)):
        best = max(best, np.int32(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF)))
    return np.int32(best ^ ((best >> 31) & 0x7FFFFFFF)).view(np.float32)  # type: ignore[return-value]


@kernel
def _select(scores: Floats, margin: float, flags: Ints, chosen: Ints, kept: Floats) -> int:
    """Keep the best scores within ``margin`` of the top, as many as fit, and count them."""
    bar = np.float32(_maximum(scores) - margin)
    for c in range(len(scores)):
        flags[c] = scores[c] >= bar
    groups, size, worst = flags.view(np.uint64), 0, 0
    for group in range(len(groups)):
        if not groups[group]:  # most runs of eight Gaussians hold no survivor
            continue
        for c in range(8 * group, 8 * group + 8):
            if size < len(chosen):
                chosen[size], kept[size] = c, scores[min(c, len(scores) - 1)]
                size += flags[c]
                if size == len(chosen):
                    worst = int(kept.argmin())
            elif flags[c] and scores[c] > kept[worst]:
                chosen[worst], kept[worst] = c, scores[c]
                worst = int(kept.argmin())
    return size


@inlined_kernel
def _normalise(scores: Floats) -> float:
    """Turn log scores into posteriors in place, and return the logarithm of their sum."""
    best, total = np.float32(-np.inf), np.float32(0)
    for score in scores:
        best = max(best, score)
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

    Block b is ``frames[blocks[b] : blocks[b + 1]]``, and is one matrix product.
    """
    dim, components = frames.shape[1], table.shape[1]
    for b in jobs(queue):
        first, count = blocks[b], blocks[b + 1] - blocks[b]
        powers = np.empty((count, 2 * dim + 1), np.float32)
        for t in range(count):
            frame, linear, squares = frames[first + t], powers[t], powers[t, dim:]
            for f in range(dim):
                linear[f] = frame[f] - centre[f]
            for f in range(dim):
                squares[f] = (frame[f] - centre[f]) * (frame[f] - centre[f])
            squares[dim] = 1
        scores = np.empty((count, components), np.float32)
        gemm(powers, False, table, False, 0.0, scores)
        flags = np.zeros(-(-components // 8) * 8, np.uint8)
        for t in range(first, first + count):
            sizes[t] = _select(scores[t - first], margin, flags, chosen[t], weights[t])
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


@kernel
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
    centred = np.empty((_BLOCK, dim), np.float32)
    white = np.empty((_BLOCK, dim), np.float32)
    for c in jobs(queue):
        for start in range(edges[c], edges[c + 1], _BLOCK):
            part = places[start : min(start + _BLOCK, edges[c + 1])]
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
            bar, size = _maximum(scores[t, : sizes[t]]) - margin, 0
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
            bar, size, total = min(least, _maximum(weights[t, : sizes[t]])), 0, np.float32(0)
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
    centred = np.empty((_BLOCK, dim), np.float32)
    scaled = np.empty((_BLOCK, dim), np.float32)
    outer = np.empty((dim, dim), np.float32)
    for c in jobs(queue):
        first = f[c]
        for start in range(edges[c], edges[c + 1], _BLOCK):
            part = places[start : min(start + _BLOCK, edges[c + 1])]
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
