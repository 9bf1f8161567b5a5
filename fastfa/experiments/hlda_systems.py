"""The systems that Shon et al. compare, as lists of branches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastfa import (
    HLDA,
    LDA,
    PLDA,
    SHLDA,
    UHLDA,
    Branch,
    FastfaError,
    Reduction,
    VectorBackend,
    Vectors,
    Verifier,
)
from fastfa.base import Array

NAMES = ("plda", "lda", "hlda", "shlda", "uhlda")
EIGENVOICES = 150
_HETEROSCEDASTIC = {"hlda": HLDA, "shlda": SHLDA, "uhlda": UHLDA}


class System(NamedTuple):
    """One of ``NAMES``, with p useful dimensions and q kept."""

    name: str
    p: int
    q: int
    shrinks: bool = True

    @property
    def label(self) -> str:
        """Its name in results.json."""
        return self.name if self.shrinks else f"{self.name}-ml"

    @property
    def title(self) -> str:
        """Its name in tables and figures."""
        title = "PLDA" if self.name == "plda" else f"{self.name.upper()}-PLDA"
        return title if self.shrinks else f"{title}, no shrinkage"


@dataclass(frozen=True)
class Sizes:
    """The paper's sizes are eighths of its 400 dimensions, and ours are of ``dim``."""

    dim: int
    most_lda: int

    def eighths(self, count: int) -> int:
        """That many eighths of the dimensions."""
        return max(1, self.dim * count // 8)

    @property
    def half(self) -> int:
        """The p and q of Table 1."""
        return self.eighths(4)

    @property
    def eigenvoices(self) -> int:
        """The PLDA's rank."""
        return min(EIGENVOICES, self.eighths(3), self.most_lda)

    def q(self, name: str, wanted: int) -> int:
        """The dimensions that a reduction can keep, with as few speakers as there are."""
        most = {"lda": self.most_lda, "uhlda": 2 * self.most_lda + 1}
        return min(wanted, most.get(name, wanted))

    def table(self, size: int, shrinks: bool = True) -> list[System]:
        """The five systems with p = q."""
        return [System(name, size, self.q(name, size), shrinks) for name in NAMES]

    def grid(self) -> list[System]:
        """HLDA at each p and q of Figure 3."""
        pairs = {(self.eighths(p), self.eighths(q)) for p in range(1, 9) for q in range(3, 9)}
        return [System("hlda", p, q) for p, q in sorted(pairs)]


@dataclass(eq=False, kw_only=True)
class _GivenRows(Reduction):
    """Keeps the first of some rows that are already known."""

    rows: Array

    def find_rows(self, vectors: Array, speakers: Array, dim: int) -> Array:
        return self.rows[:dim]


def normalised(vectors: Vectors) -> Array:
    """Whitened vectors of length 1, as every reduction gets them."""
    backend = VectorBackend(plda=None).fit(vectors.vectors, vectors.labels.speakers)
    result = backend.normalise(vectors.vectors)
    if result.shape[1] < vectors.vectors.shape[1]:
        raise FastfaError(
            f"the vectors span only {result.shape[1]} of their {vectors.vectors.shape[1]} "
            "dimensions: remove the constant and repeated ones, or lower `rank`"
        )
    return result


def verifier_of(systems: list[System], sizes: Sizes, train: Vectors) -> Verifier:
    """An untrained verifier with a branch for each system, in order."""
    vectors, hlda_rows, branches = normalised(train), {}, []
    for number, system in enumerate(systems):
        reduction: Reduction
        if system.name == "plda":
            reduction = _GivenRows(dim=system.q, rows=np.eye(system.q, sizes.dim))
        elif system.name == "lda":
            reduction = LDA(dim=system.q)
        elif system.name == "hlda" and system.shrinks:  # one map serves every q of the grid
            if system.p not in hlda_rows:
                hlda = HLDA(dim=sizes.dim, useful=system.p).fit(vectors, train.labels.speakers)
                hlda_rows[system.p] = hlda.projection_
            reduction = _GivenRows(dim=system.q, rows=hlda_rows[system.p])
        else:
            reduction = _HETEROSCEDASTIC[system.name](dim=system.q, useful=system.p)
        plda = PLDA(
            rank=min(sizes.eigenvoices, system.q), shrinkage="auto" if system.shrinks else 0
        )
        backend = VectorBackend(reduction=reduction, plda=plda, spectrum=False)
        branches.append(Branch(str(number), None, backend))
    return Verifier(branches=branches, calibration=False)
