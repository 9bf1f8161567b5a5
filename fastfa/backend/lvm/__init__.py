"""Back ends for local variability vectors, which are matrices."""
