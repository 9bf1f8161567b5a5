"""The frames of a training corpus, computed once: the UBM's sample, then the statistics."""

import logging
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from fastfa.base import Array
from fastfa.chain.speech import AnyFrontEnd, Frames, Speech, report_unusable
from fastfa.compute.arrays import join_rows
from fastfa.compute.chunks import Chunks
from fastfa.compute.workspace import fingerprint
from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM
from fastfa.version import __version__

log = logging.getLogger(__name__)

_SAMPLE_PER_GAUSSIAN, _LEAST_SAMPLE = 2500, 200_000


def sample_size(components: int) -> int:
    """How many frames, counted before the VAD, a UBM of this size is trained on."""
    return max(_LEAST_SAMPLE, _SAMPLE_PER_GAUSSIAN * components)


@dataclass
class CorpusStats(Stats):
    """Statistics that know which recordings of the corpus they belong to."""

    rows: Array


def corpus_stats(ubm: UBM, frames: Frames) -> Stats:
    """The statistics of a chunk."""
    stats = ubm.stats_of_joined(frames.values, frames.edges)
    return CorpusStats(stats.n, stats.f, frames.rows)


class Features:
    """Kept frames. ``later`` is the size of the chunks that the run will keep after them."""

    def __init__(
        self, speech: Speech, front_end: AnyFrontEnd, batch: int, later: float = 0
    ) -> None:
        self._speech, self._space, self._dim = speech, speech.space, front_end.dim
        # A name covers everything that its work depends on, so stale work is never found.
        # Chunks also depend on their size, but models do not.
        self.name, self._batch = fingerprint(__version__, speech.identity, front_end), batch
        folder = f"features-{self.name}-{batch}"
        self._later = self._space.disk_needed(later)
        size = 4 * front_end.dim * int(speech.frames.sum())
        self._space.require_disk(self._space.disk_needed(size, folder) + self._later)
        frames = speech.chunks(front_end, batch)
        # A file that failed in an earlier run, perhaps on a passing fault, is tried again.
        self.frames = self._space.keep(frames, Frames, folder, lambda x: not len(x.failed))

    def sample(self, size: int, skip_unusable: bool = False) -> tuple[Array, Array]:
        """Frames spread evenly over the corpus, and the rows of its usable recordings."""
        stride = max(1, int(self._speech.frames.sum()) / size)
        parts = list(self.frames.map(partial(Frames.thinned, stride=stride)).each("features"))
        failed = np.concatenate([x.failed for x in parts]).tolist()
        self._space.check_visible([self._speech.corpus.recordings[row].path for row in failed])
        self.name = fingerprint(self.name, failed) if failed else self.name
        report_unusable(self._speech.corpus, ((x.failed, x.reasons) for x in parts), skip_unusable)
        return join_rows([x.values for x in parts]), np.concatenate([x.rows for x in parts])

    def check(self) -> None:
        """Make the frames now, and refuse all the unusable recordings together."""
        failures = self.frames.map(attrgetter("failed", "reasons")).each("features")
        report_unusable(self._speech.corpus, failures, skip=False)

    def stats(self, ubm: UBM, *, last_use: bool = False) -> Chunks[Stats]:
        """Statistics. They are stored if the disk allows, as reading beats computing them."""
        stats = self.frames.map(partial(corpus_stats, ubm))
        name = f"statistics-{fingerprint(self.name, ubm)}-{self._batch}"
        size = 4 * len(self._speech.corpus) * ubm.components * (self._dim + 1)
        if self._space.disk_needed(size, name) + self._later > 0.9 * self._space.disk_free():
            log.info("the disk cannot hold the statistics, so each pass computes them again")
            return stats
        stats = self._space.keep(stats, CorpusStats, name)
        stats.compute("statistics")
        if last_use:
            self.frames.release()
        return stats
