"""Engines: indices in, batches out. No engine imports another."""
