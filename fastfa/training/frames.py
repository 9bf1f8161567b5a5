"""The frames of a training corpus, computed once: the UBM's sample, then the statistics."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastfa.base import Array
from fastfa.calibration.trial_lists import Utterances
from fastfa.compute.arrays import join_rows
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.compute.workspace import Workspace
from fastfa.gmm.stats import CorpusStats
from fastfa.gmm.ubm import UBM
from fastfa.inference.frames import Analyser, Frames, ProbedCorpus, report_unusable
from fastfa.training.augmentation import COPY_SECONDS, Augmentation, Copier, utterances_of
from fastfa.version import __version__

log = logging.getLogger(__name__)

_USABLE_DISK = 0.9  # of what is free


@dataclass(frozen=True)
class TrainingFrames:
    """The kept frames of a corpus and its damaged copies.

    Attributes
    ----------
    utterances, fold_of
        The usable recordings with their copies, and those recordings' folds.
    failed_rows
        The corpus's other recordings.
    name
        Covers everything that the frames depend on, so that stale work is never found.
    disk_later
        The bytes that the run will write after the statistics.
    """

    chunks: Chunks[Frames]
    utterances: Utterances
    fold_of: Array
    failed_rows: Array
    name: str
    batch: int
    disk_later: float

    def statistics(self, ubm: UBM | None, workspace: Workspace, keep: bool) -> Chunks[CorpusStats]:
        """The statistics, with ``rows`` among the usable utterances.

        To ``keep`` them, they are stored in place of the frames if the disk allows, as reading them
        is quicker than computing them again.
        """
        collect = partial(_usable_stats, ubm, self.failed_rows, self.utterances.each)
        if not keep or ubm is None:
            return self.chunks.map(collect)
        name = f"statistics-{fingerprint(self.name, ubm)}-{self.batch}"
        size = 4 * self.utterances.channels.size * ubm.components * (ubm.n_features_in_ + 1)
        if (
            workspace.disk_needed(size, name) + self.disk_later
            > _USABLE_DISK * workspace.disk_free()
        ):
            log.info("the disk cannot hold the statistics, so each pass computes them again")
            return self.chunks.map(collect)
        stats = workspace.keep(self.chunks.for_last_pass().map(collect), CorpusStats, name)
        make_all(stats, "statistics")
        self.chunks.release()
        return stats


def compute_frames(
    probed: ProbedCorpus,
    analyser: Analyser,
    augmentation: Augmentation,
    fold_of: Array,
    *,
    batch: int,
    skip_unusable: bool,
    sample_size: int = 0,
    kept_later: float = 0,
) -> tuple[TrainingFrames, Array]:
    """Compute and keep a corpus's frames. Also returns about ``sample_size`` from all over it.

    ``kept_later`` is the bytes of the chunks that the run will keep after the statistics.
    """
    corpus, workspace, front_end = probed.corpus, probed.workspace, analyser.front_end
    copier, count = None, probed.frame_count(front_end)
    if augmentation.copies:
        copier = Copier.of(corpus, fold_of, front_end.for_speech(), augmentation)
        seconds = np.minimum(probed.seconds, np.mean(COPY_SECONDS)).sum()
        count += int(augmentation.copies * seconds / front_end.hop_seconds)
    sources = (probed.identity(), copier and copier.identity()) if workspace.folder else ()
    name = fingerprint(__version__, *analyser, *sources)
    folder = f"features-{name}-{batch}"  # chunks depend on their size, but models do not
    disk_later = workspace.disk_needed(kept_later)
    workspace.require_disk(workspace.disk_needed(4 * front_end.dim * count, folder) + disk_later)
    chunks = workspace.keep(probed.chunks(analyser, batch, copier), Frames, folder, _none_failed)

    thinned = partial(Frames.thinned, stride=max(1, count / max(sample_size, 1)))
    parts = list(chunks.map(thinned).each("features"))
    failed_rows = np.concatenate([part.failed_rows for part in parts])
    probed.check_visible(failed_rows.tolist())
    report_unusable(corpus, (part.failures for part in parts), skip_unusable)
    usable = np.delete(np.arange(len(corpus)), failed_rows)
    utterances, name = utterances_of(corpus, copier).subset(usable), fingerprint(name, failed_rows)
    frames = TrainingFrames(
        chunks, utterances, fold_of[usable], failed_rows, name, batch, disk_later
    )
    return frames, join_rows([part.values for part in parts])


def _none_failed(frames: Frames) -> bool:
    """A file that failed in an earlier run, perhaps on a passing fault, is tried again."""
    return not len(frames.failed_rows)


def _usable_stats(ubm: UBM | None, failed_rows: Array, each: int, frames: Frames) -> CorpusStats:
    missing_before = each * np.searchsorted(failed_rows, frames.rows // each)
    return replace(frames.stats(ubm), rows=frames.rows - missing_before)
