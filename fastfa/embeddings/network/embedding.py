"""The embedding that a trained network gives."""

import math
import os
import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from fastfa.base import Array, check_choice, check_count
from fastfa.compute.threads import thread_count
from fastfa.embeddings.from_samples import SampleEmbedding
from fastfa.embeddings.network.graph import Graph, checked_model, graph_of, without_notes
from fastfa.embeddings.network.inputs import BANDS, KINDS, WAVEFORM, kind_of, network_input
from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary
from fastfa.io.audio.resampling import resample
from fastfa.io.audio.samples import check_rate

_MOST_BYTES = 2**31 - 1  # of an ONNX file that is complete in itself
_BYTES_PER_SECOND = 6 * 2**20  # of audio, while a network like ResNet34 or CAM++ runs
_COPIES = 7  # of the weights, while they are checked and loaded
_LIBRARY_BYTES = 2**27
_one_load_at_a_time = threading.Lock()


@dataclass(eq=False, kw_only=True)
class Network(SampleEmbedding):
    """A trained neural network that embeds speech. Make one with ``read``.

    Parameters
    ----------
    graph
        The bytes of its ONNX file, as int8.
    kind
        "wespeaker", "3d-speaker" or "waveform", which says what it takes.
    rate, size
        The sample rate that it takes, and the number of values that it gives.
    longest
        Speech of more seconds is cut into equal parts, and gets the mean of their vectors.
    """

    graph: Array = field(default_factory=lambda: np.empty(0, np.int8))
    kind: str = WAVEFORM
    rate: int = 16000
    size: int = 1
    longest: int = 40

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, KINDS)
        check_rate(self.rate, "the network")
        check_count("size", self.size)
        check_count("longest", self.longest)

    def __repr__(self) -> str:
        return f"<Network: {self.describe()}>"

    @classmethod
    def read(cls, path: PathLike, kind: str | None = None) -> Self:
        """Read an ONNX file. Its ``kind`` is needed unless its metadata gives that."""
        if kind is not None:
            check_choice("network_kind", kind, KINDS)
        with open_binary(path) as file:
            if os.fstat(file.fileno()).st_size > _MOST_BYTES:
                raise FastfaError(f"{path} is over 2 GB, the limit: use a smaller network")
            model = checked_model(file.read(), path)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        kind, rate = kind_of(metadata, kind, path), metadata.get("sample_rate", "16000")
        if not rate.isdecimal():
            raise FastfaError(f"{path} has a sample_rate of {rate!r}: correct its metadata")
        graph = np.frombuffer(without_notes(model), np.int8)
        network = cls(graph=graph, kind=kind, rate=int(rate))
        try:
            network.size = network._measured_size()
        except FastfaError as error:
            raise FastfaError(f"{path}: {error}") from None
        return network

    def _measured_size(self) -> int:
        """Check the input's shape, and run the network on two lengths of noise."""
        shape = self._graph.shape[1:]
        allowed = (
            ([None], [1, None], [None, None])
            if self.kind == WAVEFORM
            else ([None, BANDS], [None, None])
        )
        if shape not in allowed:
            wanted = "(batch, samples)" if self.kind == WAVEFORM else f"(batch, frames, {BANDS})"
            found = ", ".join(str(size or "any") for size in self._graph.shape)
            raise FastfaError(
                f"it takes ({found}), where the kind {self.kind} has {wanted} of any length: check "
                "`network_kind`, or export it with a dynamic length"
            )
        noise = 0.1 * np.random.default_rng(0).standard_normal(2 * self.rate, np.float32)
        short, long = (self._output(x).squeeze() for x in (noise[: self.rate], noise))
        if short.ndim != 1 or short.shape != long.shape:
            raise FastfaError(
                f"it gives values of shape {long.shape}: export one that gives a vector"
            )
        return len(long)

    @cached_property
    def _graph(self) -> Graph:
        with _one_load_at_a_time:
            return graph_of(self.graph.tobytes())

    def _output(self, samples: Array) -> Array:
        return self._graph.run(network_input(samples, self.rate, self.kind))

    def embed(self, samples: Array, rate: int) -> Array:
        samples = resample(samples, rate, self.rate)
        parts = np.array_split(samples, math.ceil(len(samples) / (self.longest * self.rate)))
        vector = np.mean([self._output(part).ravel() for part in parts], axis=0)
        if vector.shape != (self.size,) or not np.isfinite(vector).all():
            raise FastfaError(f"the network did not give {self.size} finite numbers for it")
        return vector

    def load(self) -> None:
        _ = self._graph

    def shape(self, components: int, dim: int) -> tuple[int, ...]:
        return (self.size,)

    def memory(self, components: int, dim: int, batch: int) -> float:
        running = thread_count() * self.longest * _BYTES_PER_SECOND
        return _LIBRARY_BYTES + _COPIES * self.graph.size + running

    def training_memory(self, components: int, dim: int, batch: int) -> float:
        return self.memory(components, dim, batch)

    def describe(self) -> str:
        return f"a {self.kind} network of {self.size} dimensions"
