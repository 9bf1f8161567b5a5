"""Where one run keeps its chunks and its checkpoints: in memory while they fit, else on disk."""

import math
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from fastfa.compute.allocator import GAPS, keep_freed_memory
from fastfa.compute.checkpoint import Checkpoint
from fastfa.compute.chunk_files import arrays_of, read_chunk, write_chunk
from fastfa.compute.chunks import Chunk, Chunks
from fastfa.compute.machine import disk_for_temporaries, format_size
from fastfa.errors import FastfaError
from fastfa.files import PathLike, remove_temporaries, temporaries

_LARGEST_IN_MEMORY = 2**29  # only the folds' sums for a huge model are larger, and are read twice
_OWNER = f"fastfa-{platform.node()}-"  # then the process number

Step = TypeVar("Step", bound=Callable[..., Any])


class Workspace:
    """Runs passes in this process.

    Chunks stay in memory up to ``free_memory`` bytes, and beyond that go to a temporary folder.
    With a ``folder``, those that have a name are always written there, for a later run to find.
    """

    workers = 1

    def __init__(self, folder: PathLike | None = None, max_memory: float = math.inf) -> None:
        self.folder = None if folder is None else Path(folder)
        self.max_memory = self.free_memory = max_memory
        self._temporary: Path | None = None
        if self.folder is not None:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise FastfaError(f"cannot use {folder} for work: {error.strerror}") from None
            for path in self.folder.glob(f"{_OWNER}*"):  # what killed runs left behind
                process = path.name.removeprefix(_OWNER).partition("-")[0]
                if process.isdigit() and not psutil.pid_exists(int(process)):
                    remove_temporaries(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._temporary is not None:
            remove_temporaries(self._temporary)

    def reserve(self, size: float, purpose: str) -> None:
        """Set memory aside for work, before any chunk is kept. The rest is for chunks."""
        if size > self.max_memory:
            raise FastfaError(
                f"{purpose} needs about {format_size(size)} of memory, but may use "
                f"{format_size(self.max_memory)}: raise `max_memory`, or choose smaller sizes"
            )
        usable = self.max_memory
        if math.isfinite(usable) and keep_freed_memory(has_room=GAPS * size <= usable):
            usable /= GAPS
        self.free_memory = usable - size

    def chunks(self, items: Sequence[Chunk]) -> Chunks[Chunk]:
        """Hand chunks to wherever the passes run."""
        return Chunks.of(items)

    def keep(
        self,
        chunks: Chunks[Chunk],
        kind: Callable[..., Chunk],
        name: str | None = None,
        reusable: Callable[[Chunk], bool] | None = None,
    ) -> Chunks[Chunk]:
        """Make each chunk only once. A chunk is a dataclass of arrays, and ``kind`` its class.

        One from an earlier run is made again unless it is ``reusable``.
        """
        return _Kept(chunks, kind, self, name, reusable)

    def share(self, step: Step) -> Step:
        """Hand over once a function, such as a model's method, that several passes will use."""
        return step

    def preload(self, module: str) -> None:
        """Import a module wherever the passes run, so that no pass waits for that."""

    def checkpoint(self, name: str) -> Checkpoint:
        """The checkpoint of the work with this name."""
        return Checkpoint(self.folder and self.folder / f"{name}.npz")

    def check_visible(self, paths: Sequence[str]) -> None:
        """Refuse files that exist here but not where the passes run."""

    def disk_needed(self, size: float, name: str | None = None) -> float:
        """The bytes that keeping ``size`` bytes of chunks under a name would still write."""
        if self.folder is None or name is None:
            return max(0, size - self.free_memory)
        return max(0, size - sum(x.stat().st_size for x in (self.folder / name).glob("*.chunk")))

    def disk_free(self) -> int:
        """Free bytes where chunks are written."""
        return shutil.disk_usage(self._base()).free

    def require_disk(self, size: float) -> None:
        """Refuse now work that would fill the disk later."""
        if size > self.disk_free():
            raise FastfaError(
                f"this needs about {format_size(size)} of disk in {self._base()}, which has "
                f"{format_size(self.disk_free())} free: make room, or point `work_dir` at a "
                "larger disk"
            )

    def _base(self) -> PathLike:
        return self.folder or disk_for_temporaries()

    def temporary_folder(self) -> Path:
        """A new folder that is removed with the workspace."""
        if self._temporary is None:
            self._temporary = Path(
                tempfile.mkdtemp(prefix=f"{_OWNER}{os.getpid()}-", dir=self._base())
            )
            temporaries.add(self._temporary)
        return Path(tempfile.mkdtemp(dir=self._temporary))


class _Kept(Chunks[Chunk]):
    """Chunks that are made once, and then held in memory or in files."""

    def __init__(
        self,
        source: Chunks[Chunk],
        kind: Callable[..., Chunk],
        workspace: Workspace,
        name: str | None,
        reusable: Callable[[Chunk], bool] | None,
    ) -> None:
        super().__init__(source.count, self._fetch)
        self._source, self._kind, self._workspace, self._reusable = (
            source,
            kind,
            workspace,
            reusable,
        )
        self._folder = workspace.folder / name if workspace.folder and name else None
        self._lasting = self._folder is not None
        self._in_memory: dict[int, Chunk] = {}
        self._trusted: set[int] = set()  # the files that this run wrote or checked

    def _fetch(self, index: int) -> Chunk:
        if index in self._in_memory:
            return self._in_memory[index]
        stored = self._read(index)
        chunk = self._source.make(index) if stored is None else stored
        fits = _size(chunk) <= min(self._workspace.free_memory, _LARGEST_IN_MEMORY)
        if fits:
            self._in_memory[index] = chunk
            self._workspace.free_memory -= _size(chunk)
        if stored is None and (self._lasting or not fits):
            self._write(index, chunk)
        return chunk

    def _read(self, index: int) -> Chunk | None:
        if self._folder is None:
            return None
        from_earlier_run = index not in self._trusted
        chunk = read_chunk(self._folder / f"{index}.chunk", self._kind, verify=from_earlier_run)
        if chunk is None or (from_earlier_run and self._reusable and not self._reusable(chunk)):
            return None
        self._trusted.add(index)
        return chunk

    def _write(self, index: int, chunk: Chunk) -> None:
        self._folder = self._folder or self._workspace.temporary_folder()
        os.makedirs(self._folder, exist_ok=True)
        write_chunk(self._folder / f"{index}.chunk", chunk, lasting=self._lasting)
        self._trusted.add(index)

    def for_last_pass(self) -> Chunks[Chunk]:
        def taken(index: int) -> Chunk:
            chunk = self._fetch(index)
            if self._in_memory.pop(index, None) is not None:
                self._workspace.free_memory += _size(chunk)
            return chunk

        return Chunks(self.count, taken)

    def release(self) -> None:
        self._workspace.free_memory += sum(map(_size, self._in_memory.values()))
        self._in_memory.clear()
        if self._folder is not None and not self._lasting:
            shutil.rmtree(self._folder, ignore_errors=True)


def _size(chunk: object) -> int:
    return sum(array.nbytes for array in arrays_of(chunk).values())
