"""Average linkage, and the forward-backward pass of a model of speakers' turns."""

import numpy as np

from fastfa_kernels.jit import Floats, Ints, kernel

_NEVER = np.float32(-1e30)


@kernel
def link_some(
    scores: Floats, sizes: Floats, chain: Ints, state: Ints, pairs: Ints, heights: Floats, most: int
) -> None:
    """Do up to ``most`` further merges, by chains of nearest neighbours.

    ``scores`` is symmetric, and is overwritten. ``sizes`` are the clusters', with 0 for one that is
    gone. ``state`` has the merges so far and the chain's length. Merge k joins the clusters of the
    two items ``pairs[k]``, whose mean score is ``heights[k]``; they are in no order.
    """
    done, length = state[0], state[1]
    stop = min(done + most, len(pairs))
    while done < stop:
        if length == 0:
            chain[0], length = np.argmax(sizes), 1
        a = chain[length - 1]
        row = scores[a]
        b = chain[length - 2] if length > 1 else -1  # it wins ties, so that the chain ends
        best = row[b] if length > 1 else _NEVER
        for k in range(len(row)):
            if row[k] > best and sizes[k] > 0 and k != a:
                b, best = k, row[k]
        if length == 1 or b != chain[length - 2]:
            chain[length], length = b, length + 1
            continue
        pairs[done, 0], pairs[done, 1], heights[done] = a, b, best
        other, share = scores[b], np.float32(sizes[b] / (sizes[a] + sizes[b]))
        sizes[a], sizes[b] = sizes[a] + sizes[b], 0
        for k in range(len(row)):
            row[k] += share * (other[k] - row[k])
        for k in range(len(row)):
            if sizes[k] > 0:
                scores[k, a] = row[k]
        done, length = done + 1, length - 2
    state[0], state[1] = done, length


@kernel
def forward_backward(
    logliks: Floats, priors: Floats, stays: Floats, posteriors: Floats, entries: Floats
) -> float:
    """Step t has the last one's speaker with probability ``stays[t]``, or draws from ``priors``.

    Fills each step's ``posteriors`` (T, S) and each speaker's expected ``entries`` (S,), and
    returns the log-likelihood.
    """
    count, size = logliks.shape
    likelihoods, scales, total = np.empty((count, size)), np.empty(count), 0.0
    for t in range(count):
        best, scales[t], stay = logliks[t].max(), 0, stays[t]
        for s in range(size):
            likelihoods[t, s] = np.exp(logliks[t, s] - best) + 1e-100
            before = priors[s] if t == 0 else stay * posteriors[t - 1, s] + (1 - stay) * priors[s]
            posteriors[t, s] = before * likelihoods[t, s]
            scales[t] += posteriors[t, s]
        for s in range(size):
            posteriors[t, s] /= scales[t]
        total += best + np.log(scales[t])
    after = np.ones(size)
    entries[:] = 0
    for t in range(count - 1, -1, -1):
        drawn, stay = 0.0, stays[t]
        for s in range(size):
            posteriors[t, s] *= after[s]
            after[s] *= likelihoods[t, s] / scales[t]
            drawn += priors[s] * after[s]
            entries[s] += (1 - stay if t else 1) * priors[s] * after[s]
        for s in range(size):
            after[s] = stay * after[s] + (1 - stay) * drawn
    return float(total)
