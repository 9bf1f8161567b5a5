"""Choose rows from chunks that carry their ``rows``: their places in the whole set."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.chunks import Chunk, Chunks


def only(rows: Array, chunk: Any) -> Any:
    """The part of a chunk that is among some sorted rows, numbered by its places there."""
    wanted = np.isin(chunk.rows, rows)
    chosen = chunk if wanted.all() else chunk[np.flatnonzero(wanted)]
    return replace(chosen, rows=np.searchsorted(rows, chunk.rows[wanted]))


def row_chooser(chunks: Chunks[Chunk]) -> Callable[[Array], Chunks[Chunk]]:
    """Make a function that gives ``only`` some rows, and touches no chunk that has none of them."""
    rows_in_chunks = list(chunks.map(attrgetter("rows")).each())

    def choose(rows: Array) -> Chunks[Chunk]:
        holders = [k for k, held in enumerate(rows_in_chunks) if np.isin(held, rows).any()]
        return chunks.only(holders).map(partial(only, rows))

    return choose


def chunks_among(
    chosen: Array, chunks: Chunks[Chunk], speakers: Array
) -> tuple[Chunks[Chunk], Array]:
    """The part of a training set under a mask, and its speakers, numbered anew."""
    if chosen.all():
        return chunks, speakers
    rows = np.flatnonzero(chosen)
    return row_chooser(chunks)(rows), np.unique(speakers[rows], return_inverse=True)[1]
