"""Add up the memory that a system's stages declare, and choose a chunk size that fits."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from fastfa.compute.threads import thread_count
from fastfa.embeddings.protocol import Embedding
from fastfa.features.steps import FrameSteps
from fastfa.gmm.stats import BATCH
from fastfa.inference.frames import BATCH_SECONDS, SECONDS_PER_RECORDING, ProbedCorpus

PROGRAM = 450 * 2**20  # Python, the libraries and the compiler
EACH_ID = 1000  # bytes for a recording's names and labels
_DAMAGE_MEMORY = 60 * 2**20  # of the noises and rooms for damaged copies
_LEAST_BATCH = 16
_MARGIN = 1.15
_BYTES_PER_SAMPLE = 16  # while a recording is decoded and resampled
_SAMPLE_PER_GAUSSIAN, _LEAST_SAMPLE = 2500, 200_000


def sample_size(components: int) -> int:
    """How many frames, counted before the VAD, a UBM of this size is trained on."""
    return max(_LEAST_SAMPLE, _SAMPLE_PER_GAUSSIAN * components)


@dataclass(frozen=True)
class MemoryPlan:
    """The memory of some stages on a corpus. ``backends`` is bytes to train them or to score."""

    probed: ProbedCorpus
    front_end: FrameSteps
    components: int
    embeddings: Collection[Embedding]
    backends: float
    training: bool
    each: int = 1  # utterances of a recording: itself and its variants

    def reserve(self) -> int:
        """Set the memory aside, and return how many recordings a chunk may hold."""
        batch, workspace = BATCH, self.probed.workspace
        while batch > _LEAST_BATCH and self._peak(batch) > workspace.max_memory:
            batch //= 2
        purpose = "training this model" if self.training else "running this model"
        workspace.reserve(self._peak(batch), purpose)
        return batch

    def embedded(self) -> float:
        """The bytes of the whole corpus's vectors."""
        shapes = (x.shape(self.components, self.front_end.dim) for x in self.embeddings)
        return 4 * self.each * len(self.probed.corpus) * sum(map(math.prod, shapes))

    def _peak(self, batch: int) -> float:
        """The most that any stage holds at once, apart from kept chunks."""
        components, dim = self.components, self.front_end.dim
        recordings = self.each * len(self.probed.corpus)
        decoding = self._decoding(batch)
        sizes = components, dim, min(batch, recordings)
        covariances, stats = 8 * components * dim * dim, 4 * math.prod(sizes)
        embedding = 2 * covariances + 2 * stats + sum(x.memory(*sizes) for x in self.embeddings)
        if self.training:
            sample = (2 * 4 * dim + 8) * sample_size(components)  # twice, and its order
            to_train = max(x.training_memory(*sizes) - x.memory(*sizes) for x in self.embeddings)
            stages = [
                8 * covariances + sample + decoding,  # the UBM
                3 * covariances + stats + decoding,  # the statistics
                embedding + to_train,
                embedding + self.backends,
            ]
        else:
            stages = [decoding + embedding + self.backends]
        return PROGRAM + EACH_ID * recordings + _MARGIN * max(stages)

    def _decoding(self, batch: int) -> float:
        """The samples that the threads hold, and three copies of a chunk's frames."""
        probed, longest = self.probed, self.probed.seconds.max()
        seconds = min(batch * SECONDS_PER_RECORDING + longest, self.each * probed.seconds.sum())
        frames = 3 * 4 * self.front_end.dim * seconds / self.front_end.hop_seconds
        if not self.front_end.takes_audio:
            return float(frames)
        samples = (
            min(thread_count() * (longest + BATCH_SECONDS), seconds) * probed.resolutions.max()
        )
        return float(
            frames
            + _BYTES_PER_SAMPLE * samples
            + _DAMAGE_MEMORY * (self.training and self.each > 1)
        )
