"""The frames of a training corpus, computed once: the UBM's sample, then the statistics."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from fastfa.base import Array
from fastfa.compute.arrays import join_rows
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.features.front_end import FrameSteps
from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM
from fastfa.system.speech import Frames, Speech, report_unusable
from fastfa.version import __version__

log = logging.getLogger(__name__)

_USABLE_DISK = 0.9  # of what is free


class TrainingFrames:
    """Kept frames. ``kept_later`` is the bytes of the chunks that the run will keep after them.

    Attributes
    ----------
    name
        Covers everything that the frames depend on, so that stale work is never found.
    """

    def __init__(
        self, speech: Speech, front_end: FrameSteps, batch: int, kept_later: float = 0
    ) -> None:
        self._speech, self._front_end, self._batch = speech, front_end, batch
        self._workspace = workspace = speech.workspace
        self.name = fingerprint(
            __version__, speech.identity() if workspace.folder else "", front_end
        )
        # Chunks also depend on their size, but models do not.
        folder = f"features-{self.name}-{batch}"
        size = 4 * front_end.dim * speech.frame_count(front_end)
        self._disk_later = workspace.disk_needed(kept_later)
        workspace.require_disk(workspace.disk_needed(size, folder) + self._disk_later)
        self.chunks = workspace.keep(speech.chunks(front_end, batch), Frames, folder, _none_failed)
        self._failed_rows = np.empty(0, np.intp)

    def sample(self, size: int, skip_unusable: bool) -> tuple[Array, Array]:
        """About ``size`` frames from all over the corpus, and the rows of its usable recordings."""
        stride = max(1, self._speech.frame_count(self._front_end) / size)
        parts = list(self.chunks.map(partial(Frames.thinned, stride=stride)).each("features"))
        self._failed_rows = np.concatenate([part.failed_rows for part in parts])
        self._speech.check_visible(self._failed_rows.tolist())
        report_unusable(self._speech.corpus, (part.failures for part in parts), skip_unusable)
        self.name = fingerprint(self.name, self._failed_rows)
        return join_rows([part.values for part in parts]), np.concatenate([x.rows for x in parts])

    def statistics(self, ubm: UBM) -> Chunks[Stats]:
        """The statistics, with ``rows`` among the usable recordings, in place of the frames.

        They are stored if the disk allows, as reading them beats computing them again.
        """
        stats = self.chunks.map(partial(_usable_stats, ubm, self._failed_rows))
        name = f"statistics-{fingerprint(self.name, ubm)}-{self._batch}"
        size = 4 * len(self._speech.corpus) * ubm.components * (self._front_end.dim + 1)
        needed = self._workspace.disk_needed(size, name) + self._disk_later
        if needed > _USABLE_DISK * self._workspace.disk_free():
            log.info("the disk cannot hold the statistics, so each pass computes them again")
            return stats
        stats = self._workspace.keep(stats, Stats, name)
        make_all(stats, "statistics")
        self.chunks.release()
        return stats


def _none_failed(frames: Frames) -> bool:
    """A file that failed in an earlier run, perhaps on a passing fault, is tried again."""
    return not len(frames.failed_rows)


def _usable_stats(ubm: UBM, failed_rows: Array, frames: Frames) -> Stats:
    return replace(frames.stats(ubm), rows=frames.rows - np.searchsorted(failed_rows, frames.rows))
