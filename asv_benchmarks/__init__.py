"""The asv benchmarks. They make their own data; docs/benchmarks.md says how to run them."""
