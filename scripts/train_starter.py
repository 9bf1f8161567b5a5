"""Train the back end and the calibration of the model in the package, and keep its extractor.

    python -m scripts.train_starter LIBRISPEECH MANIFESTS -o starter.npz

LIBRISPEECH is the training cut of docs/accuracy.md, on which the extractor was trained with three
copies. MANIFESTS is the folder train that scripts/corpora.py writes. The large arrays are rounded,
and the file is compressed, to keep it under 10 MB.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

import fastfa
from fastfa.compute.rows import row_chooser
from fastfa.embeddings.protocol import CrossFitting

_LARGE = 20_000  # values
_BITS = 14  # of the mantissa
_OWN_DOMAIN = "LibriSpeech"


@dataclass(eq=False, kw_only=True)
class KeptIVectors(fastfa.TotalVariability):
    """The starter's T as it is. For calibration, one more M-step leaves each fold out."""

    was_trained_on: np.ndarray | None = None  # a mask of the speakers, in their sorted order

    def fit_folds(self, job: CrossFitting) -> Iterator[Self]:
        kept = fastfa.load("starter").extractor_.embeddings["vectors"]
        self.set_parameters(kept.loadings_, job.ubm)
        stats_of, own = row_chooser(job.stats), self.was_trained_on[job.speakers]
        total = stats_of(np.flatnonzero(own)).sum(self.accumulate)
        for fold in job.folds:
            part = stats_of(np.flatnonzero(own & fold)).sum(self.accumulate)
            yield self.without(total, part, np.eye(self.rank))


def joined(corpora: dict[str, fastfa.Corpus]) -> fastfa.Corpus:
    """One corpus, in which each of several is a domain."""
    parts = [(name, corpus.labels) for name, corpus in corpora.items()]
    return fastfa.Corpus.from_files(
        [audio.path for corpus in corpora.values() for audio in corpus.recordings],
        [f"{name}/{speaker}" for name, labels in parts for speaker in labels.speakers],
        sessions=[
            x if name == _OWN_DOMAIN else "" for name, labels in parts for x in labels.sessions
        ],
        sexes=[sex for _, labels in parts for sex in labels.sexes],
        domains=[name for name, labels in parts for _ in labels.ids],
    )


def rounded(array: np.ndarray) -> np.ndarray:
    mantissas, exponents = np.frexp(array)
    return np.ldexp(np.round(mantissas * 2**_BITS) / 2**_BITS, exponents).astype(array.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("manifests", type=Path)
    parser.add_argument("-o", "--output", required=True)
    options, starter = parser.parse_args(), fastfa.load("starter")
    paths = {_OWN_DOMAIN: options.librispeech} | {
        x.stem: x for x in sorted(options.manifests.glob("*.csv"))
    }
    corpus = joined({name: fastfa.Corpus.read(path) for name, path in paths.items()})
    corpus = corpus.subset(np.isin(corpus.ids, starter.embed(corpus, skip_unusable=True).ids))

    own = np.char.startswith(np.unique(corpus.labels.speakers), _OWN_DOMAIN)
    ivectors = KeptIVectors(was_trained_on=own)
    branches = [
        replace(branch, embedding=ivectors, backend=fastfa.clone(branch.backend))
        for branch in starter.scorer_.branches
    ]
    trained = fastfa.Verifier(branches=branches, copies=3).fit(corpus, ubm=starter)
    starter.scorer_ = replace(trained.scorer_, made_by=starter.extractor_.identity)
    starter.save(options.output)
    with np.load(options.output) as saved:
        arrays = {
            k: rounded(x) if x.size > _LARGE and "scorer_" in k and x.dtype.kind == "f" else x
            for k, x in saved.items()
        }
    np.savez_compressed(options.output, **arrays)
    print(fastfa.load(options.output).describe(), starter.scorer_.held_out)


if __name__ == "__main__":
    main()
