"""The frames of a training corpus, computed once: the UBM's sample, then the statistics."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from fastfa.base import Array
from fastfa.compute.arrays import join_rows
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.features.front_end import FrontEnd
from fastfa.features.steps import FrameSteps
from fastfa.gmm.ubm import UBM
from fastfa.system.copies import COPY_SECONDS, Augmentation, Copier, items_of
from fastfa.system.speech import Frames, Speech, Statistics, report_unusable
from fastfa.version import __version__

log = logging.getLogger(__name__)

_USABLE_DISK = 0.9  # of what is free


class TrainingFrames:
    """Kept frames. ``kept_later`` is the bytes of the chunks that the run will keep after them.

    Attributes
    ----------
    name
        Covers everything that the frames depend on, so that stale work is never found.
    items, fold_of
        The recordings with their copies, and their folds. ``sample`` drops the unusable ones.
    """

    def __init__(
        self,
        speech: Speech,
        front_end: FrameSteps,
        fold_of: Array,
        augmentation: Augmentation,
        batch: int,
        kept_later: float = 0,
    ) -> None:
        self._speech, self._front_end, self._batch = speech, front_end, batch
        self._workspace = workspace = speech.workspace
        copier, self._frame_count = None, speech.frame_count(front_end)
        if augmentation.copies:
            assert isinstance(front_end, FrontEnd)
            copier = Copier.of(speech.corpus, fold_of, front_end, augmentation)
            seconds = np.minimum(speech.seconds, np.mean(COPY_SECONDS)).sum()
            self._frame_count += int(augmentation.copies * seconds / front_end.hop_seconds)
        self.items, self.fold_of = items_of(speech.corpus, copier), fold_of
        sources = (speech.identity(), copier and copier.identity()) if workspace.folder else ()
        self.name = fingerprint(__version__, front_end, *sources)

        folder = f"features-{self.name}-{batch}"  # chunks depend on their size, but models do not
        size = 4 * front_end.dim * self._frame_count
        self._disk_later = workspace.disk_needed(kept_later)
        workspace.require_disk(workspace.disk_needed(size, folder) + self._disk_later)
        self.chunks = workspace.keep(
            speech.chunks(front_end, batch, copier), Frames, folder, _none_failed
        )
        self._failed_rows = np.empty(0, np.intp)

    def sample(self, size: int, skip_unusable: bool) -> Array:
        """Compute the frames, and return about ``size`` of them from all over the corpus."""
        stride = max(1, self._frame_count / max(size, 1))
        parts = list(self.chunks.map(partial(Frames.thinned, stride=stride)).each("features"))
        self._failed_rows = np.concatenate([part.failed_rows for part in parts])
        self._speech.check_visible(self._failed_rows.tolist())
        report_unusable(self._speech.corpus, (part.failures for part in parts), skip_unusable)
        self.name = fingerprint(self.name, self._failed_rows)
        if len(self._failed_rows):
            usable = np.delete(np.arange(len(self.fold_of)), self._failed_rows)
            self.items, self.fold_of = self.items.subset(usable), self.fold_of[usable]
        return join_rows([part.values for part in parts])

    def statistics(self, ubm: UBM, keep: bool = True) -> Chunks[Statistics]:
        """The statistics, with ``rows`` among the usable items.

        To ``keep`` them, they are stored in place of the frames if the disk allows, as reading them
        beats computing them again.
        """
        stats = self.chunks.map(partial(_usable_stats, ubm, self._failed_rows, self.items.each))
        if not keep:
            return stats
        name = f"statistics-{fingerprint(self.name, ubm)}-{self._batch}"
        size = 4 * self.items.channels.size * ubm.components * (self._front_end.dim + 1)
        needed = self._workspace.disk_needed(size, name) + self._disk_later
        if needed > _USABLE_DISK * self._workspace.disk_free():
            log.info("the disk cannot hold the statistics, so each pass computes them again")
            return stats
        stats = self._workspace.keep(stats, Statistics, name)
        make_all(stats, "statistics")
        self.chunks.release()
        return stats


def _none_failed(frames: Frames) -> bool:
    """A file that failed in an earlier run, perhaps on a passing fault, is tried again."""
    return not len(frames.failed_rows)


def _usable_stats(ubm: UBM, failed_rows: Array, each: int, frames: Frames) -> Statistics:
    missing_before = each * np.searchsorted(failed_rows, frames.rows // each)
    return replace(frames.stats(ubm), rows=frames.rows - missing_before)
