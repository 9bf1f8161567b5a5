"""Run the same passes on a Dask cluster. Only this module and ``tasks`` import Dask."""

import logging
import operator
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from typing import Any, NamedTuple, cast

import numpy as np

from fastfa.compute.chunks import Chunk, Chunks, Mapped
from fastfa.compute.progress import track
from fastfa.compute.workspace import Step, Workspace
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike

try:
    import distributed
    from distributed.protocol.pickle import dumps

    from fastfa.compute import tasks
except ImportError:
    raise FastfaError("a cluster needs Dask: install fastfa with the extra [dask]") from None

log = logging.getLogger(__name__)

_CONNECT_SECONDS, _WORKER_SECONDS = 5, 20
_CHUNKS_PER_TASK = 8  # a task holds its chunks in memory together, and makes one accumulator
_POLL_SECONDS = 10

# Models travel as tasks on purpose: see ``Cluster.send``. A filter for the call alone would use
# ``catch_warnings``, which corrupts the host's filters when two threads enter it.
warnings.filterwarnings("ignore", "Sending large graph", module="distributed")


class _Shared(NamedTuple):
    """Stands for a function that the cluster already has."""

    future: Any


class Cluster(Workspace):
    """A workspace whose chunks live on Dask's workers, which spill them to their own disks.

    ``scheduler`` is an address or a ``distributed.Client``. ``folder`` holds checkpoints only.
    """

    def __init__(self, scheduler: Any, folder: PathLike | None, max_memory: float) -> None:
        super().__init__(folder, max_memory)
        self._owned, self._seen = isinstance(scheduler, str), set[str]()
        self.client = _connect(scheduler) if self._owned else scheduler
        try:
            self._wait_for_a_worker()
        except FastfaError:
            self.__exit__()
            raise
        self.workers = len(self.addresses())

    def _wait_for_a_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise FastfaError(
                f"the scheduler has had no workers for {_WORKER_SECONDS} s: start some with "
                "'dask worker ADDRESS', and run again"
            ) from None

    def result(self, future: Any) -> Any:
        """Wait for a task, for as long as the cluster has a worker."""
        patience = _POLL_SECONDS
        try:
            while True:
                try:
                    return future.result(timeout=patience)
                except TimeoutError:
                    if future.status == "error":  # the task's own
                        raise
                except distributed.comm.CommClosedError:
                    if future.status == "error":
                        raise
                    self.addresses()  # fails if it was the scheduler, and not a worker, that closed
                if future.status == "finished":  # fetching it took too long, and starts again
                    patience *= 2
                if not self.addresses():
                    log.warning(f"every worker is gone: waiting {_WORKER_SECONDS} s for a new one")
                    self._wait_for_a_worker()
        except distributed.KilledWorker as error:
            raise FastfaError(
                f"workers keep dying on one task, most likely for lack of memory: raise their "
                f"--memory-limit, or lower `max_memory` to get smaller chunks. {error}"
            ) from None
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise _lost_scheduler(error) from None

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._seen:
            with suppress(FastfaError):
                self.addresses()  # mentions any worker that was lost in the last pass
        if self._owned:
            self.client.close()

    def addresses(self) -> list[str]:
        """The workers that are there now. Each one that has gone is mentioned once."""
        try:
            present = set(self.client.nthreads())
        except OSError as error:
            raise _lost_scheduler(error) from None
        for address in sorted(self._seen - present):
            log.warning(f"lost the worker {address}: any others will do its work again")
        self._seen = present
        return sorted(present)

    def _on_every_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Each worker's result of a call, leaving out any worker that is lost meanwhile."""
        try:
            results = self.client.run(function, *arguments, on_error="return")
        except OSError as error:
            raise _lost_scheduler(error) from None
        return {worker: x for worker, x in results.items() if not isinstance(x, OSError)}

    def submit(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        on: str | None = None,
        priority: int = 0,
    ) -> Any:
        """Start a task, on this worker for as long as it lives."""
        place = {"workers": [on], "allow_other_workers": True} if on else {}
        return self.client.submit(function, *arguments, pure=False, priority=priority, **place)

    def send(self, value: object, to: str | None = None) -> Any:
        """Send a value once. As a task, unlike scattered data, it outlives any worker.

        It goes pickled, so that the scheduler need not import its classes, nor Dask search it for
        tasks.
        """
        if isinstance(value, _Shared):
            return value.future
        buffers: list[Any] = []
        pickled = dumps(value, buffer_callback=buffers.append)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]  # not copied
        return self.submit(tasks.unpack, pickled, *arrays, on=to)

    def share(self, step: Step) -> Step:
        return cast(Step, _Shared(self.send(step)))

    def preload(self, module: str) -> None:
        for error in filter(None, self._on_every_worker(tasks.preload, module).values()):
            raise FastfaError(f"install fastfa on every worker: one failed with {error}")

    def chunks(self, items: Sequence[Chunk]) -> Chunks[Chunk]:
        homes: Iterator[str | None] = cycle(self.addresses() or [None])
        sent = [self.send(item, home) for item, home in zip(items, homes, strict=False)]
        return _Remote(self, sent)

    def keep(
        self,
        chunks: Chunks[Chunk],
        kind: Callable[..., Chunk],
        name: str | None = None,
        reusable: Callable[[Chunk], bool] | None = None,
    ) -> Chunks[Chunk]:
        if not isinstance(chunks, _Remote):
            return super().keep(chunks, kind, name, reusable)
        return _Remote(self, list(chunks.start()))

    def disk_needed(self, size: float, name: str | None = None) -> float:
        return 0

    def check_visible(self, paths: Sequence[str]) -> None:
        paths = [path for path in paths if os.path.exists(path)]
        for worker, missing in self._on_every_worker(tasks.missing, paths).items():
            if isinstance(missing, Exception):
                raise missing
            if missing:
                raise FastfaError(
                    f"the worker {worker} cannot see {some(missing, 3)}: mount the corpus at the "
                    "same path on every worker"
                )


def _lost_scheduler(error: BaseException) -> FastfaError:
    return FastfaError(f"lost the Dask scheduler ({error}): start it, and run again")


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise FastfaError(
            f"cannot reach a Dask scheduler at {address} ({error}): start one with "
            "'dask scheduler', and give the address that it prints"
        ) from None


class _Remote(Chunks[Chunk]):
    """Futures of chunks, and futures of the steps still to be applied to them."""

    def __init__(self, cluster: Cluster, sources: list[Any], steps: Sequence[Any] = ()) -> None:
        super().__init__(len(sources), self._fetch)
        self._cluster, self._sources, self._steps = cluster, sources, list(steps)

    def _fetch(self, index: int) -> Any:
        future = self._cluster.submit(tasks.apply, self._sources[index], self._steps)
        return self._cluster.result(future)

    def map(self, step: Callable[[Chunk], Mapped]) -> Chunks[Mapped]:
        return _Remote(self._cluster, self._sources, [*self._steps, self._cluster.send(step)])

    def only(self, indices: Sequence[int]) -> Chunks[Chunk]:
        return _Remote(self._cluster, [self._sources[k] for k in indices], self._steps)

    def merged(
        self, groups: Sequence[Sequence[int]], join: Callable[[list[Any]], Any]
    ) -> Chunks[Chunk]:
        return self.only([k for group in groups for k in group])

    def _homes(self) -> list[str | None]:
        """The worker that holds each chunk. One that is not made yet goes round in turn."""
        workers, holders = self._cluster.addresses(), self._cluster.client.who_has(self._sources)
        homes: list[str | None] = []
        for index, source in enumerate(self._sources):
            turn = workers[index % len(workers)] if workers else None
            held = holders.get(source.key) or [turn]
            homes.append(turn if turn in held else held[0])
        return homes

    def start(self, priority: int = 0) -> Iterator[Any]:
        """Start making each chunk where its source is."""
        for source, home in zip(self._sources, self._homes(), strict=True):
            yield self._cluster.submit(tasks.apply, source, self._steps, on=home, priority=priority)

    def each(self, label: str | None = None) -> Iterator[Chunk]:
        waiting = self.start(priority=1)  # so one chunk travels here while the next is made
        running = deque(islice(waiting, 4 * self._cluster.workers))
        for _ in track(range(self.count), label):
            running.extend(islice(waiting, 1))
            yield self._cluster.result(running.popleft())

    def sum(self, accumulate: Callable[[Chunk, Any], Any], label: str | None = None) -> Any:
        return self.sum_later(accumulate, label)()

    def sum_later(
        self, accumulate: Callable[[Chunk, Any], Any], label: str | None = None
    ) -> Callable[[], Any]:
        submit, model = self._cluster.submit, self._cluster.send(accumulate)
        by_worker: dict[str | None, list[Any]] = {}
        for source, home in zip(self._sources, self._homes(), strict=True):
            by_worker.setdefault(home, []).append(source)
        totals = []
        for home, sources in by_worker.items():
            total = None  # each task adds to the one before, so a worker holds two at most
            for k in range(0, len(sources), _CHUNKS_PER_TASK):
                group = sources[k : k + _CHUNKS_PER_TASK]
                total = submit(tasks.fold, model, group, self._steps, total, on=home)
            totals.append(total)
        while len(totals) > 1:  # add them in pairs, as a tree
            totals = [*totals[2:], submit(operator.add, totals[0], totals[1])]

        def wait() -> Any:
            (result,) = track(map(self._cluster.result, totals), label, 1)
            return result

        return wait

    def release(self) -> None:
        self._sources = []
