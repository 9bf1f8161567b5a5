"""Read and write files: audio, corpora, lists, vectors, and other programs' models."""
