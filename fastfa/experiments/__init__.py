"""The tables and figures of the two papers, on any corpus."""
