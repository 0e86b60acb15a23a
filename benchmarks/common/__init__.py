"""Code that the benchmarks of several folders share."""
