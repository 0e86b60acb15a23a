"""Writes packs.

`inputs/` lists the source; `spool` lists one that can be read only in order, and `jobs` cuts
the list into jobs. `runner` converts each job's files and writes its shards, then a receipt that
marks the job as done, so that a stopped run can resume. `append` fits a list to an existing pack.
`assemble` makes the index and the manifest from the receipts. All of them store through a
`workspace`, which is on a `disk` or in a `bucket`.
"""
