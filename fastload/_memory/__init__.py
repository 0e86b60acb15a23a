"""Batch buffers and who may write to them: rings, leases, pinning and fences."""
