"""Packs: their format, reading and checking them, and `PackedDataset`."""
