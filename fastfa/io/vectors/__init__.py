"""Embeddings with their ids, and the files that hold them."""

from fastfa.io.vectors.arrays import (
    EXTRACTOR,
    IMPLIED,
    LEAVE_ON_DISK,
    MALE,
    SIZES,
    STANDARD_ARRAYS,
    TWO_VOICES,
)
from fastfa.io.vectors.reading import holds_vectors
from fastfa.io.vectors.vectors import Vectors
from fastfa.io.vectors.writing import check_vector_output, write_vectors

__all__ = [
    "EXTRACTOR",
    "IMPLIED",
    "LEAVE_ON_DISK",
    "MALE",
    "SIZES",
    "STANDARD_ARRAYS",
    "TWO_VOICES",
    "Vectors",
    "check_vector_output",
    "holds_vectors",
    "write_vectors",
]
