"""Slow float64 versions of the equations. Nothing here imports fastfa."""

import numpy as np
from scipy.linalg import sqrtm
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm, rankdata


def mfcc(samples, rate, cepstra, filters, low, high, floor):
    length, hop = round(0.025 * rate), round(0.01 * rate)
    size = 2 ** int(np.ceil(np.log2(length)))
    window = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / (length - 1))) ** 0.85

    def mel(hertz):
        return 1127 * np.log(1 + hertz / 700)

    edges, bins = (
        np.linspace(mel(low), mel(high), filters + 2),
        mel(np.arange(size // 2) * rate / size),
    )
    bank = np.array([np.interp(bins, edges[m : m + 3], [0, 1, 0]) for m in range(filters)])
    rows = []
    for start in range(0, len(samples) - length + 1, hop):
        x = samples[start : start + length].astype(float)
        x -= x.mean()
        emphasised = x - 0.97 * np.append(x[0], x[:-1])
        logs = np.log(
            bank @ np.abs(np.fft.fft(emphasised * window, size)[: size // 2]) ** 2 + floor
        )
        row = [np.log(x @ x + floor)]
        for k in range(1, cepstra):
            cosine = np.sqrt(2 / filters) * np.cos(np.pi * k * (np.arange(filters) + 0.5) / filters)
            row.append(cosine @ logs * (1 + 11 * np.sin(np.pi * k / 22)))
        rows.append(row)
    return np.array(rows).reshape(-1, cepstra)


def deltas(x, order, window):
    reach = order * window
    layers = [np.pad(x.astype(float), ((reach, reach), (0, 0)), "edge")]
    steps = range(1, window + 1)
    for _ in range(order):
        slope = sum(k * (np.roll(layers[-1], -k, 0) - np.roll(layers[-1], k, 0)) for k in steps)
        layers.append(slope / (2 * sum(k * k for k in steps)))
    return np.hstack(layers)[reach : reach + len(x)]


def _windows(x, window):
    for t in range(len(x)):
        first = max(0, min(t - window // 2, len(x) - window))
        yield t - first, x[first : first + window].astype(float)


def sliding_mean(x, window):
    return np.array([part[t] - part.mean(0) for t, part in _windows(x, window)])


def warp(x, window):
    ranks = [(rankdata(part, axis=0)[t] - 0.5) / len(part) for t, part in _windows(x, window)]
    return norm.ppf(ranks)


def log_joint(x, weights, means, covariances):
    """(T, C). A covariance is a matrix, or a vector of variances."""
    x = np.asarray(x, float)
    logs = [multivariate_normal(m, s).logpdf(x) for m, s in zip(means, covariances, strict=True)]
    return np.reshape(logs, (len(means), len(x))).T + np.log(weights)


def posteriors(x, *gmm):
    joint = log_joint(x, *gmm)
    return np.exp(joint - logsumexp(joint, axis=1, keepdims=True))


def baum_welch(x, weights, means, covariances):
    g = posteriors(x, weights, means, covariances)
    return g.sum(0), g.T @ x - g.sum(0)[:, None] * means


def latent_posterior(n, f, loadings, precisions):
    """Equations 4 and 5 for one recording, and its log-likelihood above the UBM's."""
    blocks = list(zip(n, f, loadings, precisions, strict=True))
    precision = np.eye(loadings.shape[2]) + sum(k * t.T @ p @ t for k, _, t, p in blocks)
    linear = sum(t.T @ p @ x for _, x, t, p in blocks)
    covariance = np.linalg.inv(precision)
    mean = covariance @ linear
    return mean, covariance, (linear @ mean - np.linalg.slogdet(precision)[1]) / 2


def ivector_step(n, f, loadings, precisions):
    """One EM iteration with minimum divergence. Returns T and the old log-likelihood."""
    parts = [latent_posterior(a, b, loadings, precisions) for a, b in zip(n, f, strict=True)]
    means = np.array([mean for mean, _, _ in parts])
    second = np.array([covariance + np.outer(mean, mean) for mean, covariance, _ in parts])
    new = [
        f[:, c].T @ means @ np.linalg.inv(np.tensordot(n[:, c], second, 1))
        for c in range(n.shape[1])
    ]
    return np.array(new) @ np.linalg.cholesky(second.mean(0)), sum(x for _, _, x in parts)


def local_posteriors(n, f, v, precisions):
    """Equations 7 and 8: means (R, C, J), second moments (R, C, J, J) and the log-likelihood."""
    means, second, loglik = np.zeros((*n.shape, v.shape[1])), [], 0.0
    for r, c in np.ndindex(n.shape):
        one = slice(c, c + 1)
        means[r, c], covariance, part = latent_posterior(
            n[r, one], f[r, one], v[None], precisions[one]
        )
        second.append(covariance + np.outer(means[r, c], means[r, c]))
        loglik += part
    return means, np.reshape(second, (*means.shape, -1)), loglik


def local_gradient(n, f, v, new_v, precisions):
    """The derivative of equation 10 at ``new_v``, with posteriors under ``v``; and A."""
    means, second, _ = local_posteriors(n, f, v, precisions)
    a = np.einsum("cgf,rcf,rcj->gj", precisions, f, means)
    return a - np.einsum("rc,cgf,fk,rckj->gj", n, precisions, new_v, second, optimize=True), a


def local_rows(n, f, v, precisions):
    """Equation 12."""
    _, second, _ = local_posteriors(n, f, v, precisions)
    _, a = local_gradient(n, f, v, v, precisions)
    systems = np.einsum("cii,rc,rcjk->ijk", precisions, n, second)
    return np.array([row @ np.linalg.inv(system) for row, system in zip(a, systems, strict=True)])


def speaker_loglik(vectors, mean, between, within):
    """The density of one speaker's vectors, as a single large Gaussian."""
    count = len(vectors)
    covariance = np.kron(np.ones((count, count)), between) + np.kron(np.eye(count), within)
    return multivariate_normal(np.tile(mean, count), covariance).logpdf(np.ravel(vectors))


def plda_ratio(enrol, test, *model):
    together = speaker_loglik(np.vstack([enrol, test]), *model)
    return together - speaker_loglik(np.atleast_2d(enrol), *model) - speaker_loglik([test], *model)


def hlda_loglik(vectors, speakers, a, p, alpha):
    """For each vector, above that of one Gaussian for all."""
    groups = [vectors[speakers == s] for s in np.unique(speakers)]
    covariances = [np.cov(x.T, bias=True) for x in groups]
    shares = [len(x) / len(vectors) for x in groups]
    within, total = np.tensordot(shares, covariances, 1), np.cov(vectors.T, bias=True)
    loglik = np.linalg.slogdet(a)[1] + np.linalg.slogdet(total)[1] / 2
    for share, own in zip(shares, covariances, strict=True):
        smooth = alpha * own + (1 - alpha) * within
        loglik -= share * np.log(np.diag(a[:p] @ smooth @ a[:p].T)).sum() / 2
    return loglik - np.log(np.diag(a[p:] @ total @ a[p:].T)).sum() / 2


def min_dcf(scores, labels, miss_weight, false_alarm_weight):
    costs = [
        miss_weight * np.mean(scores[labels] < t)
        + false_alarm_weight * np.mean(scores[~labels] >= t)
        for t in [*scores, np.inf]
    ]
    return min(costs) / min(miss_weight, false_alarm_weight)


def tied_projection(x, n, priors, mean, whiteners, streams, gaussians, scale, between):
    """LVM vectors (J, C), with n frames in each Gaussian, in the tied PLDA's space."""
    lvm_prior, scoring_prior = priors
    columns = [
        whiteners[c] @ (x[:, c] * (n[c] + lvm_prior) / (n[c] + scoring_prior) - mean[c])
        for c in range(len(n))
    ]
    white = np.column_stack(columns)
    y = scale * (streams @ (white / np.sqrt(np.mean(white**2))) @ gaussians.T)
    return (y / np.sqrt(np.mean(y**2 / (1 + between)))).ravel()


def tied_whitening(x, n, priors, pooling):
    """The mean (C, J) and the whiteners (C, J, J) of each Gaussian's weighted vectors."""
    weighted = x * ((n + priors[0]) / (n + priors[1]))[:, None]
    columns = [weighted[:, :, c] for c in range(n.shape[1])]
    seconds = [v.T @ v / len(v) for v in columns]
    shapes = np.array([m / np.mean(np.diag(m)) for m in seconds])
    pooled = (1 - pooling) * shapes + pooling * shapes.mean(0)
    return np.mean(columns, 1), np.array([np.linalg.inv(sqrtm(m)) for m in pooled])
