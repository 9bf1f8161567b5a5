"""Where one run keeps its chunks and its checkpoints: in memory while they fit, else on disk."""

import hashlib
import math
import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import psutil

from fastfa.base import Estimator
from fastfa.compute.chunks import Chunk, Chunks
from fastfa.compute.machine import disk_for_temporaries, format_size
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike, remove_temporaries, temporaries, write_whole
from fastfa.io.model_file import load_model, save_model

_LARGEST_IN_MEMORY = 2**29  # only the folds' sums for a huge model are larger, and are read twice
_CRC_RESIDUE = 0x2144DF1C  # the CRC of any bytes that are followed by their own
_OWNER = f"fastfa-{platform.node()}-"  # then the process number


def fingerprint(*parts: object) -> str:
    """A short name for everything that some work depends on, learned values included."""
    digest = hashlib.sha256()
    for piece in _pieces(parts):
        digest.update(piece)
    return digest.hexdigest()[:20]


def _pieces(parts: Iterable[object]) -> Iterator[bytes]:
    for part in parts:
        if isinstance(part, Estimator):
            state = part.__getstate__()
            yield from _pieces([type(part).__name__, list(state), *state.values()])
        elif isinstance(part, np.ndarray):
            yield from _pieces([part.dtype.str, part.shape])
            yield part.tobytes()
        else:
            yield repr(part).encode(errors="backslashreplace") + b"\0"


class Checkpoint:
    """Keeps an estimator after each iteration. With no path it keeps nothing."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path

    def restore(self, model: Estimator) -> bool:
        """Give the model its state after the last finished iteration, if there was one."""
        if self.path is None or not self.path.exists():
            return False
        try:
            saved = load_model(self.path)
        except FastfaError:  # damaged, so the work is done again
            return False
        for name, value in saved.__getstate__().items():
            setattr(model, name, value)
        return True

    def save(self, model: Estimator) -> None:
        """Record a finished iteration."""
        if self.path is not None:
            save_model(self.path, model)


NO_CHECKPOINT = Checkpoint()


class Workspace:
    """Runs passes in this process.

    Chunks stay in memory up to ``room`` bytes, and beyond that go to a temporary folder. With a
    ``folder``, those that have a name are always written there, for a later run to find.
    """

    workers = 1

    def __init__(self, folder: PathLike | None = None, max_memory: float = math.inf) -> None:
        self.folder = None if folder is None else Path(folder)
        self.max_memory = self.room = max_memory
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
        """Set memory aside for work, before any chunk is kept. The rest is room for chunks."""
        if size > self.max_memory:
            raise FastfaError(
                f"{purpose} needs about {format_size(size)} of memory, but may use "
                f"{format_size(self.max_memory)}: raise --max-memory, or choose smaller sizes"
            )
        self.room = self.max_memory - size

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

    def checkpoint(self, name: str) -> Checkpoint:
        """The checkpoint of the work with this name."""
        return Checkpoint(self.folder and self.folder / f"{name}.npz")

    def check_visible(self, paths: Sequence[str]) -> None:
        """Refuse files that exist here but not where the passes run."""

    def disk_needed(self, size: float, name: str | None = None) -> float:
        """The bytes that keeping ``size`` bytes of chunks under a name would still write."""
        if self.folder is None or name is None:
            return max(0, size - self.room)
        return max(0, size - sum(x.stat().st_size for x in (self.folder / name).glob("*.chunk")))

    def disk_free(self) -> int:
        """Free bytes where chunks are written."""
        return shutil.disk_usage(self._base()).free

    def require_disk(self, size: float) -> None:
        """Refuse now work that would fill the disk later."""
        if size > self.disk_free():
            raise FastfaError(
                f"this needs about {format_size(size)} of disk in "
                f"{self._base()}, which has {format_size(self.disk_free())}"
                " free: make room, or point --work-dir at a larger disk"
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
    def __init__(
        self,
        source: Chunks[Chunk],
        kind: Callable[..., Chunk],
        space: Workspace,
        name: str | None,
        reusable: Callable[[Chunk], bool] | None,
    ) -> None:
        super().__init__(source.count, self._fetch)
        self._source, self._kind, self._space = source, kind, space
        self._reusable, self._made = reusable, set[int]()
        self._sound: set[int] = set()  # the files that this run wrote or checked
        self._lasting = space.folder is not None and name is not None
        self._folder = space.folder / name if space.folder and name else None
        self._memory: dict[int, Chunk] = {}

    def _fetch(self, index: int) -> Chunk:
        if index in self._memory:
            return self._memory[index]
        chunk = self._read(index)
        if chunk is not None and index not in self._made and self._reusable:
            chunk = chunk if self._reusable(chunk) else None
        new = chunk is None
        if chunk is None:
            chunk = self._source.make(index)
            self._made.add(index)
        fits = _size(chunk) <= min(self._space.room, _LARGEST_IN_MEMORY)
        if fits:
            self._memory[index] = chunk
            self._space.room -= _size(chunk)
        if new and (self._lasting or not fits):
            self._write(index, chunk)
        return chunk

    def _read(self, index: int) -> Chunk | None:
        """A stored chunk. One that is absent or damaged gives None, and is made again."""
        if self._folder is None:
            return None
        path = self._folder / f"{index}.chunk"
        with suppress(OSError, ValueError, EOFError), open(path, "rb") as file:
            if index in self._sound or _has_its_checksum(file):
                self._sound.add(index)
                return self._kind(**{str(name): np.load(file) for name in np.load(file)})
        return None

    def _write(self, index: int, chunk: Chunk) -> None:
        self._folder = self._folder or self._space.temporary_folder()
        os.makedirs(self._folder, exist_ok=True)
        arrays = _arrays(chunk)
        with write_whole(self._folder / f"{index}.chunk", durable=self._lasting) as file:
            stream: Any = _Checksummed(file) if self._lasting else file
            for array in (np.array(list(arrays)), *arrays.values()):
                np.save(stream, array, allow_pickle=False)
            if self._lasting:
                file.write(stream.checksum.to_bytes(4, "little"))
        self._sound.add(index)

    def release(self) -> None:
        self._space.room += sum(map(_size, self._memory.values()))
        self._memory.clear()
        if self._folder is not None and not self._lasting:
            shutil.rmtree(self._folder, ignore_errors=True)


class _Checksummed:
    """Writes to a file, and keeps the CRC of what it wrote."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.checksum = file, 0

    def write(self, data: bytes) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return self._file.write(data)


def _has_its_checksum(file: BinaryIO) -> bool:
    """Whether a file ends with the CRC of the rest. It is left at its start."""
    checksum = 0
    while block := file.read(2**24):
        checksum = zlib.crc32(block, checksum)
    file.seek(0)
    return checksum == _CRC_RESIDUE


def _arrays(chunk: Any) -> dict[str, Any]:
    fields = chunk if isinstance(chunk, dict) else vars(chunk)
    return {name: np.asarray(value) for name, value in fields.items()}


def _size(chunk: object) -> int:
    return sum(array.nbytes for array in _arrays(chunk).values())
