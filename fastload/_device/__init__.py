"""Pinned memory, CUDA streams, and copying batches to a device."""
