"""Statistics to vectors: i-vectors and local variability vectors."""
