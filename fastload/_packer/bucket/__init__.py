"""Writes a pack into object storage, which has no locks and no renames.

Each shard is made in a local folder (`local_folder`), uploaded and deleted. All else that a run
keeps, for its other ranks or for the next run, lies in the bucket: its `lease`, its receipts and
the `scratch` copy of a stream. `objects` lists and sorts what is there.
"""
