"""Choose rows from chunks that carry their ``rows``: their places in the whole set."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.arrays import join_rows
from fastfa.compute.chunk_files import arrays_of
from fastfa.compute.chunks import Chunk, Chunks


def only(rows: Array, chunk: Any) -> Any:
    """The part of a chunk that is among some sorted rows, numbered by its places there."""
    wanted = np.isin(chunk.rows, rows)
    chosen = chunk if wanted.all() else chunk[np.flatnonzero(wanted)]
    return replace(chosen, rows=np.searchsorted(rows, chunk.rows[wanted]))


def row_chooser(
    chunks: Chunks[Chunk], full_chunks: bool = False
) -> Callable[[Array], Chunks[Chunk]]:
    """Make a function that gives ``only`` some rows, and touches no chunk that has none of them.

    With ``full_chunks``, each new chunk is filled from several, as few rows make slow products.
    """
    rows_in_chunks = list(chunks.map(attrgetter("rows")).each())
    most = max(map(len, rows_in_chunks)) if full_chunks else 0

    def choose(rows: Array) -> Chunks[Chunk]:
        groups, room = list[list[int]](), 0
        for k, held in enumerate(rows_in_chunks):
            if count := int(np.isin(held, rows).sum()):
                if count > room:
                    groups.append([])
                    room = most
                groups[-1].append(k)
                room -= count
        return chunks.map(partial(only, rows)).merged(groups, _joined)

    return choose


def _joined(chunks: list[Any]) -> Any:
    if len(chunks) == 1:
        return chunks[0]
    arrays = {name: [getattr(chunk, name) for chunk in chunks] for name in arrays_of(chunks[0])}
    return replace(chunks[0], **{name: _stacked(parts) for name, parts in arrays.items()})


def _stacked(parts: list[Array]) -> Array:
    return join_rows(parts) if parts[0].dtype == np.float32 else np.concatenate(parts)


def chunks_among(
    chosen: Array, chunks: Chunks[Chunk], speakers: Array
) -> tuple[Chunks[Chunk], Array]:
    """The part of a training set under a mask, and its speakers, numbered anew."""
    if chosen.all():
        return chunks, speakers
    rows = np.flatnonzero(chosen)
    return row_chooser(chunks)(rows), np.unique(speakers[rows], return_inverse=True)[1]
