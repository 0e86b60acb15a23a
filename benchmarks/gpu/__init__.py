"""Benchmarks for a machine with a GPU and many cores."""
