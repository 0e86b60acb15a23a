"""The packer's parts: from files to records, from records to shards, from shards to a pack."""
