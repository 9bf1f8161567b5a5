"""Estimate the memory that work needs, and choose a chunk size that fits."""

import math
from dataclasses import dataclass

from fastfa.backend.pipeline import Backend
from fastfa.backend.tied_plda import TiedPLDA
from fastfa.chain.speech import FRAMES_PER_RECORDING, Speech
from fastfa.compute.threads import thread_count
from fastfa.features.mfcc import HOP_SECONDS
from fastfa.gmm.stats import BATCH

PROGRAM = 450 * 2**20  # Python, the libraries and the compiler
EACH_ID = 1000  # bytes for a recording's names and labels
_LEAST_BATCH = 16


@dataclass(frozen=True)
class Sizes:
    """What memory depends on. A rank of 0 means that the embedding is absent."""

    components: int
    dim: int
    rank: int
    streams: int
    sample: int = 0  # frames for the UBM; 0 when nothing is trained
    backend: float = 0  # bytes for training the back end, or for scoring

    def working_memory(self, speech: Speech, batch: int) -> float:
        """The most that any stage holds at once, apart from kept chunks."""
        c, f, j = self.components, self.dim, self.rank
        longest, training = int(speech.frames.max()), self.sample > 0
        frames = min(max(batch * FRAMES_PER_RECORDING, longest), int(speech.frames.sum()))
        batch = min(batch, len(speech.frames))
        samples = min(thread_count() * longest, frames) * HOP_SECONDS * int(speech.forms.max())
        decoding = 16 * samples * speech.corpus.has_audio + 3 * 4 * frames * f
        covariances, packed = 8 * c * f * f, 2 * j * (j + 1)
        stats, vectors = 4 * batch * c * f, 4 * batch * c * self.streams
        model = 2.5 * covariances + c * packed + 2 * 4 * c * f * j
        applying = model + 2 * stats + batch * packed + 4 * vectors
        stages = [applying + decoding + self.backend]
        if training:
            ubm = 8 * covariances + (2 * 4 * f + 8) * self.sample + decoding
            embedding = (
                applying + 2 * c * packed + 6 * 4 * c * f * j + 6 * covariances * (self.streams > 0)
            )
            stages = [ubm, embedding, applying + self.backend, 3 * covariances + stats + decoding]
        return PROGRAM + EACH_ID * len(speech.frames) + 1.15 * max(stages)

    def kept(self, recordings: int) -> float:
        """The bytes of the vectors, and of the folds' sums, that training keeps."""
        sums = self.components * self.rank * (2 * (self.rank + 1) + 4 * self.dim)
        return 4 * recordings * (self.components * self.streams + self.rank) + 5 * sums

    def reserve(self, speech: Speech) -> int:
        """Set the memory aside, and return how many recordings a chunk may hold."""
        batch, space = BATCH, speech.space
        while batch > _LEAST_BATCH and self.working_memory(speech, batch) > space.max_memory:
            batch //= 2
        purpose = "training this model" if self.sample else "running this model"
        space.reserve(self.working_memory(speech, batch), purpose)
        return batch


def backend_memory(
    backend: Backend, shape: tuple[int, ...], speakers: int, recordings: int
) -> float:
    """The bytes that training and calibrating a back end take."""
    size = math.prod(shape)
    if isinstance(backend, TiedPLDA):  # sums for each speaker, and one fold's trials
        return size * (3 * 4 * speakers + 30 * min(recordings, 1000))
    return size * recordings * (40 if len(shape) == 1 else 32) + 200 * shape[-1] ** 2
