"""The options that say where work runs. They never change its result beyond rounding."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from fastfa.compute.machine import available_memory, parse_size
from fastfa.compute.threads import use_threads
from fastfa.compute.workspace import Workspace
from fastfa.files import PathLike


class RunOptions(TypedDict, total=False):
    """Keywords that ``fit``, ``embed`` and ``score`` share."""

    threads: int | None  # by default, every core that the process may use
    max_memory: int | str | None  # bytes, or "3G"; by default, 70 % of what is free
    work_dir: PathLike | None  # keeps chunks and checkpoints, so that a run can resume
    scheduler: Any  # a Dask scheduler's address, or a distributed.Client


@contextmanager
def running(
    *,
    threads: int | None = None,
    max_memory: int | str | None = None,
    work_dir: PathLike | None = None,
    scheduler: Any = None,
    **unknown: Any,
) -> Iterator[Workspace]:
    """The workspace for one run, which is cleaned up afterwards."""
    if unknown:
        raise TypeError(f"this method takes no keyword {next(iter(unknown))!r}")
    cap = int(0.7 * available_memory()) if max_memory is None else parse_size(max_memory)
    with use_threads(threads):
        if scheduler is None:
            workspace = Workspace(work_dir, cap)
        else:
            from fastfa.compute.cluster import Cluster

            workspace = Cluster(scheduler, work_dir, cap)
        with workspace:
            yield workspace
