"""Factor-analysis speaker verification."""
