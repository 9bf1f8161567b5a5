"""Text tables of any kind: their separators, headers and fields."""
