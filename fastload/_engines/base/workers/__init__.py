"""Worker processes that fill slots of a shared ring, for any engine that runs the user's code.

Torch's iterator and worker loop still run the epoch. `parent` and `child` stand in for their
queues, `serialise` lays a batch out, and `slot_schedule` decides which batch may use which slot.
"""
