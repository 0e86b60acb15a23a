"""Batch buffers, and who may write to them."""
